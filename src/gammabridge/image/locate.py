"""Finding the light in any image, however faint, without a hard threshold.

Every cut is a ramp, so a small change in the charges moves the result only a little.
"""

import numpy as np
from numba import njit

from gammabridge.image.hillas import moments
from gammabridge.instrument.lattice import Lattice

LIT_WIDTHS, FULLY_LIT_WIDTHS = 1.5, 3.5
SURE_SUPPORT_WIDTHS = 9.0
COINCIDENCE_NS = 3.0
CORE_RADIUS_DEG, CORE_DURATION_NS = 0.5, 8.0


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def soft_clean(
    charge: np.ndarray,
    time: np.ndarray,
    level: float,
    width: float,
    lattice: Lattice,
    excess: np.ndarray,
    weight: np.ndarray,
    pixels: np.ndarray,
) -> int:
    """Fill `excess` over the noise level and `weight`, its part that neighbours confirm in time.

    Pixels with weight are listed in `pixels`; their number is returned. `excess` and `weight`
    have a last entry for "no pixel", which stays zero.
    """
    f32 = np.float32
    n_pixels = len(charge)
    for pixel in range(n_pixels):
        excess[pixel] = charge[pixel] - f32(level) if charge[pixel] else f32(0)
        weight[pixel] = 0
    count = 0
    for pixel in range(n_pixels):
        pixels[count] = pixel
        count += excess[pixel] > f32(LIT_WIDTHS * width)

    best = f32(0)
    for index in range(count):
        pixel = pixels[index]
        support = f32(0)
        for side in range(6):
            other = lattice.neighbours[pixel, side]
            lag = (time[min(other, n_pixels - 1)] - time[pixel]) * f32(1 / COINCIDENCE_NS)
            support += max(excess[other], f32(0)) * max(f32(1) - lag * lag, f32(0))
        weight[pixel] = support
        best = max(best, min(support, f32(2) * excess[pixel]))

    # In a faint image the bar drops, so that its best pixels always pass.
    sure = min(SURE_SUPPORT_WIDTHS * width, float(best)) + 1e-6
    kept = 0
    for index in range(count):
        pixel = pixels[index]
        lit = min((excess[pixel] / width - LIT_WIDTHS) / (FULLY_LIT_WIDTHS - LIT_WIDTHS), 1.0)
        confirmed = min(max(2 * weight[pixel] / sure - 1, 0.0), 1.0)
        weight[pixel] = excess[pixel] * lit * confirmed
        pixels[kept] = pixel
        kept += weight[pixel] > 1e-6
    return kept


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def core_moments(
    weight: np.ndarray,
    time: np.ndarray,
    pixels: np.ndarray,
    lattice: Lattice,
    tapered: np.ndarray,
    out: np.ndarray,
) -> float:
    """`moments` of the main patch of light: stray pixels far from it would turn the axis."""
    total = cubes = x = y = t = 0.0
    for pixel in pixels:
        cube = float(weight[pixel]) ** 3
        total, cubes = total + weight[pixel], cubes + cube
        x, y = x + cube * lattice.x_deg[pixel], y + cube * lattice.y_deg[pixel]
        t += cube * time[pixel]
    x, y, t = x / cubes, y / cubes, t / cubes
    reach2 = CORE_RADIUS_DEG**2 * np.sqrt(total / 100 + 0.25)  # bright images are larger
    for pixel in pixels:
        far = ((lattice.x_deg[pixel] - x) ** 2 + (lattice.y_deg[pixel] - y) ** 2) / reach2
        late = (time[pixel] - t) ** 2 / CORE_DURATION_NS**2
        tapered[pixel] = weight[pixel] / ((1 + far**3) * (1 + min(late, 100.0) ** 2))
    return moments(tapered, time, pixels, lattice, out)
