"""Cuts from simulations, and the differential sensitivity that they give."""

from dataclasses import replace
from itertools import pairwise

import astropy.units as u
import numpy as np
from astropy.table import QTable
from pyirf.binning import create_histogram_table
from pyirf.cuts import calculate_percentile_cut
from pyirf.sensitivity import calculate_sensitivity, estimate_background
from pyirf.spectral import CRAB_MAGIC_JHEAP2015, IRFDOC_PROTON_SPECTRUM

from gammabridge.analysis.cuts import RECO_EDGES_TEV, Cuts, direction_errors
from gammabridge.analysis.simulated import Simulated

ALPHA = 1 / 3
MIN_PROTONS = 10  # simulated ones in a bin, without which its background is a guess
WOBBLE_RING_DEG = 0.0, 0.8  # of diffuse gammas, those that stand for a source at a wobble offset

_MIN_GAMMAS = 30
_RADIUS_RANGE_DEG = 0.1, 0.28  # the larger still leaves room for three OFF regions at 0.4°
_BACKGROUND_RING_DEG = 0.0, 1.2
_EFFICIENCIES = np.arange(0.1, 0.96, 0.05)


def efficiency_cuts(
    gammas: Simulated,
    efficiency: float | np.ndarray,
    containment: float,
    intensity_pe: float,
) -> Cuts:
    """Keep that share of the gammas in each bin, and draw a radius around that share of those."""
    gammas = _near_the_wobble_offset(gammas)
    bright = gammas.keeping(Cuts.plain(0, intensity_pe).passed_by(gammas.found)).table()
    shares = np.broadcast_to(efficiency, len(RECO_EDGES_TEV) - 1)
    thresholds = np.zeros(len(shares))
    for share in np.unique(shares):
        found = _percentiles(bright["gh_score"], bright["reco_energy"], 1 - share)
        thresholds[shares == share] = found[shares == share]
    return _with_radius(Cuts(RECO_EDGES_TEV, thresholds, intensity_pe), gammas, containment)


def event_classes(gammas: Simulated, cuts: Cuts, count: int, containment: float) -> list[Cuts]:
    """From the best directions to the worst. In each energy bin they share the gammas equally."""
    gammas = _near_the_wobble_offset(gammas)
    kept = gammas.found[cuts.passed_by(gammas.found)]
    inner = (
        _percentiles(direction_errors(kept), kept.energy_tev * u.TeV, place / count)
        for place in range(1, count)
    )
    edges = np.zeros(len(cuts.gammaness)), *inner, np.full(len(cuts.gammaness), np.inf)
    classes = (replace(cuts, errors_deg=np.column_stack(ends)) for ends in pairwise(edges))
    return [_with_radius(own, gammas, containment) for own in classes]


def _with_radius(cuts: Cuts, gammas: Simulated, containment: float) -> Cuts:
    kept = gammas.keeping(cuts.passed_by(gammas.found)).table()
    radius = _percentiles(kept["theta"].to_value(u.deg), kept["reco_energy"], containment)
    return replace(cuts, radius_deg=radius.clip(*_RADIUS_RANGE_DEG))


def most_sensitive_cuts(
    gammas: Simulated, protons: Simulated, usual: float, containment: float, intensity_pe: float
) -> Cuts:
    """A bin with too few simulated protons to tell keeps the `usual` efficiency."""
    scores = []
    for efficiency in _EFFICIENCIES:
        table = sensitivity(
            gammas, protons, efficiency_cuts(gammas, efficiency, containment, intensity_pe)
        )
        scores.append(np.nan_to_num(table["crab_units"], nan=np.inf))
    is_known = np.isfinite(scores).any(axis=0)
    best = np.where(is_known, _EFFICIENCIES[np.argmin(scores, axis=0)], usual)
    return efficiency_cuts(gammas, best, containment, intensity_pe)


def sensitivity(gammas: Simulated, protons: Simulated, cuts: Cuts) -> QTable:
    """The flux for 5σ, 10 gammas and 5% of the background, in each bin. NaN where unknown."""
    assert cuts.radius_deg is not None
    edges = cuts.edges_tev * u.TeV
    near = _near_the_wobble_offset(gammas)
    solid_angle = 2 * np.pi * (1 - np.cos(np.radians(WOBBLE_RING_DEG[1]))) * u.sr
    spread = solid_angle if gammas.is_diffuse else 1
    signal = near.keeping(cuts.passed_by(near.found)).table(
        lambda e: CRAB_MAGIC_JHEAP2015(e) / spread
    )
    signal = signal[cuts.is_near(signal["theta"].value, signal["reco_energy"].value)]
    cosmic = protons.keeping(cuts.passed_by(protons.found)).table(IRFDOC_PROTON_SPECTRUM)
    centres = np.sqrt(edges[:-1] * edges[1:])
    radii = QTable({"low": edges[:-1], "high": edges[1:], "center": centres})
    radii["cut"] = cuts.radius_deg * u.deg
    background = estimate_background(cosmic, edges, radii, ALPHA, *(_BACKGROUND_RING_DEG * u.deg))
    in_ring = cosmic["reco_source_fov_offset"].value < _BACKGROUND_RING_DEG[1]
    n_protons, _ = np.histogram(cosmic["reco_energy"][in_ring], edges)
    gamma_counts = create_histogram_table(signal, edges)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = calculate_sensitivity(gamma_counts, background, ALPHA)
    is_known = (n_protons >= MIN_PROTONS) & (gamma_counts["n"] >= _MIN_GAMMAS)
    crabs = np.where(is_known, found["relative_sensitivity"], np.nan)
    flux = (crabs * centres**2 * CRAB_MAGIC_JHEAP2015(centres)).to("erg cm-2 s-1")
    columns = edges[:-1], edges[1:], crabs, flux, gamma_counts["n"], n_protons
    names = (
        "energy_low",
        "energy_high",
        "crab_units",
        "e2dnde",
        "simulated_gammas",
        "simulated_protons",
    )
    return QTable(list(columns), names=names)


def _near_the_wobble_offset(gammas: Simulated) -> Simulated:
    return gammas.keeping(gammas.offset_deg < WOBBLE_RING_DEG[1]) if gammas.is_diffuse else gammas


def _percentiles(values: np.ndarray, energy: u.Quantity, share: float) -> np.ndarray:
    """For each bin. One with few gammas takes after its neighbours."""
    cuts = calculate_percentile_cut(
        np.asarray(values),
        energy,
        RECO_EDGES_TEV * u.TeV,
        np.nan,
        100 * share,
        min_events=_MIN_GAMMAS,
    )["cut"]
    known = np.flatnonzero(np.isfinite(cuts))
    if not len(known):
        return np.full(len(cuts), np.quantile(values, share))
    return np.interp(np.arange(len(cuts)), known, np.asarray(cuts)[known])
