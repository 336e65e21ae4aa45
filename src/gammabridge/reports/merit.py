"""Figures of merit as figures and tables."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gammabridge.analysis.gaps import Gap
from gammabridge.analysis.results import (
    MIN_DRAWN_GAMMAS,
    Curve,
    Result,
    bin_threshold,
    curves,
    mean_over_bins,
)
from gammabridge.reports.page import plain, png

PAPER_METRICS = ("energy_resolution", "energy_bias", "angular_resolution", "auc")
TABLE_METRICS = (*PAPER_METRICS, "gamma_efficiency")
LABELS = {
    "energy_resolution": "Energy resolution",
    "energy_bias": "Energy bias",
    "angular_resolution": "Angular resolution (°)",
    "auc": "AUC",
    "gamma_efficiency": "Gammas above 0.5",
    "effective_area": "Effective area (m²)",
}

_AXIS_LABELS = {"true_energy": "True energy (TeV)", "intensity": "Intensity (p.e.)"}
# Bins with many failed events would otherwise flatten all the others.
_WIDEST = {"energy_resolution": (0, 1), "energy_bias": (-0.6, 1), "angular_resolution": (0, 1)}
_INTENSITY_RANGE_PE = (20, 12_800)  # the open-ended first and last bins are drawn this wide


def scenario_style(index: int) -> tuple[str, str]:
    """A colour and a marker."""
    return f"C{index % 10}", "o^s"[index // 10 % 3]


def merit_figures(results: Sequence[Result], errors: Sequence[Result]) -> dict[str, bytes]:
    return {axis: png(merit_figure(results, axis, errors)) for axis in _AXIS_LABELS}


def merit_figure(
    results: Sequence[Result],
    axis: str = "true_energy",
    errors: Sequence[Result] = (),
    metrics: Sequence[str] = PAPER_METRICS,
) -> Figure:
    """The mean over seeds as a line; as a band their range, or for one seed its `errors`."""
    rows = -(-len(metrics) // 2)
    figure = Figure(figsize=(10 if len(metrics) > 1 else 6, 0.5 + 3.3 * rows), layout="constrained")
    scenarios = list(dict.fromkeys(result.scenario for result in results))
    for index, metric in enumerate(metrics):
        axes = figure.add_subplot(rows, min(len(metrics), 2), index + 1)
        errors_of = curves(errors, metric, axis)
        for scenario, curve in curves(results, metric, axis).items():
            _draw(axes, curve, errors_of.get(scenario), scenario, scenarios.index(scenario), axis)
        axes.set(xlabel=_AXIS_LABELS[axis], ylabel=LABELS[metric])
        axes.grid(alpha=0.3)
        if not axes.lines:
            missing = (
                "needs protons, and " * (metric == "auc")
                + f"needs {MIN_DRAWN_GAMMAS} gammas in a bin"
            )
            axes.text(0.5, 0.5, missing, ha="center", transform=axes.transAxes)
            continue
        axes.set(xscale="log", yscale="log" if metric == "effective_area" else "linear")
        if metric in _WIDEST and axes.get_ylim()[0] < _WIDEST[metric][1]:
            drawn = np.concatenate([np.asarray(line.get_ydata()) for line in axes.lines])
            low, high = _WIDEST[metric]
            axes.set_ylim(max(low, drawn.min() - 0.05), min(high, drawn.max() + 0.05))
    if figure.axes[0].lines:
        handles, labels = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside upper center", ncols=_columns(labels))
    return figure


def _columns(labels: Sequence[str]) -> int:
    return min(len(labels), 7, 115 // (max(map(len, labels)) + 6))


def _draw(
    axes: Axes, curve: Curve, errors: Curve | None, label: str, index: int, axis: str
) -> None:
    shown = curve.n_events >= MIN_DRAWN_GAMMAS
    if not shown.any():
        return
    limits = _INTENSITY_RANGE_PE if axis == "intensity" else (0, np.inf)
    centres = np.sqrt(curve.low.clip(*limits) * curve.high.clip(*limits))[shown]
    values = curve.values[:, shown]
    low, high = values.min(axis=0), values.max(axis=0)
    if len(values) == 1 and errors is not None:
        error = np.interp(curve.low, errors.low, errors.values[0])[shown]
        low, high = low - error, high + error
    style = ("-", "--", ":")[index // 10 % 3]
    axes.plot(
        centres, values.mean(axis=0), f"C{index % 10}", ls=style, marker=".", label=plain(label)
    )
    axes.fill_between(centres, low, high, color=f"C{index % 10}", alpha=0.2, linewidth=0)


def summary_table(results: Sequence[Result]) -> list[list[str]]:
    """Means over the well-filled energy bins, with half the range over seeds."""
    least = bin_threshold(results)
    by_metric = {metric: curves(results, metric) for metric in TABLE_METRICS}
    table = [["Scenario", *(LABELS[m].replace("bias", "|bias|") for m in TABLE_METRICS)]]
    for scenario in dict.fromkeys(result.scenario for result in results):
        row = [scenario]
        for metric, found in by_metric.items():
            means = (
                mean_over_bins(found[scenario], metric, min_gammas=least)
                if scenario in found
                else None
            )
            if means is None or np.isnan(means).any():
                row.append("–")
            else:
                row.append(f"{means.mean():.3f}" + f" ± {np.ptp(means) / 2:.3f}" * (len(means) > 1))
        table.append(row)
    return table


def gap_table(gaps: Sequence[Gap]) -> list[list[str]]:
    def share(gap: Gap) -> str:
        if gap.recovered is None:
            return "–"
        return f"{gap.recovered:.0%}" + (f" ± {gap.spread / 2:.0%}" if gap.spread else "")

    scenarios = list(dict.fromkeys(gap.scenario for gap in gaps))
    table = [["Figure", "Unadapted", "Matched", *scenarios]]
    for (metric, energies), group in groupby(gaps, lambda gap: (gap.metric, gap.energy_range)):
        row = list(group)
        ends = f"{row[0].unadapted:.3f}", f"{row[0].matched:.3f}"
        table.append([f"{LABELS[metric]}, {energies}", *ends, *map(share, row)])
    return table


def method_text(results: Sequence[Result], efficiency: float, events: str) -> str:
    return (
        f"Scored on all events {events}, keeping the {efficiency:.0%} most gamma-like gammas in "
        "each bin. An event that a model could not reconstruct counts against it. Tables give "
        f"means over the energy bins with at least {bin_threshold(results):,} test gammas. Bands "
        "show the range over seeds, or for one seed the bootstrap error."
    )
