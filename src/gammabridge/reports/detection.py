"""A detection as figures, tables and sentences."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy.stats import norm

from gammabridge.analysis.detection import ThetaSquared
from gammabridge.analysis.finding import Finding
from gammabridge.analysis.skymap import HALF_WIDTH_DEG, PIXEL_DEG, RING_WIDTH_DEG, SkyMap
from gammabridge.reports.page import Section, png

_CUTS = {
    "min_gammaness": "gammaness ≥ {:g}",
    "min_energy_tev": "energy ≥ {:g} TeV",
    "min_intensity_pe": "intensity ≥ {:g} p.e.",
}


def detection_text(found: Mapping[str, Any]) -> str:
    verdict = "Detected" if found["detected"] else "Not detected"
    return (
        f"{verdict}: {found['significance']:.1f}σ at RA {found['ra']:.4f}°, Dec "
        f"{found['dec']:+.4f}°, from {found['n_on']:,} ON and {found['n_off']:,} OFF events "
        f"(α = {found['alpha']:.3g}), an excess of {found['excess']:,.0f} ± "
        f"{found['excess_error']:.0f} in {duration(found['live_time_s'])}."
    )


def left_out_text(reasons: Mapping[Any, str]) -> list[str]:
    runs = defaultdict(list)
    for obs_id, why in reasons.items():
        runs[why].append(str(obs_id))
    return [f"Left out, because {why}: run {', '.join(ids)}." for why, ids in runs.items()]


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds > 5400 else (60, "min") if seconds > 180 else (1, "s")
    return f"{seconds / size:.3g} {unit}"


def detection_figures(finding: Finding, theta: ThetaSquared, sky: SkyMap) -> dict[str, bytes]:
    return {
        "theta2": png(_theta_figure(theta, finding.cuts.radius_deg)),
        "skymap": png(_map_figure(sky, finding)),
        "distribution": png(_distribution_figure(sky.away)),
    }


def detection_sections(found: Mapping[str, Any], figures: Mapping[str, bytes]) -> list[Section]:
    cuts = found["cuts"]
    tuned = [text.format(cuts[key]) for key, text in _CUTS.items() if cuts[key] is not None]
    counting = [f"The ON region has a radius of {cuts['radius_deg']:.3g}°."]
    if cuts["tuning_share"]:
        counting.append(
            f"That radius{' and ' * bool(tuned)}{', '.join(tuned)} were tuned on "
            f"{cuts['tuning_share']:.0%} of the events. Counts, time and maps are of the others."
        )
    if found["angular_resolution_deg"] is not None:
        counting.append(
            f"68% of the excess shown lies within {found['angular_resolution_deg']:.3f}°."
        )
    mapping = [
        f"The background is from a ring {RING_WIDTH_DEG}° wide, and the acceptance from the data."
    ]
    if found["peak_ra"] is not None:
        mapping.append(
            f"The peak, {found['peak_significance']:.1f}σ before trials, is at RA "
            f"{found['peak_ra']:.3f}°, Dec {found['peak_dec']:+.3f}°: "
            f"{found['peak_offset_deg']:.3f}° from the source."
        )
    runs = [["Run", "Live time", "ON", "OFF", "α", "Excess", "σ"]] + [
        [
            str(run["obs_id"]),
            duration(run["live_time_s"]),
            *(f"{run[key]:,}" for key in ("n_on", "n_off")),
            f"{run['alpha']:.3g}",
            f"{run['excess']:,.0f} ± {run['excess_error']:.0f}",
            f"{run['significance']:.1f}",
        ]
        for run in found["runs"]
    ]
    return [
        Section("Counts", [" ".join(counting)], figures=[figures["theta2"]]),
        Section(
            "Sky map", [" ".join(mapping)], figures=[figures["skymap"], figures["distribution"]]
        ),
        Section("Runs", left_out_text(found["left_out"]), runs),
    ]


def _theta_figure(theta: ThetaSquared, radius_deg: float) -> Figure:
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    axes, edges = figure.add_subplot(), theta.edges_deg2
    centres = (edges[1:] + edges[:-1]) / 2
    axes.errorbar(centres, theta.on, np.sqrt(theta.on), fmt="o", ms=3, label="ON")
    axes.errorbar(centres, theta.off, theta.off_error, fmt="s", ms=3, color="0.5", label="α × OFF")
    axes.axvline(radius_deg**2, color="C3", ls="--", label="ON region")
    axes.set(xlabel="θ² (deg²)", ylabel="Events", xlim=(0, edges[-1]), ylim=(0, None))
    axes.legend()
    return figure


def _map_figure(sky: SkyMap, finding: Finding) -> Figure:
    """Plain axes: a celestial grid takes seconds to draw, and skymap.fits has the coordinates."""
    figure = Figure(figsize=(6.5, 5.2), layout="constrained")
    axes, reach = figure.add_subplot(), HALF_WIDTH_DEG + PIXEL_DEG / 2
    top = max(sky.peak_significance or 0, 5)
    extent = reach, -reach, -reach, reach
    image = axes.imshow(
        sky.significance, "inferno", vmin=-3, vmax=top, origin="lower", extent=extent
    )
    figure.colorbar(image, label="Significance (σ)")
    axes.add_patch(
        Circle((0, 0), finding.cuts.radius_deg, fill=False, color="c", label="ON region")
    )
    pointings = np.array([run.pointing_deg for run in finding.runs])
    x, y = np.array(sky.geometry.wcs.wcs_world2pix(*pointings.T, 0)) * PIXEL_DEG - HALF_WIDTH_DEG
    axes.plot(-x, y, "+", color="lime", label="Pointings")
    ra, dec = finding.source
    axes.set(xlabel=f"East of RA {ra:.3f}° (deg)", ylabel=f"North of Dec {dec:+.3f}° (deg)")
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.legend(loc="upper right", fontsize="small")
    return figure


def _distribution_figure(away: np.ndarray) -> Figure:
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    axes, edges = figure.add_subplot(), np.linspace(-6, 6, 61)
    axes.set(xlabel="Significance away from the sources (σ)", ylabel="Share of the map")
    if not len(away):
        axes.text(0.5, 0.5, "too few background events", ha="center", transform=axes.transAxes)
        return figure
    shares = np.histogram(away.clip(-6, 6), edges)[0] / len(away)
    axes.stairs(shares, edges, fill=True, label=f"mean {away.mean():+.2f}, width {away.std():.2f}")
    axes.plot((edges[1:] + edges[:-1]) / 2, np.diff(norm.cdf(edges)), "k", label="no source")
    axes.set(yscale="log", ylim=(1e-5, 1))
    axes.legend()
    return figure
