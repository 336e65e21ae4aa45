# The paper's own recipe, for its Prod5 LST-1 simulations and a GPU. Name the files with
# --source, --target and --test. The noise is added here, so give the target and test without it.
title: The paper's recipe
conditions:
  poisson-0.4: {poisson_pe: 0.4}
recipe:
  model: {name: physnet, compress: false}
  epochs: 50
  batch_size: 256
  optimizer: adam
  learning_rate: 0.001
  schedule: constant
  weight_decay: 0.0001
  validation_fraction: 0.2
  precision: fp32
  settle: 0
  balance: {name: uncertainty, learning_rate: 0.0001}
seeds: [0, 1, 2, 3, 4]
scenarios:
  best: {shift_test: false}
  worst: {}
  matched: {shift_source: true}
  dann: {adapt: {name: dann, ramp: false}}
  deepjdot: {adapt: deepjdot}
  deepcoral: {adapt: {name: deepcoral, mean_cost: 0}}
presets:
  debug:  # to try the files before days on a GPU
    seeds: [0]
    recipe: {steps: 2, batch_size: 8, validation_fraction: 0.01}
