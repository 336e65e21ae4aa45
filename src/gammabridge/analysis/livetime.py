"""Good time and live time, from the triggers before any cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gammabridge.core.runs import Exposure

MAX_GAP_S = 0.01
USUAL_DEAD_TIME_S = 7e-6

_MAX_GAP_MEDIANS = 35  # for files thinned by a cut: a chance of 3e-11 for each gap
_MIN_EVENTS = 2000  # for the shortest gap to be the dead time


class OverlapError(Exception):
    """Its arguments are the places of two subruns that cover the same time."""


@dataclass(frozen=True)
class Triggers:
    """What one subrun says of the clock."""

    good_times_s: np.ndarray
    count: int  # of those that began a gap within the good times
    shortest_gap_s: float
    longest_gap_s: float  # that still counts as observing


def triggers_of(time_s: np.ndarray, event_id: np.ndarray) -> Triggers:
    """Ids count the triggers, so events that a cut has dropped still add their dead time."""
    known = np.flatnonzero(np.isfinite(time_s))
    order = known[np.argsort(time_s[known], kind="stable")]
    time_s, gaps, steps = (
        time_s[order],
        np.diff(time_s[order]),
        np.diff(event_id[order].astype(int)),
    )
    if not (gaps > 0).any():
        return Triggers(np.zeros((0, 2)), 0, np.inf, MAX_GAP_S)
    longest = max(MAX_GAP_S, _MAX_GAP_MEDIANS * float(np.median(gaps)))
    breaks = np.flatnonzero(gaps >= longest)
    intervals = np.column_stack([time_s[np.append(0, breaks + 1)], time_s[np.append(breaks, -1)]])
    is_counter = (steps == 1).any() and (steps > 0).mean() > 0.99
    steps = steps.clip(1, np.maximum(gaps / USUAL_DEAD_TIME_S, 1)) if is_counter else steps * 0 + 1
    count = round(steps[gaps < longest].sum())
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    return Triggers(intervals, count, float(gaps[gaps > 0].min()), longest)


def exposure_of(subruns: Sequence[Triggers]) -> Exposure:
    """A missing subrun leaves a hole in the good times."""
    spans = sorted(
        (start, stop, place)
        for place, subrun in enumerate(subruns)
        for start, stop in subrun.good_times_s.tolist()
    )
    if not spans:
        return Exposure(np.zeros((0, 2)), 0.0)
    joined, count = [list(spans[0][:2])], sum(subrun.count for subrun in subruns)
    for (_, end, before), (start, stop, place) in pairwise(spans):
        if start < end - MAX_GAP_S or stop <= end:
            raise OverlapError(before, place)
        if start - end < subruns[place].longest_gap_s:
            joined[-1][1], count = stop, count + 1
        else:
            joined.append([start, stop])
    dead_s = min(subrun.shortest_gap_s for subrun in subruns)
    # A file thinned by a cut may have lost every pair of neighbours.
    is_measured = count >= _MIN_EVENTS and dead_s * count < 0.5 * np.diff(joined).sum()
    dead_s = dead_s if is_measured else min(dead_s, USUAL_DEAD_TIME_S)
    return Exposure(np.array(joined), float(np.diff(joined).sum()) - count * dead_s)
