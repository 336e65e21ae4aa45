"""Fixed time offsets between pixels, which a bad time calibration leaves behind."""

import numpy as np
from numba import njit

from gammabridge.core.events import EventBatch
from gammabridge.image.noise import noise_of_each
from gammabridge.instrument.lattice import lattice_of

_LIT_WIDTHS, _MAX_LAG_NS = 5.0, 8.0
_MIN_PAIRS = 20_000


def lag_sums(events: EventBatch) -> np.ndarray:
    """(3, pixel, 3): the count, sum and squares of the lag of each pair of lit neighbours."""
    lit_pe = noise_of_each(events) @ np.array([1, _LIT_WIDTHS], np.float32)
    return _lag_sums(*events.images(), lit_pe, lattice_of(events.camera).neighbours)


def time_scatter_ns(sums: np.ndarray) -> float | None:
    """The spread of the pixels' offsets. Showers come from all sides, so their lags average out."""
    count, total, squares = sums
    pairs = (count * (count - 1)).sum()  # of different events, in which only an offset repeats
    if pairs < _MIN_PAIRS:
        return None
    return float(np.sqrt(max((total**2 - squares).sum() / pairs, 0) / 2))


@njit(cache=True, nogil=True)
def _lag_sums(
    charge: np.ndarray, time: np.ndarray, lit_pe: np.ndarray, neighbours: np.ndarray
) -> np.ndarray:
    n_pixels = charge.shape[1]
    sums = np.zeros((3, n_pixels, 3))
    for event in range(len(charge)):
        q, t = charge[event], time[event]
        for pixel in range(n_pixels):
            for side in range(3 if q[pixel] > lit_pe[event] else 0):
                other = neighbours[pixel, side]
                if other < n_pixels and q[other] > lit_pe[event]:
                    lag = min(max(t[other] - t[pixel], -_MAX_LAG_NS), _MAX_LAG_NS)
                    for power in range(3):
                        sums[power, pixel, side] += lag**power
    return sums
