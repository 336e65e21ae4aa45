"""Tidy results over scenarios and seeds, their errors, and the gap that adaptation recovers."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gammabridge.analysis.merit import GAMMA_EFFICIENCY, Figure, Outcomes, figures_of_merit
from gammabridge.core.events import Thrown

MIN_GAMMAS = 1000  # in a bin that counts towards a mean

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


class Gap(NamedTuple):
    recovered: float | None  # None where the gap is within the spread over seeds
    spread: float  # of the adapted seeds, as a share of the gap


def bootstrap_errors(
    events: Outcomes, thrown: Sequence[Thrown] = (), efficiency: float = GAMMA_EFFICIENCY
) -> list[Figure]:
    """Each figure's standard error, from resampling whole showers."""
    rng = np.random.default_rng(0)
    _, shower = np.unique(events.true_energy, return_inverse=True)
    draws = defaultdict(list)
    for _ in range(_RESAMPLES):
        rows = np.repeat(np.arange(len(events)), rng.poisson(1, len(events))[shower])
        for figure in figures_of_merit(events[rows], thrown, efficiency):
            draws[figure[:3]].append(figure.value)
    return [
        figure._replace(value=float(np.std(draws[figure[:3]], ddof=1)))
        for figure in figures_of_merit(events, thrown, efficiency)
        if len(draws[figure[:3]]) > 1
    ]


def results_csv(results: Sequence[Result]) -> bytes:
    has_conditions = any(result.condition for result in results)
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["scenario", "seed", *Figure._fields, *["condition"] * has_conditions])
    for scenario, seed, figure, condition in results:
        numbers = [f"{number:.6g}" for number in figure[2:5]]
        row = [_as_text(scenario), seed, figure.metric, figure.axis, *numbers, figure.n_events]
        table.writerow(row + [_as_text(condition)] * has_conditions)
    return text.getvalue().encode(errors="replace")


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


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
            found[scenario] = Curve(*table[0][:, [0, 1, 3]].T, table[..., 2])
    return found


def mean_over_bins(
    curve: Curve, metric: str, low: float = 0, high: float = np.inf, min_gammas: int = MIN_GAMMAS
) -> np.ndarray:
    """For each seed, over the well-filled bins between `low` and `high`. NaN if there are none."""
    centres = np.sqrt(curve.low * curve.high)
    values = curve.values[:, (curve.n_events >= min_gammas) & (centres >= low) & (centres < high)]
    if not values.size:
        return np.full(len(values), np.nan)
    return (np.abs(values) if metric == "energy_bias" else values).mean(axis=1)


def gap_recovered(unadapted: np.ndarray, adapted: np.ndarray, matched: np.ndarray) -> Gap:
    """(unadapted − adapted) / (unadapted − matched), from one value for each seed."""
    gap = unadapted.mean() - matched.mean()
    if not abs(gap) > max(np.ptp(unadapted), np.ptp(matched)):
        return Gap(None, np.nan)
    return Gap(float((unadapted.mean() - adapted.mean()) / gap), float(np.ptp(adapted) / abs(gap)))
