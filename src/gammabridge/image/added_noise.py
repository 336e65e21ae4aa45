"""Extra night-sky noise for simulated images."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numba import njit

from gammabridge.core.draws import POOL, pool_starts
from gammabridge.core.events import EventBatch, Pedestal, Skies, Sky
from gammabridge.image.noise import FADE_WIDTHS, MEAN_FADE, Noise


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
        start, end = (source.mean_pe + widths * source.std_pe for widths in FADE_WIDTHS)
        return cls(rate, -rate, (target.mean_pe - source.mean_pe) / MEAN_FADE, (start, end))

    def apply(self, events: EventBatch, draw: int = 0) -> EventBatch:
        """An event gets the same noise for the same `draw`, whatever its batch mates."""
        charge, _ = events.images()
        starts = pool_starts(events, draw)
        is_noisy = starts % 1000 < 1000 * self.share
        settings = np.array([self.shift_pe, self.bias_pe, *self.fade_pe], np.float32)
        events = replace(events, charge_pe=_add(charge, self._pool, starts, is_noisy, settings))
        if events.skies is None:
            return events
        own = events.skies.in_use()
        noisier = tuple(_noisier(sky, self) for sky in own.known)
        skies = Skies(own.index + is_noisy * np.int32(len(noisier)), own.known + noisier)
        return replace(events, skies=skies)

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    @cached_property
    def _pool(self) -> np.ndarray:
        return np.random.default_rng(0).poisson(self.rate_pe, POOL).astype(np.float32)


@lru_cache(maxsize=256)
def _noisier(sky: Sky, added: AddedNoise) -> Sky:
    if (pedestal := sky.in_images) is None:
        return sky
    is_alive = pedestal.std_pe > 0
    mean = pedestal.mean_pe + added.rate_pe + added.shift_pe + MEAN_FADE * added.bias_pe
    return Sky(Pedestal(mean * is_alive, np.sqrt(pedestal.std_pe**2 + added.rate_pe) * is_alive))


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
