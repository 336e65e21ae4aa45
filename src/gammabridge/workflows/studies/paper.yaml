# "Deep unsupervised domain adaptation applied to the Cherenkov Telescope Array Large-Sized
# Telescope", on the built-in simulator and sized for two cores.
title: Domain adaptation against added night-sky noise
simulation: {min_intensity_pe: 50}
source:
  - {simulate: gamma-diffuse, events: 70000}
  - {simulate: proton, events: 48000}
target:
  - {simulate: gamma-diffuse, events: 42000}
  - {simulate: proton, events: 29000}
test:
  - {simulate: gamma, events: 50000}
  - {simulate: proton, events: 20000}
conditions:
  poisson-0.4: {poisson_pe: 0.4}
  poisson-4: {poisson_pe: 4}  # the paper's level barely hurts `compact`
recipe: {epochs: 3, settle: 0}  # as in the paper, batch normalisation is never frozen
seeds: [0, 1, 2, 3, 4]
scenarios:
  best: {shift_test: false}
  worst: {}
  matched: {shift_source: true}
  dann: {adapt: dann}
  deepjdot: {adapt: deepjdot}
  deepcoral: {adapt: deepcoral}
  forest: {model: forest, shift_source: true}  # at its best: LST-1 tunes its simulations to the sky
preset: quick
presets:
  quick: {seeds: [0]}
  debug: {scale: 0.02, seeds: [0], recipe: {epochs: 1}}
