"""Extra night-sky noise for simulated images."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit

from gammabridge.core.events import EventBatch
from gammabridge.image.noise import Noise

# The extractor's bias fades as a pixel's own pulse rises out of the noise. Fading it between these
# many widths reproduces a simulated brighter sky; a step at 8 p.e. biases energies by 3%.
_FADE_WIDTHS = 0.6, 3.3
_MEAN_FADE = 0.94  # of pixels that hold only noise
_POOL = 1 << 20


@dataclass(frozen=True)
class AddedNoise:
    """Poisson(`rate_pe`) plus `shift_pe` in every pixel, and a bias that fades with its charge."""

    rate_pe: float
    shift_pe: float = 0.0
    bias_pe: float = 0.0
    fade_pe: tuple[float, float] = (0.0, 1.0)
    share: float = 1.0  # of the events; the others stay as they are

    @classmethod
    def matching(cls, source: Noise, target: Noise) -> Self:
        """What turns `source`'s noise into `target`'s."""
        rate = max(target.std_pe**2 - source.std_pe**2, 0.0)
        start, end = (source.mean_pe + widths * source.std_pe for widths in _FADE_WIDTHS)
        return cls(rate, -rate, (target.mean_pe - source.mean_pe) / _MEAN_FADE, (start, end))

    def apply(self, events: EventBatch, draw: int = 0) -> EventBatch:
        """An event gets the same noise for the same `draw`, whatever its batch mates."""
        charge, _ = events.images()
        keys = events.obs_id.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93)
        keys += events.event_id.astype(np.uint64) + np.uint64(draw << 40)
        for _ in range(2):
            keys = (keys ^ keys >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
        starts = (keys >> np.uint64(32)).astype(np.int64) % (_POOL - charge.shape[1])
        is_noisy = starts % 1000 < 1000 * self.share
        settings = np.array([self.shift_pe, self.bias_pe, *self.fade_pe], np.float32)
        return replace(events, charge_pe=_add(charge, self._pool, starts, is_noisy, settings))

    @cached_property
    def _pool(self) -> np.ndarray:
        # Each event takes its own stretch of one long draw: fresh draws cost more than a step.
        return np.random.default_rng(0).poisson(self.rate_pe, _POOL).astype(np.float32)


@njit(cache=True, nogil=True, error_model="numpy")
def _add(
    charge: np.ndarray,
    pool: np.ndarray,
    starts: np.ndarray,
    is_noisy: np.ndarray,
    settings: np.ndarray,
) -> np.ndarray:
    shift, bias, fade_start, fade_end = settings
    steepness = np.float32(1) / (fade_end - fade_start)
    noisy = charge.copy()
    for event in np.flatnonzero(is_noisy):
        extra, image = pool[starts[event] :], noisy[event]
        for pixel in range(len(image)):
            value = image[pixel]
            fade = min(max((fade_end - value) * steepness, np.float32(0)), np.float32(1))
            image[pixel] = value + extra[pixel] + shift + bias * fade if value else value
    return noisy
