"""How noisy images are: quickly for each event, and carefully for a data set.

A charge of exactly zero marks a pixel without a reading, as it does in the files.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.core.events import EventBatch, Pedestal, Sky
from gammabridge.instrument.lattice import lattice_of
from gammabridge.instrument.pedestals import as_in_images, has_reduced_volume

MIN_WIDTH_PE = 0.2
# The extractor's bias fades as a pixel's own pulse rises out of the noise. Fading it between these
# many widths reproduces a simulated brighter sky; a step at 8 p.e. biases energies by 3%.
FADE_WIDTHS = 0.6, 3.3
MEAN_FADE = 0.94  # of pixels that hold only noise

BINS, BINS_PER_PE, LOWEST_PE = 512, 8, -16
_OUTLIER_SIGMAS = 6.0
_SHOWER_SIGMAS, _SHOWER_RINGS, _COINCIDENCE_NS = 3.0, 4, 3.0


class Noise(NamedTuple):
    """The charge of pixels without shower light."""

    mean_pe: float
    std_pe: float


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def level_and_width(charge: np.ndarray) -> tuple[float, float]:
    """One image's median, and its distance to the 16% quantile, which showers barely move."""
    bins = np.empty(len(charge), np.uint16)
    alive = 0
    for pixel in range(len(charge)):
        position = (charge[pixel] - np.float32(LOWEST_PE)) * np.float32(BINS_PER_PE)
        inside = np.int32(min(max(position, np.float32(0)), np.float32(BINS - 1)))
        dead = charge[pixel] == 0
        bins[pixel] = BINS if dead else inside
        alive += not dead
    counts = np.zeros(BINS + 1, np.int32)
    for pixel in range(len(bins)):
        counts[bins[pixel]] += 1
    low = middle = 0.0
    below = 0
    for index in range(BINS):
        if below < 0.16 * alive <= below + counts[index]:
            low = index + (0.16 * alive - below) / counts[index]
        if below < 0.5 * alive <= below + counts[index]:
            middle = index + (0.5 * alive - below) / counts[index]
            break
        below += counts[index]
    if not alive:
        return 0.0, MIN_WIDTH_PE
    return LOWEST_PE + middle / BINS_PER_PE, max((middle - low) / BINS_PER_PE, MIN_WIDTH_PE)


def event_noise(events: EventBatch) -> np.ndarray:
    """(event, 2): each image's level and width in photoelectrons."""
    return np.array([*map(level_and_width, events.images()[0])]).reshape(-1, 2)


def is_volume_reduced(events: EventBatch) -> bool:
    """Whether the pixels away from the showers were dropped, and the noise with them."""
    return bool(has_reduced_volume(events.images()[0]).mean() > 0.5)


@lru_cache(maxsize=4096)
def typical_noise(sky: Sky) -> Noise:
    """Of the pixels that are alive and see no star."""
    pedestal = sky.pedestal()
    is_alive = pedestal.std_pe > 0
    mean, std = (float(np.median(v[is_alive])) for v in (pedestal.mean_pe, pedestal.std_pe))
    return Noise(mean, std)


def noise_of_each(events: EventBatch) -> np.ndarray:
    """(event, 2): the `typical_noise` of each event's run."""
    skies = events.known_skies().in_use()
    return np.array([*map(typical_noise, skies.known)], np.float32).reshape(-1, 2)[skies.index]


def noise_of_pedestals(events: EventBatch) -> Noise:
    charge, _ = events.images()
    return _median_noise(charge, charge != 0)


def noise_beside_showers(events: EventBatch) -> Noise:
    """From pixels four rings or more from any three neighbours that are lit at the same time."""
    charge, time = events.images()
    neighbours = lattice_of(events.camera).neighbours
    level, width = np.median(event_noise(events), axis=0)

    def around(values: np.ndarray) -> np.ndarray:
        return np.pad(values, ((0, 0), (0, 1)))[:, neighbours]

    is_lit = charge > level + _SHOWER_SIGMAS * width
    in_time = np.abs(around(time) - time[..., None]) < _COINCIDENCE_NS
    near_shower = is_lit & ((around(is_lit) & in_time).sum(axis=-1) >= 2)
    for _ in range(_SHOWER_RINGS):
        near_shower |= around(near_shower).any(axis=-1)
    return _median_noise(charge, ~near_shower & (charge != 0))


def noise_of_monitoring(monitored: Pedestal) -> Noise:
    return typical_noise(Sky(as_in_images(monitored)))


def _median_noise(charge: np.ndarray, is_usable: np.ndarray) -> Noise:
    """The median over events, so that large showers and a wandering baseline do not count."""
    usable_pixels = is_usable.sum(axis=1)
    emptier = usable_pixels >= np.median(usable_pixels)
    pixels: np.ma.MaskedArray = np.ma.array(charge[emptier], mask=~is_usable[emptier], dtype=float)
    deviation = np.abs(pixels - pixels.mean(axis=1, keepdims=True))
    pixels[deviation > _OUTLIER_SIGMAS * pixels.std(axis=1, keepdims=True)] = np.ma.masked
    return Noise(*(float(np.ma.median(v)) for v in (pixels.mean(axis=1), pixels.std(axis=1))))
