# One default model against one matched model for each sky, all trained from scratch.
extends: moonlight
title: One model for every night
conditions:
  dark: {}
  moon-2.5: {nsb: 2.5}
  moon-5: {nsb: 5}
pretrain: null
recipe: {steps: 2000, learning_rate: null}
rank: false
scenarios:
  matched: {shift_source: true}
  default-once: {adapt: auto, adapted_to: moon-5}
preset: full
