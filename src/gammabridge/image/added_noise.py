"""Extra night-sky noise for simulated images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit

from gammabridge.core.events import EventBatch
from gammabridge.image.noise import Noise

DIM_PE = 8.0  # above this, the extractor finds the true pulse and has no bias

_POOL = 1 << 20


@dataclass(frozen=True)
class AddedNoise:
    """Poisson(`rate_pe`) in every pixel, plus a shift that depends on the pixel's charge."""

    rate_pe: float
    dim_shift_pe: float = 0.0
    bright_shift_pe: float = 0.0

    @classmethod
    def matching(cls, source: Noise, target: Noise) -> Self:
        """What turns `source`'s noise into `target`'s, as lstchain's tuning does."""
        rate = max(target.std_pe**2 - source.std_pe**2, 0.0)
        return cls(rate, target.mean_pe - source.mean_pe - rate, -rate)

    def apply(self, events: EventBatch, draw: int = 0) -> EventBatch:
        """An event gets the same noise for the same `draw`, whatever its batch mates."""
        charge, _ = events.images()
        keys = events.obs_id.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)
        keys += events.event_id.astype(np.uint64) + np.uint64(draw << 40)
        for _ in range(2):
            keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
        starts = (keys >> np.uint64(32)).astype(np.int64) % (_POOL - charge.shape[1])
        shifts = np.float32(self.dim_shift_pe), np.float32(self.bright_shift_pe)
        return replace(events, charge_pe=_add(charge, self._pool, starts, *shifts))

    @cached_property
    def _pool(self) -> np.ndarray:
        # Each event takes its own stretch of one long draw: fresh draws cost more than a step.
        return np.random.default_rng(0).poisson(self.rate_pe, _POOL).astype(np.float32)


@njit(cache=True, nogil=True)
def _add(
    charge: np.ndarray,
    pool: np.ndarray,
    starts: np.ndarray,
    dim_shift: np.float32,
    bright_shift: np.float32,
) -> np.ndarray:
    noisy = np.empty_like(charge)
    for event in range(len(charge)):
        extra = pool[starts[event] :]
        for pixel in range(charge.shape[1]):
            value = charge[event, pixel]
            added = extra[pixel] + (dim_shift if value < DIM_PE else bright_shift)
            noisy[event, pixel] = value + added if value else value
    return noisy
