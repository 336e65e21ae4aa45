"""One run's page: the verdict, and the figures behind it."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gammabridge.analysis.beside import Beside, Pair
from gammabridge.analysis.diagnosis import Check, Measured, is_star, verdict
from gammabridge.core.events import Camera
from gammabridge.reconstruction.validity import Validity
from gammabridge.reports.displays import draw_pixels
from gammabridge.reports.page import Section, png, write_page

_SHAPES = (
    ("Intensity (p.e.)", lambda v: 10 ** ((v + 4.5) / 2), "log"),
    ("Length (°)", lambda v: np.exp((v - 3.5) / 2) - 0.02, "linear"),
    ("Width (°)", lambda v: np.exp((v - 7) / 3) - 0.02, "linear"),
    ("Brightest place (p.e.)", lambda v: 4 * np.sinh(v), "log"),
)
_BESIDE_TEXT = (
    "Bright, contained images. The simulated protons are weighted to the data's intensities and "
    "spectrum, and get any gammas that the fit finds in it. Both have the noise of the brightest "
    "sky that the model learned, or the data its own if that is more."
)


def write_run_page(
    path: Path,
    title: str,
    checks: list[Check],
    seen: Measured,
    intensity_pe: np.ndarray,
    camera: Camera,
    validity: Validity,
) -> None:
    rows = ([f"{check.name}: {check.colour}", check.finding, check.remedy] for check in checks)
    table, colours = [["Check", "Finding", "Remedy"], *rows], [check.colour for check in checks]
    sections = [Section("Checks", table=table, is_prose=True, colours=colours)]
    sections.append(
        Section("The run", figures=[png(_run_figure(seen, intensity_pe, camera, validity))])
    )
    if seen.beside is not None:
        sections.append(
            Section(
                "Beside the simulation", [_BESIDE_TEXT], figures=[png(_beside_figure(seen.beside))]
            )
        )
    write_page(path, f"{title}: {verdict(checks)}", [], sections)


def _grid(height: float, rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    """With fixed margins: a layout engine would draw everything twice."""
    figure = Figure(figsize=(10, height))
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.55 / height, "top": 1 - 0.35 / height}
    return figure, figure.subplots(
        rows, columns, gridspec_kw=margins | {"wspace": 0.3, "hspace": 0.35}
    ).ravel()


def _run_figure(
    seen: Measured, intensity_pe: np.ndarray, camera: Camera, validity: Validity
) -> Figure:
    figure, (noise, dead, stars, spectrum, rate, pointing) = _grid(6.2, 2, 3)
    if (pedestal := seen.sky.in_images) is not None:
        widths = np.where(pedestal.std_pe > 0, pedestal.std_pe, np.nan)
        image = draw_pixels(noise, camera, widths, "viridis", (0, max(np.nanmax(widths), 3)))
        figure.colorbar(image, ax=noise, shrink=0.8)
        draw_pixels(dead, camera, pedestal.std_pe == 0, "Reds", (-0.15, 1))
        draw_pixels(stars, camera, is_star(seen.sky), "Oranges", (-0.15, 1))
    for axes, title in (
        (noise, "Noise (p.e.)"),
        (dead, "Dead pixels"),
        (stars, "Stars and other noisy pixels"),
    ):
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    edges = np.arange(1, 4.6, 0.1)
    spectrum.stairs(np.histogram(np.log10(intensity_pe[intensity_pe > 0]), edges)[0], edges)
    spectrum.set(xlabel="log₁₀ intensity (p.e.)", ylabel="Sampled events")
    if seen.rate_hz is None:
        rate.text(0.5, 0.5, "no rate", ha="center", transform=rate.transAxes)
    else:
        rate.errorbar(
            np.linspace(5, 95, len(seen.rate_hz)),
            seen.rate_hz,
            seen.rate_error * seen.rate_hz,
            fmt=".",
        )
        rate.set(ylim=(0, 1.2 * seen.rate_hz.max()))
    rate.set(xlabel="Share of the run (%)", ylabel="Showers a second")
    low, high = validity.zenith_deg
    pointing.axvspan(low - 0.1, high + 0.1, color="C2", alpha=0.3, label="training")
    zenith = 90 - np.degrees(seen.alt_rad)
    pointing.plot(zenith, [0, 0, 0], "o-", label="this run")
    pointing.set(xlabel="Zenith angle (°)", yticks=[], xlim=(0, max(high, *zenith) + 10))
    pointing.legend(loc="upper right", fontsize="small")
    return figure


def _beside_figure(beside: Beside) -> Figure:
    figure, panels = _grid(5.4, 2, 4)
    data, simulated, weights = beside.shapes
    for column, (axes, (label, convert, scale)) in enumerate(zip(panels, _SHAPES, strict=False)):
        values = [convert(table[:, column]) for table in (data, simulated)]
        values = [np.log10(np.maximum(v, 1)) for v in values] if scale == "log" else values
        _draw(
            axes,
            Pair(values[0], values[1], weights),
            f"log₁₀ {label.lower()}" if scale == "log" else label,
        )
    if beside.gammaness is not None:
        _draw(panels[4], beside.gammaness, "Gammaness", (0, 1))
        panels[4].set_yscale("log")
    if beside.features is not None:
        data, simulated, weights = beside.features
        for column, axes in enumerate(panels[5:]):
            _draw(
                axes,
                Pair(data[:, column], simulated[:, column], weights),
                f"Learned feature {column + 1}",
            )
    for axes in panels:
        axes.set_visible(axes.has_data())
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="upper center", ncols=2, frameon=False
    )
    return figure


def _draw(axes: Axes, pair: Pair, label: str, ends: tuple[float, float] | None = None) -> None:
    low, high = ends or np.quantile(pair.data, [0.002, 0.998])
    edges = np.linspace(low, high + 1e-6, 26)
    simulated = np.histogram(pair.simulated, edges, weights=pair.weights)[0] / pair.weights.sum()
    axes.stairs(simulated, edges, fill=True, color="0.8", label="simulation")
    axes.stairs(
        np.histogram(pair.data, edges)[0] / len(pair.data), edges, color="C0", lw=1.5, label="data"
    )
    axes.set(xlabel=label)
