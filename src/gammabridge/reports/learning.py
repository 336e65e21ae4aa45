"""Learning curves and task weights."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gammabridge.core.files import write_bytes
from gammabridge.reports.page import plain, png

Points = list[dict[str, float]]


def learning_figure(history: Mapping[str, Points]) -> Figure:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    losses, weights = figure.subplots(1, 2)
    _draw(losses, history["training"])
    _draw(losses, history.get("pretraining", []), linestyle=":")
    losses.legend(fontsize="small", ncols=2)
    _draw(losses, history["validation"], marker="o", linestyle="none")
    losses.set(title="Losses: training (lines) and validation (dots)", ylabel="loss")
    _draw(weights, history["weights"])
    weights.set(title="Task weights", ylabel="weight")
    return figure


def write_learning_curves(path: Path, history: Mapping[str, Points]) -> None:
    write_bytes(path, png(learning_figure(history)))


def weights_figure(weights: Mapping[str, Points]) -> Figure:
    """One panel for each named training."""
    columns = min(len(weights), 3)
    rows = -(-len(weights) // columns)
    figure = Figure(figsize=(3.4 * columns, 2.7 * rows), layout="constrained")
    for index, (name, points) in enumerate(weights.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=plain(name), ylabel="weight")
        _draw(axes, points)
    fullest = max(figure.axes, key=lambda axes: len(axes.lines))
    figure.legend(*fullest.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure


def _draw(axes: Axes, points: Points, marker: str = "", linestyle: str = "-") -> None:
    tasks = [name for name in (points[0] if points else ()) if name != "step"]
    for index, task in enumerate(tasks):
        steps, values = [p["step"] for p in points], [p[task] for p in points]
        axes.plot(steps, values, color=f"C{index}", label=task, marker=marker, ls=linestyle, ms=4)
    axes.set(xlabel="step", yscale="log")
    axes.grid(alpha=0.3)
