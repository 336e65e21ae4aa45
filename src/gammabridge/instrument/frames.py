"""Sky and camera frames, batched. They equal ctapipe's TelescopeFrame.

Vectors are (north, west, up). In the field of view, x points to higher altitude and y to
higher azimuth, as in ctapipe's camera frame.
"""

import numpy as np
from numpy.typing import ArrayLike

from gammabridge.core.events import Truth


def direction(alt_rad: ArrayLike, az_rad: ArrayLike) -> np.ndarray:
    alt, az = np.broadcast_arrays(np.asarray(alt_rad, float), np.asarray(az_rad, float))
    return np.stack([np.cos(alt) * np.cos(az), -np.cos(alt) * np.sin(az), np.sin(alt)], axis=-1)


def pointing_axes(alt_rad: ArrayLike, az_rad: ArrayLike) -> np.ndarray:
    """(..., 3, 3), whose rows are the camera's x, its y and the optical axis."""
    alt, az = np.asarray(alt_rad, float), np.asarray(az_rad, float)
    rows = direction(alt + np.pi / 2, az), direction(alt * 0, az + np.pi / 2), direction(alt, az)
    return np.stack(rows, axis=-2)


def to_camera_axes(vector: np.ndarray, alt_rad: ArrayLike, az_rad: ArrayLike) -> np.ndarray:
    return np.einsum("...ij,...j->...i", pointing_axes(alt_rad, az_rad), vector)


def from_camera_axes(vector: np.ndarray, alt_rad: ArrayLike, az_rad: ArrayLike) -> np.ndarray:
    return np.einsum("...ij,...i->...j", pointing_axes(alt_rad, az_rad), vector)


def alt_az(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    north, west, up = np.moveaxis(vector, -1, 0)
    return np.arctan2(up, np.hypot(north, west)), np.arctan2(-west, north) % (2 * np.pi)


def sky_to_field(
    alt_rad: ArrayLike, az_rad: ArrayLike, pointing_alt_rad: ArrayLike, pointing_az_rad: ArrayLike
) -> np.ndarray:
    """(..., 2): where a sky direction falls in the field of view, in degrees."""
    seen = to_camera_axes(direction(alt_rad, az_rad), pointing_alt_rad, pointing_az_rad)
    x, y, z = np.moveaxis(seen, -1, 0)
    return np.degrees(np.stack([np.arctan2(x, np.hypot(y, z)), np.arctan2(y, z)], axis=-1))


def field_to_sky(
    field_deg: np.ndarray, pointing_alt_rad: ArrayLike, pointing_az_rad: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    lat, lon = np.moveaxis(np.radians(np.asarray(field_deg, float)), -1, 0)
    seen = np.stack([np.sin(lat), np.cos(lat) * np.sin(lon), np.cos(lat) * np.cos(lon)], axis=-1)
    return alt_az(from_camera_axes(seen, pointing_alt_rad, pointing_az_rad))


def core_m(truth: Truth) -> np.ndarray:
    return np.stack([truth.core_north_m, truth.core_west_m, truth.core_up_m], axis=-1)


def impact_m(truth: Truth) -> np.ndarray:
    """The telescope's distance from the shower's axis."""
    return np.linalg.norm(np.cross(core_m(truth), direction(truth.alt_rad, truth.az_rad)), axis=-1)


def separation_deg(alt1: ArrayLike, az1: ArrayLike, alt2: ArrayLike, az2: ArrayLike) -> np.ndarray:
    chord = np.linalg.norm(direction(alt1, az1) - direction(alt2, az2), axis=-1)
    return np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))
