"""The air above La Palma, tabulated along a line of sight."""

from typing import NamedTuple

import numpy as np

from gammabridge.instrument.frames import to_camera_axes
from gammabridge.instrument.lst import SITE_HEIGHT_M

DEPTH_STEP = 1.0  # g/cm²
DISTANCE_STEP_M = 100.0

_SITE_DEPTH = 800.0  # g/cm²
_SEA_LEVEL_K, _LAPSE_K_PER_M, _STRATOSPHERE_K = 297.0, 6.2e-3, 210.0
_SCALE_HEIGHT_M_PER_K = 29.27
_REFRACTIVITY_PER_DENSITY = 0.231  # cm³/g
# Averaged over the detected spectrum: Rayleigh scattering, and aerosols in the lowest layers.
_EXTINCTION_DEPTH, _AEROSOL_OPTICAL_DEPTH, _AEROSOL_HEIGHT_M = 2000.0, 0.04, 1500.0
_FIELD_TESLA, _FIELD_INCLINATION_RAD, _FIELD_DECLINATION_RAD = 38.6e-6, 0.652, -0.084


class Atmosphere(NamedTuple):
    """Tables over slant depth, but for `depth`, which is over distance from the telescope."""

    ground_depth: float
    distance_m: np.ndarray
    refractivity: np.ndarray  # n − 1
    transmission: np.ndarray  # from there to the telescope
    depth: np.ndarray
    bend_x: float  # a positive particle's deflection, in rad · GeV / m
    bend_y: float


def line_of_sight(alt_rad: float, az_rad: float, transmission: float = 1.0) -> Atmosphere:
    """`transmission` is that of a grey layer just above the telescope, such as dust."""
    airmass = 1 / np.sin(alt_rad)
    distance = np.arange(0, 70_000 * airmass, DISTANCE_STEP_M)
    height = distance / airmass
    kelvin = np.maximum(_SEA_LEVEL_K - _LAPSE_K_PER_M * (SITE_HEIGHT_M + height), _STRATOSPHERE_K)
    scale_height = _SCALE_HEIGHT_M_PER_K * kelvin
    attenuation = np.cumsum(DISTANCE_STEP_M / airmass / scale_height)
    depth = _SITE_DEPTH * airmass * np.exp(attenuation[0] - attenuation)
    density = depth / airmass / (100 * scale_height)
    aerosol = _AEROSOL_OPTICAL_DEPTH * airmass * -np.expm1(-height / _AEROSOL_HEIGHT_M)
    transmitted = transmission * np.exp((depth - depth[0]) / _EXTINCTION_DEPTH - aerosol)

    grid = np.arange(0, depth[0] + 2 * DEPTH_STEP, DEPTH_STEP)

    def over_depth(values: np.ndarray) -> np.ndarray:
        return np.interp(grid, depth[::-1], values[::-1])

    level = np.cos(_FIELD_INCLINATION_RAD)
    field = _FIELD_TESLA * np.array(
        [
            level * np.cos(_FIELD_DECLINATION_RAD),
            -level * np.sin(_FIELD_DECLINATION_RAD),
            -np.sin(_FIELD_INCLINATION_RAD),
        ]
    )
    field_x, field_y, _ = to_camera_axes(field, alt_rad, az_rad)
    return Atmosphere(
        float(depth[0]),
        over_depth(distance),
        over_depth(_REFRACTIVITY_PER_DENSITY * density),
        over_depth(transmitted),
        depth,
        float(0.3 * field_y),
        float(-0.3 * field_x),
    )
