# The two networks and the forest, on the same events for the same steps.
extends: paper
title: compact, physnet and the forest
target: []
scale: 1
conditions: {dark: {}}
recipe: {epochs: 2, batch_size: 64}
seeds: [0]
scenarios:
  compact: {model: compact}
  physnet: {model: physnet}
  forest: {model: forest}
