"""Tidy results over scenarios and seeds, and their errors."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gammabridge.analysis.merit import Figure, Outcomes, figures_of_merit
from gammabridge.core.events import Thrown

MIN_GAMMAS = 1000  # in a bin that counts towards a mean
MIN_DRAWN_GAMMAS = 30

_RESAMPLES = 20


class Result(NamedTuple):
    scenario: str
    seed: int
    figure: Figure
    condition: str = ""


class Curve(NamedTuple):
    """One metric of one scenario along an axis."""

    low: np.ndarray
    high: np.ndarray
    n_events: np.ndarray
    values: np.ndarray  # (seed, bin)

    def well_filled(self, low: float, high: float, min_gammas: int) -> np.ndarray:
        centres = np.sqrt(self.low * self.high)
        return (self.n_events >= min_gammas) & (centres >= low) & (centres < high)


def bootstrap_errors(
    figures: Sequence[Figure], events: Outcomes, thrown: Sequence[Thrown], efficiency: float
) -> list[Figure]:
    """The standard error of each of `events`' figures, from resampling whole showers."""
    rng = np.random.default_rng(0)
    _, shower = np.unique(events.true_energy, return_inverse=True)
    draws = defaultdict(list)
    for _ in range(_RESAMPLES):
        rows = np.repeat(np.arange(len(events)), rng.poisson(1, len(events))[shower])
        for figure in figures_of_merit(events[rows], thrown, efficiency):
            draws[figure[:3]].append(figure.value)
    return [
        figure._replace(value=float(np.std(draws[figure[:3]], ddof=1)))
        for figure in figures
        if len(draws[figure[:3]]) > 1
    ]


def results_csv(results: Sequence[Result]) -> bytes:
    header = ["scenario", "seed", *Figure._fields, "condition"]
    rows: list[Sequence[object]] = [
        header,
        *([r.scenario, r.seed, *r.figure, r.condition] for r in results),
    ]
    return csv_bytes(rows if any(r.condition for r in results) else [row[:-1] for row in rows])


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    def cell(value: object) -> object:
        # A spreadsheet would run a name that starts like a formula.
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def curves(results: Iterable[Result], metric: str, axis: str = "true_energy") -> dict[str, Curve]:
    """For each scenario, the bins that all its seeds have."""
    by_scenario: dict[str, dict[int, dict[float, Figure]]] = defaultdict(lambda: defaultdict(dict))
    for scenario, seed, figure, _ in results:
        if (figure.metric, figure.axis) == (metric, axis):
            by_scenario[scenario][seed][figure.bin_low] = figure
    found = {}
    for scenario, seeds in by_scenario.items():
        lows = sorted(set.intersection(*map(set, seeds.values())))
        table = np.array([[bins[low][2:] for low in lows] for bins in seeds.values()])
        if lows:
            low, high, _, n_events = table[0].T
            found[scenario] = Curve(low, high, n_events, table[..., 2])
    return found


def mean_over_bins(
    curve: Curve, metric: str, low: float = 0, high: float = np.inf, min_gammas: int = MIN_GAMMAS
) -> np.ndarray:
    """For each seed, over the well-filled bins between `low` and `high`. NaN if there are none."""
    values = curve.values[:, curve.well_filled(low, high, min_gammas)]
    if not values.size:
        return np.full(len(values), np.nan)
    return (np.abs(values) if metric == "energy_bias" else values).mean(axis=1)


def bin_threshold(results: Sequence[Result]) -> int:
    """How many gammas a bin needs to count: the standard number, unless no bin has that many."""
    most = max((r.figure.n_events for r in results if r.figure.axis == "true_energy"), default=0)
    return next((least for least in (MIN_GAMMAS, MIN_DRAWN_GAMMAS) if most >= least), 1)
