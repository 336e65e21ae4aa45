# Four LSTs: every stereo method on a dark night, and adaptation when the telescopes differ.
# Every network sees the same number of images.
title: Stereo reconstruction with four LSTs
simulation: {telescopes: 4}
source:
  - {simulate: gamma-diffuse, events: 70000}
  - {simulate: proton, events: 20000}
target:
  - {simulate: proton, events: 10000, spectral_index: -2.62, min_intensity_pe: 50}  # as the sky's
test:
  - {simulate: gamma, events: 20000, spectral_index: -1.7, energy_max_tev: 10, min_intensity_pe: 50}
  - {simulate: proton, events: 3000, min_intensity_pe: 50}
conditions:
  dark: {}
  uneven: {telescope_conditions: {2: {nsb: 5}, 3: {optical_efficiency: 0.85}}}
pretrain: {steps: 1300, batch_size: 96}
recipe: {model: stereo, steps: 300, batch_size: 96, learning_rate: 0.001}
seeds: [0, 1, 2]
scenarios:
  stereo: {only: [dark]}
  gnn: {model: gnn, only: [dark]}
  cnn-rnn: {model: cnn-rnn, only: [dark]}
  channel-stack: {model: channel-stack, only: [dark]}
  # Its shared start takes 96 images a step where the others take 96 events, so it goes on longer.
  weighted-mean: {model: compact, batch_size: 288, steps: 1170, learning_rate: 0.003, only: [dark]}
  impact: {model: impact, only: [dark]}
  stereo-forest: {model: {name: stereo-forest, trees: 30}, only: [dark]}
  unadapted: {only: [uneven]}
  matched: {shift_source: true, only: [uneven]}
  default: {adapt: auto, only: [uneven]}
preset: quick
presets:
  quick:
    seeds: [0]
  debug:
    scale: 0.1
    seeds: [0]
    pretrain: {steps: 20}
    recipe: {steps: 5}
