"""The shape of an image's arrival times, which tells one telescope how far away a shower is."""

import math

import numpy as np
from numba import njit

# Of the time: its slope along the image in ns/deg, and its bends along and across in ns/deg².
N_TERMS = 3

_ROUNDS = 6
_FLOOR_NS2, _ONE_PE_NS2 = 0.05, 5.0  # a pixel's variance, and the part that falls with its charge
_IN_TIME_NS = 2.5
_LARGEST = np.array([1e3, 30.0, 30.0, 300.0])  # a weak prior, for images of few pixels


@njit(cache=True, nogil=True, error_model="numpy")
def arrival_shapes(
    ends: np.ndarray, pixels: np.ndarray, axis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's terms, their errors, and the cleaned pixels' mean distance from that surface.

    The rows of `pixels` are x, y, charge, time and whether the pixel survived cleaning. Others join
    once the surface shows that they are in time, which lengthens the lever.
    """
    n_images = len(axis)
    terms, errors = np.empty((n_images, N_TERMS)), np.empty((n_images, N_TERMS))
    scatter, sums, basis = np.empty(n_images), np.empty((4, 9)), np.ones(4)
    for image in range(n_images):
        own = pixels[ends[image] : ends[image + 1]]
        light = x = y = start = 0.0
        for i in range(len(own)):
            weight = own[i, 2] * own[i, 4]
            light, start = light + weight, start + weight * own[i, 3]
            x, y = x + weight * own[i, 0], y + weight * own[i, 1]
        x, y, start = x / light, y / light, start / light
        found, cleaned, distance = np.zeros(4), 0.0, 0.0
        for attempt in range(_ROUNDS):
            sums[:], cleaned, distance = 0, 0.0, 0.0
            for k in range(4):
                is_held = k > 1 and attempt < 3  # a line first, since bends extrapolate badly
                sums[k, k], sums[k, 5 + k] = 1e9 if is_held else _LARGEST[k] ** -2, 1
            for i in range(len(own)):
                dx, dy, time = own[i, 0] - x, own[i, 1] - y, own[i, 3] - start
                basis[1] = dx * axis[image, 0] + dy * axis[image, 1]
                basis[2], basis[3] = basis[1] ** 2, dx**2 + dy**2 - basis[1] ** 2
                miss = time - found[0]
                for k in range(1, 4):
                    miss -= found[k] * basis[k]
                cleaned, distance = cleaned + own[i, 4], distance + own[i, 4] * min(abs(miss), 2)
                if own[i, 4] or (attempt > 1 and abs(miss) < _IN_TIME_NS):
                    weight = 1 / (
                        _FLOOR_NS2 + _ONE_PE_NS2 / own[i, 2] + (attempt > 0) * miss**2 / 4
                    )
                    for k in range(4):
                        sums[k, 4] += weight * basis[k] * time
                        for m in range(4):
                            sums[k, m] += weight * basis[k] * basis[m]
            _eliminate(sums)
            for k in range(4):
                found[k] = sums[k, 4]
        for k in range(N_TERMS):
            terms[image, k], errors[image, k] = found[k + 1], math.sqrt(sums[k + 1, 6 + k])
        scatter[image] = distance / cleaned
    return terms, errors, scatter


@njit(cache=True, nogil=True, error_model="numpy")
def _eliminate(rows: np.ndarray) -> None:
    """Gauss and Jordan, in place: numba takes seconds to compile an inverse."""
    for pivot in range(len(rows)):
        for row in range(len(rows)):
            factor = (
                1 - 1 / rows[row, row] if row == pivot else rows[row, pivot] / rows[pivot, pivot]
            )
            for column in range(rows.shape[1]):
                rows[row, column] -= factor * rows[pivot, column]
