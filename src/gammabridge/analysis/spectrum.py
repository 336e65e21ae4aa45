"""A point source's spectrum, as Gammapy finds it in a DL3 folder."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from gammapy.data import DataStore
from gammapy.datasets import Datasets, SpectrumDataset, SpectrumDatasetOnOff
from gammapy.makers import (
    ReflectedRegionsBackgroundMaker,
    SpectrumDatasetMaker,
    WobbleRegionsFinder,
)
from gammapy.maps import MapAxis, RegionGeom
from gammapy.modeling import Fit
from gammapy.modeling.models import LogParabolaSpectralModel, SkyModel
from gammapy.stats import WStatCountsStatistic
from regions import PointSkyRegion

from gammabridge.analysis.detection import Position, regions_that_fit
from gammabridge.instrument.sky import offline

FLUX_UNIT = "cm-2 s-1 TeV-1"

_SAFE_AREA_SHARE = 0.1  # of the largest effective area
_CURVED_TS = 9.0
_POINT_SIGMA = 2.0  # below which a bin gets an upper limit


def fit_spectrum(
    folder: Path, obs_ids: Sequence[int], source: Position, off_regions: int
) -> dict[str, Any] | None:
    """A power law, or a log-parabola if that fits better by 3σ. None if the fit fails."""
    with _quiet_gammapy():
        data = stacked_dataset(folder, obs_ids, source, off_regions)
        excess = np.where(data.mask_safe.data, data.excess.data, 0).ravel().clip(0)
        if not excess.any():
            return None
        energy = data.counts.geom.axes["energy"].center
        weights = excess**2 / np.maximum(data.counts.data.ravel(), 1)
        pivot = float(f"{np.exp(np.average(np.log(energy.value), weights=weights)):.2g}") * u.TeV
        fits = [_fit(data, pivot, is_curved) for is_curved in (False, True)]
        if fits[0] is None:
            return None
        is_curved = fits[1] is not None and fits[0][0] - fits[1][0] > _CURVED_TS
        _, model = fits[is_curved] or fits[0]
        data.models = [SkyModel(model, name="source")]
        values = {"amplitude": model.amplitude, "index": model.alpha, "curvature": model.beta}
        return {
            "model": "log-parabola" if is_curved else "power law",
            "reference_tev": pivot.value,
            "flux_unit": FLUX_UNIT,
            **{name: float(p.value) for name, p in values.items()},
            **{f"{name}_error": float(p.error) for name, p in values.items()},
            # A power law passes under a curved spectrum here, even one whose curve is unproven.
            "curved_amplitude": fits[1] and float(fits[1][1].amplitude.value),
            "curved_amplitude_error": fits[1] and float(fits[1][1].amplitude.error),
            "points": _points(data, model),
        }


def stacked_dataset(
    folder: Path, obs_ids: Sequence[int], source: Position, off_regions: int
) -> SpectrumDatasetOnOff:
    datasets = Datasets()
    where = SkyCoord(*source, unit=u.deg)
    for run in DataStore.from_dir(folder).get_observations(obs_ids, required_irf="point-like"):
        reco = MapAxis.from_edges(run.rad_max.axes["energy"].edges, name="energy", interp="log")
        geometry = RegionGeom.create(PointSkyRegion(where), axes=[reco])
        empty = SpectrumDataset.create(geometry, energy_axis_true=run.aeff.axes["energy_true"])
        maker = SpectrumDatasetMaker(["counts", "exposure", "edisp"], containment_correction=False)
        offset = run.get_pointing_icrs(run.tmid).separation(where).deg
        regions = regions_that_fit(offset, float(run.rad_max.data.max()), off_regions)
        finder = WobbleRegionsFinder(regions)
        data = ReflectedRegionsBackgroundMaker(region_finder=finder).run(maker.run(empty, run), run)
        area = run.aeff.evaluate(offset=offset * u.deg, energy_true=reco.center).value
        data.mask_safe.data &= (area > _SAFE_AREA_SHARE * np.median(area[area > area.max() / 3]))[
            :, None, None
        ]
        datasets.append(data)
    return datasets.stack_reduce()


def _fit(
    data: SpectrumDatasetOnOff, pivot: u.Quantity, is_curved: bool
) -> tuple[float, LogParabolaSpectralModel] | None:
    model = LogParabolaSpectralModel(
        amplitude=f"1e-10 {FLUX_UNIT}", reference=pivot, alpha=2.3, beta=0
    )
    model.beta.frozen = not is_curved
    data.models = [SkyModel(model, name="source")]
    is_safe = data.mask_safe.data
    start = data.excess.data[is_safe].sum() / data.npred_signal().data[is_safe].sum()
    model.amplitude.value *= max(start, 1e-3)
    result = Fit().run([data])
    return (float(result.total_stat), model) if result.success else None


def _points(data: SpectrumDatasetOnOff, model: LogParabolaSpectralModel) -> list[dict[str, Any]]:
    """The fitted flux in each bin, times the bin's excess over the one that the fit expects."""
    axis, expected = data.counts.geom.axes["energy"], data.npred_signal().data.ravel()
    counts = [values.data.ravel() for values in (data.counts, data.counts_off, data.alpha)]
    points = []
    for place in np.flatnonzero(data.mask_safe.data.ravel() & (expected > 0.5)):
        found = WStatCountsStatistic(*(values[place] for values in counts))
        per_event = model(axis.center[place]).to_value(FLUX_UNIT) / expected[place]
        is_limit = found.sqrt_ts < _POINT_SIGMA
        points.append(
            {
                "energy_tev": axis.center[place].to_value(u.TeV),
                "dnde": float(
                    per_event * (found.compute_upper_limit(2) if is_limit else found.n_sig)
                ),
                "dnde_error": None if is_limit else float(per_event * found.error),
            }
        )
    return points


@contextmanager
def _quiet_gammapy() -> Iterator[None]:
    logger = logging.getLogger("gammapy")
    level = logger.level
    with offline(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(level)
