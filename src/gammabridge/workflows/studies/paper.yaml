# Dell'aiera et al., "Deep unsupervised domain adaptation applied to the Cherenkov Telescope Array
# Large-Sized Telescope" (CBMI 2023), on the built-in simulator and sized for two cores.
title: Domain adaptation against added night-sky noise
simulation: {min_intensity_pe: 50}
source:
  - {simulate: gamma-diffuse, events: 90000}
  - {simulate: proton, events: 62000}
target:
  - {simulate: gamma-diffuse, events: 45000}
  - {simulate: proton, events: 31000}
test:
  - {simulate: gamma, events: 50000}
  - {simulate: proton, events: 20000}
conditions:
  poisson-0.4: {poisson_pe: 0.4}
  poisson-2: {poisson_pe: 2}
recipe: {epochs: 4}
seeds: [0, 1, 2, 3, 4]
scenarios:
  best: {shift_test: false}
  worst: {}
  matched: {shift_source: true}
  dann: {adapt: dann}
  deepjdot: {adapt: deepjdot}
  deepcoral: {adapt: deepcoral}
  forest: {model: forest}
preset: quick
presets:
  quick: {scale: 0.6, seeds: [0]}
  debug: {scale: 0.02, seeds: [0], recipe: {epochs: 1}}
