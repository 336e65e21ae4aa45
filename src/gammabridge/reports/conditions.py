"""Every scenario under every condition, in one figure."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from gammabridge.analysis.results import Result, bin_threshold, curves, mean_over_bins
from gammabridge.reports.merit import LABELS, TABLE_METRICS, scenario_style
from gammabridge.reports.page import plain


def conditions_figure(results: Sequence[Result]) -> Figure:
    conditions = list(dict.fromkeys(result.condition for result in results))
    scenarios = list(dict.fromkeys(result.scenario for result in results))
    figure = Figure(figsize=(10, 1.2 + 2.1 * len(TABLE_METRICS)), layout="constrained")
    panels, handles = figure.subplots(len(TABLE_METRICS), sharex=True), {}
    for place, condition in enumerate(conditions):
        own = [result for result in results if result.condition == condition]
        for axes, metric in zip(panels, TABLE_METRICS, strict=True):
            found = curves(own, metric)
            for step, (name, curve) in zip(
                np.linspace(-0.4, 0.4, len(found) + 2)[1:], found.items(), strict=False
            ):
                seeds = mean_over_bins(curve, metric, min_gammas=bin_threshold(own))
                colour, marker = scenario_style(scenarios.index(name))
                axes.vlines(place + step, seeds.min(), seeds.max(), colour, linewidth=1)
                (handles[plain(name)],) = axes.plot(
                    place + step, seeds.mean(), marker, ms=4, color=colour
                )
            axes.axvspan(
                place - 0.5, place + 0.5, color="0.94", lw=0, zorder=0, visible=place % 2 == 1
            )
            axes.set(
                ylabel=LABELS[metric].replace("bias", "|bias|"), xlim=(-0.5, len(conditions) - 0.5)
            )
    panels[-1].set_xticks(range(len(conditions)), map(plain, conditions), rotation=30, ha="right")
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=5, fontsize="small")
    return figure
