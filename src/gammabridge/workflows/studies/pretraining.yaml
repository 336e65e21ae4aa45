# What masked-autoencoder pre-training buys the small `prime`, with few labels and on a shifted target.
title: Pre-training against training from scratch
source:
  - {simulate: gamma-diffuse, events: 30000}
  - {simulate: proton, events: 20000}
target:
  - {simulate: proton, events: 15000, spectral_index: -2.62, min_intensity_pe: 50}
test:
  - {simulate: gamma, events: 14000, min_intensity_pe: 50}
  - {simulate: proton, events: 4000, min_intensity_pe: 50}
conditions:
  dark: {}
  moon-5: {nsb: 5}
recipe: {model: prime, steps: 600, batch_size: 128}
seeds: [0, 1, 2]
scenarios:
  scratch: {}
  pretrained: {pretrain_steps: 600}
  scratch-longer: {steps: 1200}  # as many steps in all as pretrained
  scratch-tenth: {labelled_share: 0.1}
  pretrained-tenth: {labelled_share: 0.1, pretrain_steps: 600}
  pretrained-on-target: {pretrain_steps: 600, pretrain_on_target: true, only: [moon-5]}
preset: quick
presets:
  quick: {seeds: [0]}
  debug:
    scale: 0.07
    seeds: [0]
    recipe: {steps: 5}
    scenarios:
      scratch: {}
      pretrained-on-target: {pretrain_steps: 5, pretrain_on_target: true, labelled_share: 0.5}
