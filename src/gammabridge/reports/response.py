"""Response functions and spectra as figures."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.figure import Figure
from pyirf.spectral import CRAB_MAGIC_JHEAP2015

from gammabridge.analysis.response import AREA, DISPERSION, SENSITIVITY, cuts_of
from gammabridge.io.responses import Response
from gammabridge.reports.page import Section, png

_WOBBLE_DEG = 0.4


def response_section(response: Response) -> Section:
    served, cuts = response.served, cuts_of(response)
    kind = "Full-enclosure" if cuts.radius_deg is None else "Point-like"
    noise = f", for {served.noise_pe:.2f} p.e. of noise" * bool(served.noise_pe)
    text = f"{kind}{noise}, above {served.min_intensity_pe:g} p.e."
    heading = f"Response at zenith {served.zenith_deg:.1f}°, azimuth {served.azimuth_deg:.0f}°"
    return Section(heading, [text], figures=[png(_response_figure(response))])


def _response_figure(response: Response) -> Figure:
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    (left, right), (lower_left, lower_right) = figure.subplots(2, 2)
    area, dispersion = (response.tables[name].data[0] for name in (AREA, DISPERSION))
    true = np.append(area["ENERG_LO"], area["ENERG_HI"][-1])
    highs = np.atleast_1d(area["THETA_HI"])
    ring = min(int(np.searchsorted(highs, _WOBBLE_DEG)), len(highs) - 1)
    left.stairs(np.reshape(area["EFFAREA"], (len(highs), -1))[ring], true)
    left.set(xscale="log", yscale="log", xlabel="True energy (TeV)", ylabel="Effective area (m²)")
    migration = np.append(dispersion["MIGRA_LO"], dispersion["MIGRA_HI"][-1])
    matrix = np.reshape(dispersion["MATRIX"], (len(highs), len(migration) - 1, -1))[ring]
    right.pcolormesh(true, migration, matrix * np.diff(migration)[:, None], vmax=0.2, cmap="Blues")
    right.set(xscale="log", yscale="log", ylim=(0.2, 5), xlabel="True energy (TeV)")
    right.set(ylabel="Reconstructed over true energy")
    cuts = cuts_of(response)
    lower_left.stairs(cuts.gammaness, cuts.edges_tev, baseline=None, label="Least gammaness")
    if cuts.radius_deg is not None:
        lower_left.stairs(cuts.radius_deg, cuts.edges_tev, baseline=None, label="Radius (deg)")
    lower_left.set(xscale="log", ylim=(0, 1.02), xlabel="Reconstructed energy (TeV)", ylabel="Cut")
    lower_left.legend()
    lower_right.set(xlabel="Reconstructed energy (TeV)", ylabel="Sensitivity in 50 h (Crabs)")
    found = response.tables.get(SENSITIVITY)
    if found is None or not np.isfinite(found.data["crab_units"]).any():
        lower_right.text(
            0.5, 0.5, "needs more protons", ha="center", transform=lower_right.transAxes
        )
    else:
        lower_right.stairs(found.data["crab_units"], cuts.edges_tev, baseline=None)
        lower_right.set(xscale="log", yscale="log", xlim=lower_left.get_xlim())
    return figure


def spectrum_section(found: Mapping[str, Any]) -> Section:
    curvature = f", a curvature of {found['curvature']:.3f} ± {found['curvature_error']:.3f}"
    text = (
        f"A {found['model']} fits: at {found['reference_tev']:g} TeV an index of "
        f"{found['index']:.2f} ± {found['index_error']:.2f}{curvature * bool(found['curvature'])} "
        f"and a flux of {found['amplitude']:.3g} per cm², s and TeV, "
        f"± {found['amplitude_error'] / found['amplitude']:.0%}. Errors are statistical."
    )
    if not found["curvature"] and (curved := found.get("curved_amplitude")):
        text += (
            f" No curvature shows at 3σ. If the source may have one, quote a log-parabola's flux "
            f"there: {curved:.3g}, ± {found['curved_amplitude_error'] / curved:.0%}."
        )
    return Section("Spectrum", [text], figures=[png(_spectrum_figure(found))])


def _spectrum_figure(found: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.add_subplot()
    rows = [(p["energy_tev"], p["dnde"], p["dnde_error"]) for p in found["points"]]
    energy, flux, error = np.array(rows, float).reshape(-1, 3).T
    is_limit = np.isnan(error)
    error = np.where(is_limit, 0.3 * flux, error)
    axes.errorbar(energy, energy**2 * flux, energy**2 * error, fmt="o", ms=4, uplims=is_limit)
    ends = [*energy, found["reference_tev"]]
    line = np.geomspace(min(ends) / 1.3, max(ends) * 1.3)
    step = np.log(line / found["reference_tev"])
    fitted = found["amplitude"] * np.exp(-step * (found["index"] + found["curvature"] * step))
    axes.plot(line, line**2 * fitted, "C0", label=found["model"])
    crab = CRAB_MAGIC_JHEAP2015(line * u.TeV).to_value(found["flux_unit"])
    axes.plot(line, line**2 * crab, ":", color="0.4", label="Crab (MAGIC 2015)")
    axes.set(xscale="log", yscale="log", xlabel="Energy (TeV)", ylabel="E² dN/dE (TeV cm⁻² s⁻¹)")
    axes.legend()
    return figure
