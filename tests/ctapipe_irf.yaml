# What ctapipe's IRF tools need in order to read one telescope's gammabridge DL2.
DL2EventPreprocessor:
  energy_reconstructor: gammabridge
  geometry_reconstructor: gammabridge
  gammaness_classifier: gammabridge
  DL2EventQualityQuery:
    quality_criteria:
      - [valid, gammabridge_is_valid]
EventSelectionOptimizer:
  optimization_algorithm: PercentileCuts
GhPercentileCutCalculator:
  target_percentile: 90
DefaultFoVOffsetBins:
  fov_offset_min: 0.3 deg
  fov_offset_max: 0.5 deg
  fov_offset_n_bins: 1
