# Every method against the ways in which a real night differs from its simulation, sized for two
# cores. All networks start from one trained on the dark source, and go on for the same steps.
title: Moonlight, and the shifts that noise cannot describe
source:
  - {simulate: gamma-diffuse, events: 55000}
  - {simulate: proton, events: 35000}
target:
  - {simulate: proton, events: 20000, spectral_index: -2.62, min_intensity_pe: 50}  # as the sky's
test:
  - {simulate: gamma, events: 30000, min_intensity_pe: 50}
  - {simulate: proton, events: 12000, min_intensity_pe: 50}
conditions:
  dark: &dark {}
  moon-2.5: {nsb: 2.5}
  moon-5: &moon {nsb: 5}
  moon-10: {nsb: 10}
  stars: {stars: 20}
  dead-pixels: {dead_pixels: 0.05}
  dim-mirrors: &dim {optical_efficiency: 0.85}
  bright-mirrors: {optical_efficiency: 1.15}
  wide-psf: {psf_deg: 0.05}
  haze: {transmission: 0.8}
  zenith: {zenith_deg: 30}
  together: &together
    nsb: 3
    stars: 20
    dead_pixels: 0.05
    optical_efficiency: 0.85
    psf_deg: 0.05
    transmission: 0.8
    zenith_deg: 30
  timing: {time_jitter_ns: 1.5}  # which tuning has no term for
pretrain: {steps: 1600}
recipe: {steps: 400, learning_rate: 0.0015}
seeds: [0, 1, 2]
rank: true
scenarios:
  unadapted: {}
  matched: {shift_source: true}
  background-matching: {match_noise: true}
  cleaned-input: {model: {name: compact, cleaned: true}}
  cbn: {model: compact-cbn, brightest_sky: 10}
  default: {adapt: auto}
  default-once: {adapt: auto, adapted_to: moon-5, only: [dark, moon-2.5, moon-5, moon-10]}
  forest: {model: forest, match_noise: true, only: [moon-5, together]}
  prime: {model: prime, only: &few [dark, moon-5, together]}
  prime+background-matching: {model: prime, match_noise: true, only: *few}
  prime+default: {model: prime, adapt: auto, only: *few}
  prime+cdann: {model: prime, adapt: cdann, only: [moon-5, together]}
  impact:
    model: {name: impact, steps: 4000, calibration_events: 15000, min_gammas: 0}
    <<: &fitted {match_noise: true, only: [moon-5, together]}
  shower-model:
    model: {name: shower-model, steps: 1000, calibration_events: 15000, min_gammas: 0}
    <<: *fitted
  freepact:
    model: {name: freepact, steps: 8000, calibration_events: 15000, min_gammas: 0}
    <<: *fitted
  cbn+background-matching: {model: compact-cbn, match_noise: true, only: [moon-5, together]}
  cdann+background-matching: {adapt: cdann, match_noise: true, only: [moon-5, together]}
  cdann+default: {adapt: cdann, tune: true, only: [together, timing]}
  cdann: {adapt: cdann, only: [moon-5, together, timing]}
  cdeepjdot: {adapt: cdeepjdot, only: [together]}
  cdeepcoral: {adapt: cdeepcoral, only: [together]}
  dann: {adapt: dann, only: [together]}
  deepjdot: {adapt: deepjdot, only: [together]}
  deepcoral: {adapt: deepcoral, only: [together]}
preset: quick
presets:
  quick:
    seeds: [0]
    conditions: {dark: *dark, moon-5: *moon, dim-mirrors: *dim, together: *together}
  debug:
    scale: 0.06
    seeds: [0]
    conditions: {moon-5: *moon, together: *together}
    pretrain: {steps: 60}
    recipe: {steps: 10}
