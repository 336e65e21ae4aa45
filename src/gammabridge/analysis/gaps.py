"""How much of what a shift costs an adaptation method wins back."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gammabridge.analysis.results import Result, bin_threshold, csv_bytes, curves, mean_over_bins

METRICS = ("energy_resolution", "angular_resolution", "auc")
ENERGY_RANGES_TEV = {"below 200 GeV": (0, 0.2), "above 200 GeV": (0.2, math.inf)}

_ERRORS_APART = 3  # about two standard errors of a difference


class Gap(NamedTuple):
    """The three values are means over seeds and over the range's well-filled bins."""

    scenario: str
    metric: str
    energy_range: str
    unadapted: float
    adapted: float
    matched: float
    recovered: float | None  # None where the gap is within the spread
    spread: float | None  # the adapted seeds' range, as a share of the gap


def gap_recovered(
    unadapted: np.ndarray, adapted: np.ndarray, matched: np.ndarray, error: float = 0.0
) -> tuple[float | None, float | None]:
    """From one value for each seed. `error` stands in for the spread that one seed lacks."""
    gap = unadapted.mean() - matched.mean()
    if not abs(gap) > (max(np.ptp(unadapted), np.ptp(matched)) or _ERRORS_APART * error):
        return None, None
    return float((unadapted.mean() - adapted.mean()) / gap), float(np.ptp(adapted) / abs(gap))


def gaps(
    results: Sequence[Result],
    errors: Sequence[Result],
    unadapted: str,
    adapted: Sequence[str],
    matched: str,
) -> list[Gap]:
    found, least = [], bin_threshold(results)
    for metric in METRICS:
        values, error = curves(results, metric), curves(errors, metric).get(unadapted)
        if error is None or matched not in values:
            continue
        for energies, ends in ENERGY_RANGES_TEV.items():
            means = {name: mean_over_bins(c, metric, *ends, least) for name, c in values.items()}
            bin_errors = error.values[0, error.well_filled(*ends, least)]
            if not len(bin_errors):
                continue
            mean_error = float(np.linalg.norm(bin_errors)) / len(bin_errors)
            for name in adapted:
                three = means[unadapted], means[name], means[matched]
                before, after, best = (float(seeds.mean()) for seeds in three)
                is_loss = best > before if metric == "auc" else best < before
                shares = gap_recovered(*three, mean_error) if is_loss else (None, None)
                found.append(Gap(name, metric, energies, before, after, best, *shares))
    return found


def gaps_csv(by_condition: Mapping[str, Sequence[Gap]]) -> bytes:
    rows = [[condition, *gap] for condition, found in by_condition.items() for gap in found]
    return csv_bytes([["condition", *Gap._fields], *rows])
