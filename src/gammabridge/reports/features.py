"""Source and target features side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from gammabridge.reports.page import plain


def features_figure(scenarios: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A column for each scenario's `features` and `gammaness`: source above, target below."""
    figure = Figure(figsize=(1.2 + 2.3 * len(scenarios), 5), layout="constrained")
    grid = figure.subplots(2, len(scenarios), squeeze=False, sharex="col", sharey=True)
    for column, (name, scores) in zip(grid.T, scenarios.items(), strict=True):
        found = scores["features"]
        points, is_target = np.array(found["points"]), np.array(found["is_target"])
        gammaness = np.concatenate(scores["gammaness"])[found["rows"]]
        for axes, shown in zip(column, (~is_target, is_target), strict=True):
            dots = axes.scatter(*points[shown].T, c=gammaness[shown], s=4, vmin=0, vmax=1)
            axes.axhline(points[shown, 1].mean(), color="C3", linewidth=1)
        column[0].set_title(f"{plain(name)}\ndomain AUC {found['auc']:.2f}", fontsize=10)
        column[1].set_xlabel("main component")
    for axes, domain in zip(grid[:, 0], ("source", "target"), strict=True):
        axes.set_ylabel(f"{domain}\ndomain axis")
    figure.colorbar(dots, ax=grid, label="gammaness", aspect=40)
    return figure
