# Each balancer with each adaptation method, on the paper study's data.
extends: paper
title: Task balancing for each adaptation method
conditions:
  poisson-4: {poisson_pe: 4}
scenarios:
  worst: {}
  matched: {shift_source: true}
  dann+uncertainty: {adapt: dann, balance: uncertainty}
  dann+gradnorm: {adapt: dann, balance: gradnorm}
  dann+fixed: {adapt: dann, balance: fixed}
  deepjdot+uncertainty: {adapt: deepjdot, balance: uncertainty}
  deepjdot+gradnorm: {adapt: deepjdot, balance: gradnorm}
  deepjdot+fixed: {adapt: deepjdot, balance: fixed}
  deepcoral+uncertainty: {adapt: deepcoral, balance: uncertainty}
  deepcoral+gradnorm: {adapt: deepcoral, balance: gradnorm}
  deepcoral+fixed: {adapt: deepcoral, balance: fixed}
