# What a domain loss does to gammas as they vanish from a moonlit target.
extends: moonlight
title: Label shift
target:
  - {simulate: gamma-diffuse, events: 10000, min_intensity_pe: 50}
  - {simulate: proton, events: 10000, min_intensity_pe: 50}
conditions:
  gammas-0.5: {nsb: 5, gamma_fraction: 0.5}
  gammas-0.1: {nsb: 5, gamma_fraction: 0.1}
  gammas-0.01: {nsb: 5, gamma_fraction: 0.01}
  gammas-1e-4: {nsb: 5, gamma_fraction: 0.0001}
rank: false
scenarios:
  unadapted: {}
  matched: {shift_source: true}
  dann: {adapt: dann}
  cdann: {adapt: cdann, knows_gamma_fraction: true}
  default: {adapt: auto}
  deepjdot: {adapt: deepjdot, only: [gammas-1e-4]}
  cdeepjdot: {adapt: cdeepjdot, only: [gammas-1e-4]}
  deepcoral: {adapt: deepcoral, only: [gammas-1e-4]}
  cdeepcoral: {adapt: cdeepcoral, only: [gammas-1e-4]}
presets:
  debug:
    conditions:
      gammas-0.5: {nsb: 5, gamma_fraction: 0.5}
      gammas-1e-4: {nsb: 5, gamma_fraction: 0.0001}
