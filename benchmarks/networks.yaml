# The two networks on the same events for the same steps, and physnet under added noise.
extends: paper
title: compact and physnet
scale: 0.22
test:
  - {simulate: gamma, events: 45000}
  - {simulate: proton, events: 12000}
conditions:
  poisson-4: {poisson_pe: 4}
recipe: {model: physnet, epochs: 1, batch_size: 32}
scenarios:
  dann: {adapt: dann}
  matched: {shift_source: true}
  worst: {}
  best: {shift_test: false}
  compact: {model: compact, shift_test: false}
