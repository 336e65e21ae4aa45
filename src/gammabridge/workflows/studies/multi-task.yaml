# What the tasks gain from sharing a network, and from learning the impact point beside them.
title: Single-task against multi-task learning
source:
  - {simulate: gamma-diffuse, events: 30000}
  - {simulate: proton, events: 20000}
test:
  - {simulate: gamma, events: 14000, min_intensity_pe: 50}
  - {simulate: proton, events: 4000, min_intensity_pe: 50}
recipe: {steps: 400, batch_size: 128, balance: fixed}
seeds: [0, 1, 2]
scenarios:
  single-task: {model: {name: trn, image: aligned, scale: 0.125}}
  shared-without-impact:
    model: &shared {name: trn, image: aligned, scale: 0.125, shared: true}
    balance: &no-impact {name: fixed, impact: 0}
  shared: {model: *shared}
  compact-without-impact: {balance: *no-impact}
  compact: {}
preset: quick
presets:
  quick: {seeds: [0]}
  debug: {scale: 0.02, seeds: [0], recipe: {steps: 3}}
