# Each method on the same simulated Crab nights. A real night's millions of events would take
# hours, so the source is brighter and the runs are short.
extends: moonlight
title: Detecting the Crab on a dark and a moonlit night
night: {runs: 2, run_seconds: 45, flux_multiplier: 5}
conditions: &nights
  dark: {}
  moon-5: {nsb: 5}
rank: false
scenarios:
  forest: {model: forest, match_noise: true}
  unadapted: {}
  background-matching: {match_noise: true}
  cbn: {model: compact-cbn, brightest_sky: 10}
  dann: {adapt: dann}
  cdann: {adapt: cdann}
  default: {adapt: auto}
  prime: {model: prime}
  prime+background-matching: {model: prime, match_noise: true}
  prime+default: {model: prime, adapt: auto}
presets:
  quick: {conditions: *nights}
  debug:
    conditions: {moon-5: {nsb: 5}}
    night: {runs: 2, run_seconds: 10, flux_multiplier: 500}
