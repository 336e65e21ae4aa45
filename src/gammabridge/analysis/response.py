"""Response functions from simulations, through pyirf, and between their pointings."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import QTable
from pyirf import interpolation, io, irf
from pyirf.spectral import IRFDOC_PROTON_SPECTRUM

from gammabridge.analysis.cuts import Cuts
from gammabridge.analysis.simulated import OBSERVING_TIME, Simulated
from gammabridge.analysis.thrown import thrown_per_m2
from gammabridge.io.responses import Response

AREA, DISPERSION, PSF, RAD_MAX = "EFFECTIVE AREA", "ENERGY DISPERSION", "PSF", "RAD_MAX"
BACKGROUND, CUTS, SENSITIVITY = "BACKGROUND", "GH_CUTS", "SENSITIVITY"
TRUE_EDGES_TEV = 0.005 * 10 ** (np.arange(47) / 10)

_MIGRATION_EDGES = np.geomspace(0.05, 20, 91)
_PSF_EDGES_DEG = np.append(np.arange(0, 1, 0.02), np.arange(1, 3.01, 0.1))
_FIELD_EDGES_DEG = np.array([0, 0.3, 0.6, 0.9, 1.2, 1.6, 2.0, 2.5])
_POINT_MARGIN_DEG = 0.1


def response_tables(
    gammas: Simulated, protons: Simulated | None, cuts: Cuts
) -> dict[str, fits.BinTableHDU]:
    """Point-like if the cuts have a radius, else full-enclosure."""
    field = _field_edges_deg(gammas)
    events = gammas.keeping(cuts.passed_by(gammas.found)).table()
    is_point_like = cuts.radius_deg is not None
    if cuts.radius_deg is not None:
        events = events[cuts.is_near(events["theta"].value, events["reco_energy"].value)]
    else:  # an event beyond the PSF's last bin belongs to no source
        events = events[events["theta"].value < _PSF_EDGES_DEG[-1]]
    migration = (events["reco_energy"] / events["true_energy"]).value
    events = events[(migration > _MIGRATION_EDGES[0]) & (migration < _MIGRATION_EDGES[-1])]
    true, offsets, reco = TRUE_EDGES_TEV * u.TeV, field * u.deg, cuts.edges_tev * u.TeV
    kept, _, _ = np.histogram2d(
        events["true_energy"], events["true_source_fov_offset"], [true, offsets]
    )
    rings = pairwise(field)
    per_m2 = np.column_stack([thrown_per_m2(gammas.thrown, TRUE_EDGES_TEV, ring) for ring in rings])
    area = irf.effective_area(np.asarray(kept), np.where(per_m2 > 0, per_m2, np.inf), 1 * u.m**2)
    dispersion = irf.energy_dispersion(events, true, offsets, _MIGRATION_EDGES)
    tables = [
        io.create_aeff2d_hdu(area, true, offsets, AREA, is_point_like),
        io.create_energy_dispersion_hdu(
            dispersion, true, _MIGRATION_EDGES, offsets, is_point_like, DISPERSION
        ),
        _cuts_table(cuts),
    ]
    if cuts.radius_deg is not None:
        radius = np.repeat(cuts.radius_deg[:, None], len(field) - 1, axis=1) * u.deg
        tables.append(io.create_rad_max_hdu(radius, reco, offsets, extname=RAD_MAX))
    else:
        spread = irf.psf_table(events, true, _PSF_EDGES_DEG * u.deg, offsets)
        tables.append(io.create_psf_table_hdu(spread, true, _PSF_EDGES_DEG * u.deg, offsets, PSF))
    if protons is not None:
        cosmic = protons.keeping(cuts.passed_by(protons.found)).table(IRFDOC_PROTON_SPECTRUM)
        rate = irf.background_2d(cosmic, reco, _FIELD_EDGES_DEG * u.deg, OBSERVING_TIME)
        tables.append(io.create_background_2d_hdu(rate, reco, _FIELD_EDGES_DEG * u.deg, BACKGROUND))
    return {table.name: table for table in tables}


def _field_edges_deg(gammas: Simulated) -> np.ndarray:
    if gammas.is_diffuse:
        reach = max(run.viewcone_deg for run in gammas.thrown)
        return np.unique(np.minimum(_FIELD_EDGES_DEG, reach))
    offset = round(float(np.median(gammas.offset_deg)), 3)
    return np.array([max(offset - _POINT_MARGIN_DEG, 0), offset + _POINT_MARGIN_DEG])


def _cuts_table(cuts: Cuts) -> fits.BinTableHDU:
    edges = cuts.edges_tev * u.TeV
    table = QTable({"low": edges[:-1], "high": edges[1:], "cut": cuts.gammaness})
    if cuts.radius_deg is not None:
        table["radius"] = cuts.radius_deg * u.deg
    if cuts.errors_deg is not None:
        table["direction_errors"] = cuts.errors_deg * u.deg
    return fits.BinTableHDU(table, name=CUTS)


def cuts_of(response: Response) -> Cuts:
    table = response.tables[CUTS].data
    radius, errors = (
        np.array(table[name], float) if name in table.names else None
        for name in ("radius", "direction_errors")
    )
    edges, gammaness = np.append(table["low"], table["high"][-1]), np.array(table["cut"], float)
    return Cuts(edges.astype(float), gammaness, response.served.min_intensity_pe, radius, errors)


def field_range_deg(response: Response) -> tuple[float, float]:
    area = response.tables[AREA].data
    return float(np.min(area["THETA_LO"])), float(np.max(area["THETA_HI"]))


def between(nodes: Sequence[Response], zenith_deg: float) -> Response:
    """Between two pointings with the same cuts and bins, in the cosine of the zenith angle."""
    grid = np.cos(np.radians([[node.served.zenith_deg] for node in nodes]))
    target = np.cos(np.radians([zenith_deg])).clip(grid.min(), grid.max())
    tables = {name: table.copy() for name, table in nodes[0].tables.items() if name != SENSITIVITY}

    def stacked(name: str, column: str) -> np.ndarray:
        """With pyirf's order of axes, which is the reverse of the file's."""
        return np.array(
            [np.atleast_2d(node.tables[name].data[column][0]).T for node in nodes], float
        )

    def store(name: str, column: str, values: np.ndarray) -> None:
        cells = tables[name].data[column]
        cells[0] = np.nan_to_num(np.asarray(values)[0]).T.reshape(cells[0].shape)

    store(
        AREA, "EFFAREA", interpolation.GridDataInterpolator(grid, stacked(AREA, "EFFAREA"))(target)
    )
    matrices = stacked(DISPERSION, "MATRIX")
    morph = interpolation.EnergyDispersionEstimator(grid, _MIGRATION_EDGES, _filled(matrices, -2))
    store(DISPERSION, "MATRIX", _or_mean(morph(target), _filled(matrices, -2), -2))
    if PSF in tables:
        spreads = _filled(stacked(PSF, "RPSF"), -1) / u.sr
        found = interpolation.PSFTableEstimator(grid, _PSF_EDGES_DEG * u.deg, spreads)(target)
        store(PSF, "RPSF", _or_mean(found.to_value("sr-1"), spreads.value, -1))
    if all(BACKGROUND in node.tables for node in nodes):
        store(
            BACKGROUND,
            "BKG",
            interpolation.GridDataInterpolator(grid, stacked(BACKGROUND, "BKG"))(target),
        )
    else:
        tables.pop(BACKGROUND, None)
    return Response(replace(nodes[0].served, zenith_deg=zenith_deg), tables)


def _or_mean(morphed: np.ndarray, densities: np.ndarray, axis: int) -> np.ndarray:
    """Morphing loses a density that is a single event."""
    is_kept = np.nansum(morphed, axis=axis, keepdims=True) > 0
    return np.where(is_kept, morphed, densities.mean(axis=0))


def _filled(densities: np.ndarray, axis: int) -> np.ndarray:
    """Where one pointing has no events it takes the other's shape, or the area would have none."""
    return np.where(densities.sum(axis=axis, keepdims=True) > 0, densities, densities[::-1])
