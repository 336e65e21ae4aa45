"""LST-1: its site, optics and camera layout."""

from functools import cache

import numpy as np

from gammabridge.core.events import Camera

MIRROR_AREA_M2, MIRROR_TILES = 386.73, 198
NOMINAL_FOCAL_LENGTH_M = 28.0
EFFECTIVE_FOCAL_LENGTH_M = 29.30565
SITE_LATITUDE_DEG, SITE_LONGITUDE_DEG, SITE_HEIGHT_M = 28.761526, -17.891497, 2199.9
SITE_ITRS_M = (5326835.9, -1719648.2, 3051816.1)

PIXEL_SPACING_M = 0.05
PIXEL_ROTATION_DEG = 40.893
N_MODULES, PIXELS_PER_MODULE = 265, 7
SAMPLES = 38  # of the 40 in a readout window, 1 ns apart, that calibration keeps


@cache
def module_centres_m() -> np.ndarray:
    """The modules' centres as x + iy, nearest the axis first."""
    a, b = np.mgrid[-12:13, -12:13]
    lattice = (a + b * np.exp(1j * np.pi / 3)).ravel() * PIXEL_SPACING_M * np.sqrt(7)
    order = np.lexsort((np.angle(lattice).round(6), np.abs(lattice).round(6)))
    return lattice[order[:N_MODULES]]


@cache
def lst_camera() -> Camera:
    """The camera, with the seven pixels of each module next to each other."""
    ring = PIXEL_SPACING_M * np.exp(1j * np.radians(PIXEL_ROTATION_DEG + 60 * np.arange(6)))
    pixels = (module_centres_m()[:, None] + np.append(0, ring)).ravel()
    return Camera(
        "LSTCam", pixels.real.copy(), pixels.imag.copy(), EFFECTIVE_FOCAL_LENGTH_M, MIRROR_AREA_M2
    )


def pulse_shape(time_ns: np.ndarray) -> np.ndarray:
    """One photoelectron: a 2.7 ns peak and a slow shoulder."""
    return np.exp(-0.5 * (time_ns / 1.15) ** 2) + 0.14 * np.exp(-0.5 * ((time_ns - 3.7) / 2) ** 2)
