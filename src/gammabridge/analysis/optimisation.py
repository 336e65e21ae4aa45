"""Cuts tuned on some of the data, and scored on the rest.

Cross-validation would use all events, but when every fold picks the same fluctuation it returns
the best of all tries. One split keeps a significance worth what it says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from gammabridge.analysis.detection import Position, distances, li_ma
from gammabridge.core.runs import Run, SkyEvents

TUNING_SHARE = 0.25

_KEPT_SHARES = np.array([0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02])  # of the events, by each cut
_RADIUS_FACTORS = (1.0, 0.85, 0.7, 0.55)
_CONVINCING_SIGMA = 3.5  # on the tuning events; the best of many tries at nothing reaches 2.5
_STEADYING_COUNTS = 5  # added to the OFF counts, so that no cut wins by an empty region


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
    for _ in range(3):
        keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return (keys >> np.uint64(11)) / 2.0**53


def optimised_cuts(
    runs: Sequence[Run], source: Position, radius_deg: float, off_regions: int
) -> DataCuts:
    """The given radius and no other cut, unless tuning clearly repays the events that it costs."""
    tuning = [run.keeping(event_luck(run) < TUNING_SHARE) for run in runs]
    events = SkyEvents.concatenate([run.events for run in tuning])
    on, off, alpha = distances(tuning, source, radius_deg, off_regions)
    near = np.minimum(on, off) < radius_deg
    events, on, off = events[near], on[near], off[near]
    if not len(events):
        return DataCuts(radius_deg)
    gammaness, energy, intensity = (_thresholds(values) for values in _tunable(events))
    sizes = [(None, i) for i in intensity] if len(intensity) > 1 else [(e, None) for e in energy]
    tries = [
        DataCuts(factor * radius_deg, least, *size, TUNING_SHARE)
        for factor, least, size in product(_RADIUS_FACTORS, gammaness, sizes)
    ]
    passed = (cuts.passed_by(events) for cuts in tries)
    n_on, n_off = np.array(
        [
            [(d[kept] < c.radius_deg).sum() for d in (on, off)]
            for c, kept in zip(tries, passed, strict=True)
        ]
    ).T
    extra = _STEADYING_COUNTS * alpha[near].mean()
    scores = li_ma(n_on + extra, n_off + _STEADYING_COUNTS, np.full(len(tries), alpha[near].mean()))
    if scores.max() < max(_CONVINCING_SIGMA, scores[0] / math.sqrt(1 - TUNING_SHARE)):
        return DataCuts(radius_deg)
    return tries[int(scores.argmax())]


def _tunable(events: SkyEvents) -> tuple[np.ndarray, ...]:
    return events.gammaness, events.energy_tev, events.intensity_pe


def _thresholds(values: np.ndarray) -> list[float | None]:
    if not np.isfinite(values).all():
        return [None]
    return [None, *(float(f"{v:.4g}") for v in np.quantile(values, 1 - _KEPT_SHARES))]
