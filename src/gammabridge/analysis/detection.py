"""Counting a source against evenly spaced OFF regions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from gammapy.makers import WobbleRegionsFinder
from gammapy.stats import WStatCountsStatistic
from numpy.typing import ArrayLike
from regions import PointSkyRegion

from gammabridge.core.runs import Run
from gammabridge.instrument.sky import distance_deg

RADIUS_DEG, OFF_REGIONS = 0.2, 3
DETECTION_SIGMA = 5.0

_THETA_REACH_DEG, _THETA_BINS = 0.4, 32

Position = tuple[float, float]  # right ascension and declination, in degrees


@dataclass(frozen=True)
class Counts:
    n_on: int
    n_off: int
    alpha: float

    @property
    def excess(self) -> float:
        return self.n_on - self.alpha * self.n_off

    @property
    def excess_error(self) -> float:
        return math.sqrt(self.n_on + self.alpha**2 * self.n_off)

    @property
    def significance(self) -> float:
        return float(li_ma(self.n_on, self.n_off, self.alpha))


class Distances(NamedTuple):
    """Each event's distance from the source and from the nearest OFF position, and its run's α."""

    on_deg: np.ndarray
    off_deg: np.ndarray
    alpha: np.ndarray

    def counts(self, radius_deg: float) -> Counts:
        is_off = self.off_deg < radius_deg
        alphas = self.alpha[is_off] if is_off.any() else self.alpha
        alpha = float(alphas.mean()) if len(alphas) else 1.0
        return Counts(int((self.on_deg < radius_deg).sum()), int(is_off.sum()), alpha)


class ThetaSquared(NamedTuple):
    edges_deg2: np.ndarray
    on: np.ndarray
    off: np.ndarray  # scaled by α, as is its error
    off_error: np.ndarray
    containment_deg: float | None  # of 68% of the excess within the last edge


def li_ma(n_on: ArrayLike, n_off: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """Li and Ma's equation 17, negative for a deficit."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.nan_to_num(WStatCountsStatistic(n_on, n_off, alpha).sqrt_ts)


def offset_deg(run: Run, source: Position) -> float:
    return float(distance_deg(*run.pointing_deg, source))


def regions_that_fit(offset: float, radius_deg: float, wanted: int) -> int:
    """As many of the `wanted` OFF regions as overlap neither each other nor the ON region."""
    if offset * (1 + 1e-3) < radius_deg:
        return 0
    return min(int(math.pi / math.asin(min(radius_deg / offset, 1)) + 1e-3) - 1, wanted)


def distances(runs: Sequence[Run], source: Position, radius_deg: float, wanted: int) -> Distances:
    """Every run must have room for an OFF region of that radius."""
    parts = []
    for run in runs:
        regions = regions_that_fit(offset_deg(run, source), radius_deg, wanted)
        where = run.events.ra_deg, run.events.dec_deg
        offs = [
            distance_deg(*where, off) for off in _off_positions(run.pointing_deg, source, regions)
        ]
        alpha = np.full(len(run.events), 1 / regions)
        parts.append((distance_deg(*where, source), np.min(offs, axis=0), alpha))
    return Distances(*map(np.concatenate, zip(*parts, strict=True)))


@lru_cache(maxsize=4096)
def _off_positions(pointing: Position, source: Position, regions: int) -> list[Position]:
    on = PointSkyRegion(SkyCoord(*source, unit=u.deg))
    found, _ = WobbleRegionsFinder(regions).run(on, SkyCoord(*pointing, unit=u.deg))
    return [(region.center.icrs.ra.deg, region.center.icrs.dec.deg) for region in found]


def theta_squared(runs: Sequence[Run], source: Position, wanted: int) -> ThetaSquared:
    reach = min(_THETA_REACH_DEG, *(offset_deg(run, source) for run in runs))
    found = distances(runs, source, reach, wanted)
    edges = np.linspace(0, reach**2, _THETA_BINS + 1)
    on, _ = np.histogram(found.on_deg**2, edges)
    off, variance = (
        np.histogram(found.off_deg**2, edges, weights=found.alpha**k)[0] for k in (1, 2)
    )
    containment = None
    if found.counts(reach).significance >= DETECTION_SIGMA:
        radii = np.linspace(0, reach, 201)
        excess = (
            np.histogram(found.on_deg, radii)[0]
            - np.histogram(found.off_deg, radii, weights=found.alpha)[0]
        )
        containment = float(radii[1 + np.argmax(excess.cumsum() >= 0.68 * excess.sum())])
    return ThetaSquared(edges, on, off, np.sqrt(variance), containment)
