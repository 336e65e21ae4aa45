"""Volume-reduced images, whose pixels away from the shower were set to zero.

A network learned from whole images, so the missing noise is put back.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numba import njit

from gammabridge.core.draws import POOL, pool_starts
from gammabridge.core.events import ROUNDED_TO_ZERO_PE, EventBatch, Pedestal
from gammabridge.instrument.lattice import lattice_of

_OUT_OF_TIME_NS = 7.0
_MIN_RIM_PIXELS, _MIN_RIM_SHARE = 50, 0.1
_SKEW_SHAPE = 4  # of the gamma distribution that a peak-following extractor's noise is close to
_WINDOW_NS = -14.0, 24.0  # of the readout, from the shower's peak
_SOME_DROPPED = 0.2  # of the pixels. Dead ones count too, but they are never filled
_SURROUNDED = 5  # an empty pixel with this many kept neighbours is dead, not dropped


def pedestal_of_rims(events: EventBatch) -> Pedestal | None:
    """From kept pixels at the rim that are out of time with the shower. None if there are few."""
    charge, time = events.images()
    neighbours = lattice_of(events.camera).neighbours
    is_kept = np.abs(charge) > ROUNDED_TO_ZERO_PE
    is_dropped = np.pad(~is_kept, ((0, 0), (0, 1)))
    is_rim = is_kept & (is_dropped[:, neighbours].sum(axis=-1) >= 2)
    peak_ns = np.take_along_axis(time, charge.argmax(axis=1)[:, None], axis=1)
    is_faint = is_kept.sum(axis=1, keepdims=True) <= np.median(is_kept.sum(axis=1))
    noise = charge[is_rim & is_faint & (np.abs(time - peak_ns) > _OUT_OF_TIME_NS)]
    if len(noise) < max(_MIN_RIM_PIXELS, _MIN_RIM_SHARE * (is_rim & is_faint).sum()):
        return None
    low, middle = np.quantile(noise, [0.16, 0.5])
    noise = noise[noise < middle + 5 * (middle - low)]
    return Pedestal(*(np.full(charge.shape[1], v, np.float32) for v in (noise.mean(), noise.std())))


def refilled(events: EventBatch) -> EventBatch:
    """An event always gets the same noise. One whose run's noise is unknown stays as it is."""
    charge, time = events.images()
    skies = events.known_skies()
    # Looking at every eighth pixel spares whole images most of the cost.
    rows = np.flatnonzero(
        (np.abs(charge[:, ::8]) <= ROUNDED_TO_ZERO_PE).mean(axis=1) > _SOME_DROPPED
    )
    if not len(rows):
        return events
    charge, time, starts = charge.copy(), time.copy(), pool_starts(events, 0)
    neighbours = lattice_of(events.camera).neighbours
    for place in np.unique(skies.index[rows]):
        if (pedestal := skies.known[place].in_images) is not None:
            own = rows[skies.index[rows] == place]
            _fill(charge, time, own, pedestal.mean_pe, pedestal.std_pe, neighbours, _pool(), starts)
    return replace(events, charge_pe=charge, peak_time_ns=time)


@cache
def _pool() -> np.ndarray:
    rng = np.random.default_rng(0)
    charge = (rng.standard_gamma(_SKEW_SHAPE, POOL) - _SKEW_SHAPE) / np.sqrt(_SKEW_SHAPE)
    return np.array([charge, rng.uniform(*_WINDOW_NS, POOL)], np.float32)


@njit(cache=True, nogil=True)
def _fill(
    charge: np.ndarray,
    time: np.ndarray,
    rows: np.ndarray,
    mean_pe: np.ndarray,
    std_pe: np.ndarray,
    neighbours: np.ndarray,
    pool: np.ndarray,
    starts: np.ndarray,
) -> None:
    is_kept = np.zeros(charge.shape[1] + 1, np.bool_)
    for event in rows:
        q, t, start = charge[event], time[event], starts[event]
        is_kept[:-1] = np.abs(q) > ROUNDED_TO_ZERO_PE
        peak_ns = t[q.argmax()]
        for pixel in range(len(q) if is_kept.any() else 0):
            if is_kept[pixel] or std_pe[pixel] == 0:
                continue
            around = 0
            for side in range(6):
                around += is_kept[neighbours[pixel, side]]
            if around < _SURROUNDED:
                q[pixel] = mean_pe[pixel] + std_pe[pixel] * pool[0, start + pixel]
                t[pixel] = peak_ns + pool[1, start + pixel]
