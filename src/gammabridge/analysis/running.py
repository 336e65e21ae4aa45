"""A source's counts as they add up, subrun by subrun."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from gammabridge.analysis.detection import Counts, li_ma
from gammabridge.analysis.looks import log_evidence, significance_after_looks


class Tally(NamedTuple):
    """One run's part of one file."""

    time_s: float  # its middle, as Unix time
    live_s: float
    n_on: int
    n_off: int
    alpha: float


def totals(tallies: Sequence[Tally]) -> dict[str, Any]:
    _, live_s, n_on, n_off, alpha = np.array(tallies, float).reshape(-1, 5).T
    weights = n_off if n_off.any() else live_s
    mean_alpha = float(np.average(alpha, weights=weights)) if weights.any() else 1.0
    counts = Counts(int(n_on.sum()), int(n_off.sum()), mean_alpha)
    after = significance_after_looks(log_evidence(n_on, n_off, alpha).sum(axis=0))
    derived = {key: getattr(counts, key) for key in ("excess", "excess_error", "significance")}
    rest = {"significance_after_looks": float(after), "live_time_s": float(live_s.sum())}
    return asdict(counts) | derived | rest


def light_curve(tallies: Sequence[Tally], bin_seconds: float) -> list[dict[str, float]]:
    """A subrun belongs to the bin of its middle."""
    bins: dict[float, list[Tally]] = defaultdict(list)
    for tally in sorted(tallies):
        bins[tally.time_s // bin_seconds].append(tally)
    points = []
    for members in bins.values():
        time_s, live_s, n_on, n_off, alpha = np.array(members).T
        live = float(live_s.sum())
        points.append(
            {
                "time_unix_s": float(time_s @ live_s / live),
                "live_time_s": live,
                "excess_hz": float((n_on.sum() - alpha @ n_off) / live),
                "excess_error_hz": float(np.sqrt(n_on.sum() + alpha**2 @ n_off) / live),
                "background_hz": float(alpha @ n_off / live),
            }
        )
    return points


def growth(tallies: Sequence[Tally]) -> np.ndarray:
    """(3, subrun): live time, significance and significance after looks, in time order."""
    _, live_s, n_on, n_off, alpha = np.array(sorted(tallies)).T
    weights = n_off + 1e-9
    mean_alpha = np.cumsum(alpha * weights) / np.cumsum(weights)
    after = significance_after_looks(log_evidence(n_on, n_off, alpha).cumsum(axis=0))
    return np.array([live_s.cumsum(), li_ma(n_on.cumsum(), n_off.cumsum(), mean_alpha), after])
