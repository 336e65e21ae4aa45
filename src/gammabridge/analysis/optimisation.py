"""Cuts tuned on some of the data, and scored on the rest.

Cross-validation would use all events, but when every fold picks the same fluctuation it returns
the best of all tries. One split keeps a significance worth what it says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from gammabridge.analysis.detection import Position, distances, li_ma, offset_deg
from gammabridge.core.draws import mixed
from gammabridge.core.runs import Run, SkyEvents
from gammabridge.instrument.sky import distance_deg

TUNING_SHARE = 0.25

_KEPT_SHARES = np.array([0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01])  # of the events, by each cut
_RADIUS_FACTORS = (1.0, 0.85, 0.7, 0.55)
_CONVINCING_SIGMA = 3.5  # on the tuning events; the best of many tries at nothing reaches 2.5
_STEADYING_COUNTS = 10  # added to the background, so that no cut wins by leaving none
_CONTROL_REACH_DEG = 0.5


@dataclass(frozen=True)
class DataCuts:
    radius_deg: float
    min_gammaness: float | None = None
    min_energy_tev: float | None = None
    min_intensity_pe: float | None = None
    tuning_share: float = 0.0  # of the events, which are then left out

    def apply(self, run: Run) -> Run:
        is_scored = event_luck(run) >= self.tuning_share
        return run.keeping(is_scored & self.passed_by(run.events))

    def passed_by(self, events: SkyEvents) -> np.ndarray:
        is_kept = np.ones(len(events), bool)
        lowest = self.min_gammaness, self.min_energy_tev, self.min_intensity_pe
        for values, least in zip(_tunable(events), lowest, strict=True):
            is_kept &= True if least is None else values >= least
        return is_kept


def event_luck(run: Run, draw: int = 0) -> np.ndarray:
    """A number from 0 to 1 that depends on an event's ids alone, so that models agree on it."""
    ids = run.events.event_id
    if len(np.unique(ids)) < 0.9 * len(ids):  # some releases leave the ids empty
        ids = np.arange(len(ids))
    keys = ids.astype(np.uint64) + np.uint64((run.obs_id * 1_000_003 + (draw << 44)) % 2**63)
    return (mixed(keys, 3) >> np.uint64(11)) / 2.0**53


def optimised_cuts(
    runs: Sequence[Run], source: Position, radius_deg: float, off_regions: int
) -> DataCuts:
    """The given radius and no other cut, unless tuning clearly repays the events that it costs."""
    events = SkyEvents.concatenate([run.events for run in runs])
    is_tuning = np.concatenate([event_luck(run) < TUNING_SHARE for run in runs])
    on, off, alphas = distances(runs, source, radius_deg, off_regions)
    is_on, is_off = (is_tuning & (distance < radius_deg) for distance in (on, off))
    # The OFF regions alone hold too few events to tell tight cuts apart. Others at a like offset
    # are never counted, so all of them can say how much background each cut keeps.
    is_alike = np.concatenate([_is_at_the_offset_of(source, run) for run in runs])
    control = events[is_alike & (on > 2 * radius_deg) & ((off >= radius_deg) | is_tuning)]
    if not (len(control) and is_off.any()):
        return DataCuts(radius_deg)
    gammaness, energy, intensity = (_thresholds(values) for values in _tunable(control))
    sizes = [(None, i) for i in intensity] if len(intensity) > 1 else [(e, None) for e in energy]
    tries, n_on, n_off, candidates = [], [], [], events[is_on]
    for least, size in product(gammaness, sizes):
        cuts = DataCuts(radius_deg, least, *size, TUNING_SHARE)
        kept_deg = on[is_on][cuts.passed_by(candidates)]
        share = (cuts.passed_by(control).sum() + _STEADYING_COUNTS) / len(control)
        for factor in _RADIUS_FACTORS:
            tries.append(replace(cuts, radius_deg=round(factor * radius_deg, 6)))
            n_on.append((kept_deg < factor * radius_deg).sum())
            n_off.append(is_off.sum() * share * factor**2)
    scores = li_ma(np.array(n_on), np.array(n_off), np.full(len(tries), alphas[is_off].mean()))
    if scores.max() < max(_CONVINCING_SIGMA, scores[0] / math.sqrt(1 - TUNING_SHARE)):
        return DataCuts(radius_deg)
    return tries[int(scores.argmax())]


def _is_at_the_offset_of(source: Position, run: Run) -> np.ndarray:
    offsets = distance_deg(run.events.ra_deg, run.events.dec_deg, run.pointing_deg)
    return np.abs(offsets - offset_deg(run, source)) < _CONTROL_REACH_DEG


def _tunable(events: SkyEvents) -> tuple[np.ndarray, ...]:
    return events.gammaness, events.energy_tev, events.intensity_pe


def _thresholds(values: np.ndarray) -> list[float | None]:
    if not np.isfinite(values).all():
        return [None]
    return [None, *(float(f"{v:.4g}") for v in np.quantile(values, 1 - _KEPT_SHARES))]
