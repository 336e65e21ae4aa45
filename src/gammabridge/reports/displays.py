"""Events on the true hexagonal camera."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import AsinhNorm
from matplotlib.figure import Figure

from gammabridge.core.events import Camera, EventBatch, Predictions
from gammabridge.instrument import frames
from gammabridge.instrument.lattice import lattice_of

_COLUMNS = 4


def event_figure(events: EventBatch, predictions: Predictions) -> Figure:
    """Labelled events, with altitude upwards and azimuth to the right."""
    rows = -(-len(events) // _COLUMNS)
    figure = Figure(figsize=(10, 0.4 + 2.9 * rows), layout="constrained")
    truth, pointing = events.labels(), (events.pointing_alt_rad, events.pointing_az_rad)
    true_deg = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing)
    found_deg = frames.sky_to_field(predictions.alt_rad, predictions.az_rad, *pointing)
    for event, charge in enumerate(events.images()[0]):
        axes = figure.add_subplot(rows, _COLUMNS, event + 1)
        draw_camera(axes, events.camera, charge)
        title = (
            f"{'gamma' if truth.is_gamma[event] else 'proton'}, {truth.energy_tev[event]:.2f} TeV\n"
        )
        if truth.is_gamma[event]:
            ring = {"mfc": "none", "mec": "deepskyblue", "ms": 10, "mew": 1.5}
            axes.plot(*true_deg[event, ::-1], "o", label="true source", **ring)  # type: ignore[arg-type]
            axes.plot(*found_deg[event, ::-1], "+", color="limegreen", ms=10, label="reconstructed")
            title += f"found {predictions.energy_tev[event]:.2f} TeV, "
        axes.set_title(f"{title}gammaness {predictions.gammaness[event]:.2f}", fontsize=9)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def draw_camera(axes: Axes, camera: Camera, charge_pe: np.ndarray) -> None:
    pixels = draw_pixels(axes, camera, charge_pe, "magma", (0, 1))
    pixels.set_norm(AsinhNorm(10, vmin=0, vmax=max(charge_pe.max(), 20)))


def draw_pixels(
    axes: Axes, camera: Camera, values: np.ndarray, colours: str, ends: tuple[float, float]
) -> PolyCollection:
    lattice = lattice_of(camera)
    centres = lattice.y_deg + 1j * lattice.x_deg
    step_x, step_y = np.linalg.inv(lattice.to_cell[:, :2])[:, 0]
    corners = (step_y + 1j * step_x) / np.sqrt(3) * np.exp(1j * np.radians(np.arange(30, 390, 60)))
    outlines = centres[:, None] + corners
    pixels = PolyCollection(list(np.stack([outlines.real, outlines.imag], axis=-1)), cmap=colours)
    pixels.set(array=values.astype(float), clim=ends, edgecolor="face", linewidth=0.1)
    axes.add_collection(pixels)
    reach = 1.03 * np.abs(centres).max()
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_axis_off()
    return pixels
