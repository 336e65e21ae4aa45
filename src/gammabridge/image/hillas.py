"""Hillas parameters of whole batches."""

import math

import numpy as np
from numba import njit

from gammabridge.core.events import PARAMETERS, EventBatch
from gammabridge.image.cleaning import BOUNDARY_PE, PICTURE_PE, clean, picture_thresholds
from gammabridge.instrument.lattice import Lattice, lattice_of

INTENSITY, X, Y, LENGTH, WIDTH, PSI, SKEWNESS, KURTOSIS, TIME_GRADIENT, LEAKAGE = range(10)
N_PARAMETERS = len(PARAMETERS)

_TIMING_SHARE, _TIMING_ROUNDS = 0.85, 5


def image_parameters(
    events: EventBatch, picture_pe: float = PICTURE_PE, boundary_pe: float = BOUNDARY_PE
) -> np.ndarray:
    """(event, PARAMETERS), NaN where cleaning leaves nothing. Imageless events bring theirs."""
    if events.charge_pe is None and events.parameters is not None:
        return events.parameters
    thresholds = picture_thresholds(events, picture_pe)
    return _parametrise(*events.images(), lattice_of(events.camera), *thresholds, boundary_pe)


def cleaned_intensity_pe(events: EventBatch) -> np.ndarray:
    return image_parameters(events)[:, INTENSITY].astype(np.float32)


@njit(cache=True, nogil=True)
def _parametrise(
    charge: np.ndarray,
    time: np.ndarray,
    lattice: Lattice,
    picture_pe: np.ndarray,
    sky: np.ndarray,
    boundary_pe: float,
) -> np.ndarray:
    parameters = np.full((len(charge), N_PARAMETERS), np.nan)
    mask = np.zeros(charge.shape[1] + 1, np.bool_)
    pixels = np.empty(charge.shape[1], np.int32)
    for event in range(len(charge)):
        picture = picture_pe[sky[event]]
        count = clean(
            charge[event], time[event], lattice.neighbours, picture, boundary_pe, mask, pixels
        )
        if count:
            out = parameters[event]
            moments(charge[event], time[event], pixels[:count], lattice, out)
            out[TIME_GRADIENT] = _trimmed_slope(time[event], pixels[:count], lattice, out[PSI])
    return parameters


@njit(cache=True, nogil=True, error_model="numpy")
def _trimmed_slope(time: np.ndarray, pixels: np.ndarray, lattice: Lattice, psi: float) -> float:
    """Least trimmed squares, as in ctapipe, but from one fixed start and not five random ones."""
    along = np.empty(len(pixels))
    for i, pixel in enumerate(pixels):
        along[i] = lattice.x_deg[pixel] * math.cos(psi) + lattice.y_deg[pixel] * math.sin(psi)
    misses, limit, slope = np.zeros(len(pixels)), 0.0, 0.0
    kept = max(int(_TIMING_SHARE * len(pixels)), 2)
    for _ in range(_TIMING_ROUNDS):
        n = sum_x = sum_t = sum_xx = sum_xt = 0.0
        for i, pixel in enumerate(pixels):
            if misses[i] <= limit:
                x, t = along[i], float(time[pixel])
                n, sum_x, sum_t = n + 1, sum_x + x, sum_t + t
                sum_xx, sum_xt = sum_xx + x * x, sum_xt + x * t
        spread = n * sum_xx - sum_x**2
        previous, slope = slope, (n * sum_xt - sum_x * sum_t) / spread if spread > 1e-9 else slope
        if slope == previous or len(pixels) <= kept:
            break
        for i, pixel in enumerate(pixels):
            misses[i] = abs(time[pixel] - sum_t / n - slope * (along[i] - sum_x / n))
        limit = _kth_largest(misses, len(pixels) - kept + 1) + 1e-9
    return slope


@njit(cache=True, nogil=True)
def _kth_largest(values: np.ndarray, k: int) -> float:
    """By insertion: k is small, and numba takes seconds to compile a partition."""
    largest = np.full(k, -1.0)
    for value in values:
        place = k - 1
        if value > largest[place]:
            while place and value > largest[place - 1]:
                largest[place] = largest[place - 1]
                place -= 1
            largest[place] = value
    return largest[-1]


@njit(cache=True, nogil=True, error_model="numpy")
def moments(
    weight: np.ndarray, time: np.ndarray, pixels: np.ndarray, lattice: Lattice, out: np.ndarray
) -> float:
    """Fill `out` with the parameters of the listed pixels, and return their mean time.

    The time gradient is a charge-weighted least-squares slope along the main axis.
    """
    x, y = lattice.x_deg, lattice.y_deg
    size = mean_x = mean_y = mean_time = on_border = 0.0
    for pixel in pixels:
        w = float(weight[pixel])
        size += w
        mean_x += w * x[pixel]
        mean_y += w * y[pixel]
        mean_time += w * time[pixel]
        on_border += w * lattice.is_border[pixel]
    mean_x, mean_y, mean_time = mean_x / size, mean_y / size, mean_time / size

    xx = yy = xy = 0.0
    for pixel in pixels:
        w, dx, dy = weight[pixel] / size, x[pixel] - mean_x, y[pixel] - mean_y
        xx, yy, xy = xx + w * dx * dx, yy + w * dy * dy, xy + w * dx * dy
    half_sum, half_gap = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    length2 = half_sum + half_gap
    psi = 0.5 * math.atan2(2 * xy, xx - yy)

    cos, sin = math.cos(psi), math.sin(psi)
    third = fourth = time_moment = 0.0
    for pixel in pixels:
        w = weight[pixel] / size
        along = (x[pixel] - mean_x) * cos + (y[pixel] - mean_y) * sin
        third += w * along**3
        fourth += w * along**4
        time_moment += w * along * (time[pixel] - mean_time)

    out[INTENSITY], out[X], out[Y], out[PSI] = size, mean_x, mean_y, psi
    out[LENGTH], out[WIDTH] = math.sqrt(length2), math.sqrt(max(half_sum - half_gap, 0.0))
    out[SKEWNESS], out[KURTOSIS] = third / length2**1.5, fourth / length2**2
    out[TIME_GRADIENT], out[LEAKAGE] = time_moment / length2, on_border / size
    return mean_time
