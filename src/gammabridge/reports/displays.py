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
    truth = events.labels()
    for event, charge in enumerate(events.images()[0]):
        axes = figure.add_subplot(rows, _COLUMNS, event + 1)
        draw_camera(axes, events.camera, charge)
        title = (
            f"{'gamma' if truth.is_gamma[event] else 'proton'}, {truth.energy_tev[event]:.2f} TeV\n"
        )
        if truth.is_gamma[event]:
            draw_sources(axes, events[event : event + 1], predictions[event : event + 1])
            title += f"found {predictions.energy_tev[event]:.2f} TeV, "
        axes.set_title(f"{title}gammaness {predictions.gammaness[event]:.2f}", fontsize=9)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def draw_sources(axes: Axes, events: EventBatch, found: Predictions) -> None:
    def mark(alt_rad: np.ndarray, az_rad: np.ndarray, marker: str, colour: str, label: str) -> None:
        x, y = frames.sky_to_field(
            alt_rad, az_rad, events.pointing_alt_rad, events.pointing_az_rad
        ).T
        axes.plot(y, x, marker, mfc="none", mec=colour, ms=10, mew=1.5, label=label)

    if events.truth is not None:
        mark(events.truth.alt_rad, events.truth.az_rad, "o", "deepskyblue", "true source")
    mark(found.alt_rad, found.az_rad, "+", "limegreen", "reconstructed")


def draw_camera(axes: Axes, camera: Camera, charge_pe: np.ndarray, top_pe: float = 0) -> None:
    """A pixel with NaN is grey."""
    pixels = draw_pixels(axes, camera, charge_pe, "magma", (0, 1))
    pixels.set_cmap(pixels.get_cmap().with_extremes(bad="0.85"))
    pixels.set_norm(AsinhNorm(10, vmin=0, vmax=max(top_pe or np.nanmax(charge_pe), 20)))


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
