extends: paper
title: Mean matching against added noise
conditions:
  poisson-4: {poisson_pe: 4}
scenarios:
  worst: {}
  matched: {shift_source: true}
  mean-matching: {adapt: {name: mean-matching, scale: 0.5}}
