"""A shower's axis from where its images' axes cross, as ctapipe's HillasReconstructor finds it."""

from typing import NamedTuple

import numpy as np

from gammabridge.image import hillas
from gammabridge.instrument import frames

_STEP_DEG = 0.23  # to a second point on an image's axis
_MIN_WIDTH_DEG = 1e-3


class Crossing(NamedTuple):
    """NaN for an event with fewer than two images. Vectors are (north, west, up)."""

    direction: np.ndarray
    core_m: np.ndarray  # a point on the shower's axis
    height_m: np.ndarray  # at which the lines of sight to the centroids meet
    opening_deg: np.ndarray  # the widest angle between two axes; zero for one image


def cross_axes(
    parameters: np.ndarray, alt_rad: np.ndarray, az_rad: np.ndarray, positions_m: np.ndarray
) -> Crossing:
    """The first three are (event, telescope, ...), with NaN for images that do not count."""
    counts = np.isfinite(parameters).all(axis=-1)
    parameters, alt_rad, az_rad = map(np.nan_to_num, (parameters, alt_rad, az_rad))
    centroid_deg, psi = parameters[..., [hillas.X, hillas.Y]], parameters[..., hillas.PSI]
    step_deg = _STEP_DEG * np.stack([np.cos(psi), np.sin(psi)], axis=-1)
    centroid, ahead = (
        frames.direction(*frames.field_to_sky(point, alt_rad, az_rad)) * counts[..., None]
        for point in (centroid_deg, centroid_deg + step_deg)
    )
    normals = _unit(np.cross(centroid, ahead))
    width = np.maximum(parameters[..., hillas.WIDTH], _MIN_WIDTH_DEG)
    weights = parameters[..., hillas.INTENSITY] * parameters[..., hillas.LENGTH] / width
    pairs = np.cross(normals[:, :, None], normals[:, None])
    upwards = np.sign(pairs[..., 2]) * weights[:, :, None] * weights[:, None]
    direction = _unit(np.einsum("nij,nijk->nk", upwards, pairs))
    sine = np.linalg.norm(pairs, axis=-1).max(axis=(1, 2))

    # Across the array's pointing, each axis is a line from its telescope to the core.
    pointing = _unit((frames.direction(alt_rad, az_rad) * counts[..., None]).sum(axis=1))
    lines = _unit(np.cross(normals, pointing[:, None]))
    depth = np.einsum("nk,tk->nt", pointing, positions_m)[..., None] * pointing[:, None]
    core_m = _nearest_point(lines, positions_m - depth, counts)
    height_m = _nearest_point(centroid, np.broadcast_to(positions_m, centroid.shape), counts)[:, 2]
    is_lost = ~(sine > 1e-9)
    direction[is_lost] = core_m[is_lost] = height_m[is_lost] = np.nan
    return Crossing(direction, core_m, height_m, np.degrees(np.arcsin(np.minimum(sine, 1))))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def _nearest_point(lines: np.ndarray, points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """To all the lines, by least squares."""
    across = (np.eye(3) - lines[..., None] * lines[..., None, :]) * counts[..., None, None]
    pull = np.einsum("ntij,ntj->ni", across, points)
    return np.linalg.solve(across.sum(axis=1) + 1e-12 * np.eye(3), pull[..., None])[..., 0]
