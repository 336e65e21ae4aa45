# Every registered model for one telescope on the same events. Each learns from the dark source,
# with the noise of the sky that it is tested under. `full` needs a GPU.
title: Every method, and what it costs
source:
  - {simulate: gamma-diffuse, events: 55000, spectral_index: -1.6}
  - {simulate: proton, events: 25000}
target:
  - {simulate: proton, events: 2000, spectral_index: -2.62, min_intensity_pe: 50}
test:
  - {simulate: gamma, events: 12000, spectral_index: -1.6, min_intensity_pe: 50}
  - {simulate: proton, events: 3000, min_intensity_pe: 50}
conditions:
  dark: {}
  moon-5: {nsb: 5}
recipe: {steps: 20000, batch_size: 128}
scale: 8
seeds: [0, 1, 2]
every_model: {match_noise: true}
scenarios:
  compact-ensemble: {model: {name: compact, members: 3}, match_noise: true}
preset: quick
presets:
  quick:  # each training gets a few minutes of a core at most, so the large networks get few events
    scale: 1
    seeds: [0]
    recipe: {steps: 1000}
    scenarios:
      physnet: {steps: 250, batch_size: 32, only: [dark]}
      physnet-cbn: {steps: 250, batch_size: 32, only: [moon-5]}
      prime-published: {only: []}
      trn: {model: {name: trn, image: aligned, scale: 0.125}, steps: 400, only: [dark]}
      impact: {model: {name: impact, steps: 4000, calibration_events: 15000}}
      shower-model: {model: {name: shower-model, steps: 1000, calibration_events: 15000}}
      freepact: {model: {name: freepact, steps: 8000, calibration_events: 15000}}
      compact-ensemble: {model: {name: compact, members: 3}, match_noise: true, only: [dark]}
  debug:
    scale: 0.03
    seeds: [0]
    conditions: {moon-5: {nsb: 5}}
    recipe: {steps: 2, batch_size: 8, validation_fraction: 0}
    scenarios:
      prime-published: {only: []}
      trn: {model: {name: trn, image: aligned, scale: 0.05}}
      forest: {model: {name: forest, trees: 5}}
      impact: {model: {name: impact, steps: 100, min_gammas: 0}}
      shower-model: {model: {name: shower-model, steps: 30, min_gammas: 0}}
      freepact: {model: {name: freepact, steps: 100, min_gammas: 0}}
