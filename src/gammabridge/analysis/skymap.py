"""The ring-background significance map, with the acceptance taken from the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from gammapy.maps import WcsGeom
from scipy.ndimage import gaussian_filter1d
from scipy.signal import fftconvolve

from gammabridge.analysis.detection import DETECTION_SIGMA, Position, li_ma
from gammabridge.core.runs import Run

PIXEL_DEG, HALF_WIDTH_DEG = 0.02, 2.5
RING_WIDTH_DEG = 0.4

_MIN_EXCLUSION_DEG = 0.4
_FIELD_SHARE = 0.95  # of the events lie within the field that is mapped
_PROFILE_STEP_DEG, _PROFILE_SMOOTHING = 0.04, 3
_MAX_ALPHA = 0.5
_MIN_BACKGROUND = 5.0  # in a disc, for its significance to be near a Gaussian's
_MAX_OTHER_SOURCES = 3


@dataclass(frozen=True)
class SkyMap:
    """Images are NaN outside the field."""

    geometry: WcsGeom
    significance: np.ndarray
    excess: np.ndarray
    away: np.ndarray  # the significances that no source touches
    peak: Position | None
    peak_significance: float | None


def sky_map(runs: Sequence[Run], source: Position, radius_deg: float) -> SkyMap:
    pixels = 2 * round(HALF_WIDTH_DEG / PIXEL_DEG) + 1
    centre = SkyCoord(*source, unit=u.deg)
    geometry = WcsGeom.create(npix=pixels, binsz=PIXEL_DEG, skydir=centre, proj="TAN")
    grid = np.indices((pixels, pixels), float).T  # (row, column, [x, y])

    def in_pixels(ra_deg: object, dec_deg: object) -> np.ndarray:
        return np.stack(geometry.wcs.wcs_world2pix(ra_deg, dec_deg, 0), axis=-1)

    def from_point(place: np.ndarray) -> np.ndarray:
        return np.linalg.norm(grid - place, axis=-1) * PIXEL_DEG

    # Runs at one pointing share an acceptance, and a season has only a few pointings.
    groups: dict[tuple[float, ...], list[np.ndarray]] = {}
    for run in runs:
        place = tuple(in_pixels(*run.pointing_deg).round())
        groups.setdefault(place, []).append(in_pixels(run.events.ra_deg, run.events.dec_deg))
    edges = np.arange(pixels + 1) - 0.5
    counts = [np.histogramdd(np.concatenate(g), [edges, edges])[0].T for g in groups.values()]
    offsets = [from_point(np.array(place)) for place in groups]
    exclusion_deg = max(_MIN_EXCLUSION_DEG, 2 * radius_deg)
    nearest_source = from_point(in_pixels(*source))
    for _ in range(_MAX_OTHER_SOURCES + 1):
        is_free = nearest_source > exclusion_deg
        total, acceptance = _in_field(counts, offsets, is_free)
        significance, excess, background = _rings(
            total, acceptance, is_free, radius_deg, exclusion_deg
        )
        elsewhere = np.where(nearest_source > radius_deg, np.nan_to_num(significance), 0)
        is_outside = nearest_source.flat[elsewhere.argmax()] > exclusion_deg - radius_deg / 2
        if elsewhere.max() < DETECTION_SIGMA or not is_outside:
            break
        nearest_source = np.minimum(
            nearest_source, from_point(grid.reshape(-1, 2)[elsewhere.argmax()])
        )
    is_away = (nearest_source > exclusion_deg + radius_deg) & np.isfinite(significance)
    away = significance[is_away & (background >= _MIN_BACKGROUND)]
    if not np.isfinite(significance).any():
        return SkyMap(geometry, significance, excess, away, None, None)
    top = np.nanargmax(significance)
    # A disc's significance is flat on top, so the peak is the centre of the excess under it.
    place = grid.reshape(-1, 2)[top]
    level = background.flat[top] / _convolved(acceptance, _ring(0, radius_deg)).flat[top]
    residual = total - level * acceptance
    for _ in range(20):
        weights = np.exp(-0.5 * (from_point(place) / (0.6 * radius_deg)) ** 2) * residual
        moved = np.tensordot(weights, grid, 2) / max(weights.sum(), 1e-9)
        if np.linalg.norm(moved - grid.reshape(-1, 2)[top]) * PIXEL_DEG > radius_deg:
            break
        place = moved
    ra, dec = map(float, geometry.wcs.wcs_pix2world(*place, 0))
    return SkyMap(geometry, significance, excess, away, (ra, dec), float(significance.flat[top]))


def _in_field(
    counts: list[np.ndarray], offsets: list[np.ndarray], is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The counts, and one radial profile around every pointing, fitted away from the sources."""
    rings = [(offset / _PROFILE_STEP_DEG).astype(int) for offset in offsets]
    size = max(ring.max() for ring in rings) + 1
    seen = np.array(
        [np.bincount(r[is_free], c[is_free], size) for r, c in zip(rings, counts, strict=True)]
    )
    areas = np.array([np.bincount(ring[is_free], minlength=size) for ring in rings])
    reach = np.searchsorted(seen.sum(axis=0).cumsum(), _FIELD_SHARE * seen.sum())
    seen[:, reach + 1 :] = areas[:, reach + 1 :] = 0
    levels = seen.sum(axis=1)
    for _ in range(3):
        top, bottom = (
            gaussian_filter1d(v, _PROFILE_SMOOTHING, mode="constant")
            for v in (seen.sum(axis=0), levels @ areas)
        )
        known = np.flatnonzero(bottom > 0)
        if not len(known):
            return np.zeros_like(counts[0]), np.zeros_like(counts[0])
        # Smoothing weights the outer rings more, so each value belongs a little further out.
        places = gaussian_filter1d(
            np.arange(size) * (levels @ areas), _PROFILE_SMOOTHING, mode="constant"
        )
        profile = np.interp(
            np.arange(size), places[known] / bottom[known], top[known] / bottom[known]
        )
        levels = seen.sum(axis=1) / np.maximum(areas @ profile, 1e-12)
    total = np.sum([c * (ring <= reach) for ring, c in zip(rings, counts, strict=True)], axis=0)
    expected = [
        level * profile[ring] * (ring <= reach) for ring, level in zip(rings, levels, strict=True)
    ]
    return total, np.sum(expected, axis=0)


def _rings(
    counts: np.ndarray,
    acceptance: np.ndarray,
    is_free: np.ndarray,
    radius_deg: float,
    inner_deg: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Significance, excess and background in the disc around each pixel."""
    disc, ring = _ring(0, radius_deg), _ring(inner_deg, inner_deg + RING_WIDTH_DEG)
    n_on, n_off = _convolved(counts, disc).round(), _convolved(counts * is_free, ring).round()
    alpha = _convolved(acceptance, disc) / np.maximum(_convolved(acceptance * is_free, ring), 1e-9)
    alpha = np.where((acceptance > 0) & (alpha < _MAX_ALPHA), alpha, np.nan)
    significance = np.where(
        np.isnan(alpha), np.nan, li_ma(n_on, n_off, np.nan_to_num(alpha, nan=1))
    )
    return significance, n_on - alpha * n_off, alpha * n_off


def _ring(inner_deg: float, outer_deg: float) -> np.ndarray:
    steps = np.arange(-int(outer_deg / PIXEL_DEG), int(outer_deg / PIXEL_DEG) + 1) * PIXEL_DEG
    distance = np.hypot(steps[:, None], steps)
    return ((distance >= inner_deg) & (distance <= outer_deg)).astype(float)


def _convolved(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.maximum(fftconvolve(image, kernel, "same"), 0)
