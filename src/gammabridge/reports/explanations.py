"""One event, its result, and where a network looked."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from gammabridge.core.events import OTHER_PARTICLES, EventBatch, Predictions
from gammabridge.instrument import frames
from gammabridge.reports.displays import draw_camera, draw_pixels, draw_sources


def result_text(event: EventBatch, found: Predictions) -> str:
    parts = ["The model gives no result."]
    if found.is_valid[0]:
        energy = f"{found.energy_tev[0]:.3g} TeV"
        if found.energy_error is not None:
            low, high = found.energy_tev[0] * np.exp(found.energy_error[0] * np.array([-1, 1]))
            energy += f" (68%: {low:.3g} to {high:.3g})"
        parts = [f"Found: {energy}, gammaness {found.gammaness[0]:.2f}."]
    if (truth := event.truth) is not None:
        kind = "gamma" if truth.is_gamma[0] else OTHER_PARTICLES.get(truth.particle[0], "nucleus")
        parts.append(f"True: {kind} of {truth.energy_tev[0]:.3g} TeV.")
    return " ".join(parts)


def explanation_figure(
    event: EventBatch, found: Predictions, maps: Mapping[str, np.ndarray]
) -> Figure:
    """Of a batch of one event, with altitude upwards and azimuth to the right."""
    figure = Figure(figsize=(max(2.7 * (1 + len(maps)), 5), 3.3), layout="constrained")
    panels = figure.subplots(1, 1 + len(maps), squeeze=False)[0]
    draw_camera(panels[0], event.camera, event.images()[0][0])
    for axes, values in zip(panels[1:], maps.values(), strict=True):
        draw_pixels(axes, event.camera, values, "cividis", (0, 1))
    for axes, title in zip(panels, ("charge", *maps), strict=True):
        axes.set_title(title, fontsize=10)
        draw_sources(axes, event, found)
    if found.direction_error_deg is not None and found.is_valid[0]:
        pointing = event.pointing_alt_rad, event.pointing_az_rad
        ((x, y),) = frames.sky_to_field(found.alt_rad, found.az_rad, *pointing)
        radius = found.direction_error_deg[0]
        panels[0].add_patch(Circle((y, x), radius, fill=False, ec="limegreen", label="68% radius"))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def inpainting_figure(events: EventBatch, shown: np.ndarray, painted: np.ndarray) -> Figure:
    figure = Figure(figsize=(2.5 * len(events) + 0.5, 7.8), layout="constrained")
    rows = {"recorded": events.images()[0], "shown": shown, "in-painted": painted}
    panels = figure.subplots(len(rows), len(events), squeeze=False)
    for row, (title, images) in zip(panels, rows.items(), strict=True):
        for axes, image, recorded in zip(row, images, rows["recorded"], strict=True):
            draw_camera(axes, events.camera, image, recorded.max())
            axes.set_title(title, fontsize=10)
    return figure
