# The two networks on the same events for the same steps, and physnet under added noise.
extends: paper
title: compact and physnet
scale: 0.6
conditions:
  poisson-0.4: {poisson_pe: 0.4}
recipe: {model: physnet, epochs: 1.5, batch_size: 64}
scenarios:
  dann: {adapt: dann}
  matched: {shift_source: true}
  worst: {}
  best: {shift_test: false}
  compact: {model: compact, shift_test: false}
