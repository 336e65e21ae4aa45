"""The pixels that a fit looks at, with their noise, and each image's arrival times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from gammabridge.core.events import EventBatch, Rows
from gammabridge.image.cleaning import clean, picture_thresholds
from gammabridge.image.noise import MIN_WIDTH_PE
from gammabridge.instrument.lattice import lattice_of
from gammabridge.likelihood.arrival import arrival_shapes

RINGS = 3  # around the cleaned image
MAX_CHARGE_PE = 30_000.0  # far beyond any camera's range
MAX_NOISE_PE = 100.0

_TIMED_WIDTHS = 1.0  # above the pedestal: fainter pixels' times are noise


class Pixels(NamedTuple):
    x_deg: np.ndarray
    y_deg: np.ndarray
    charge_pe: np.ndarray
    pedestal_pe: np.ndarray
    noise_pe: np.ndarray
    ring: np.ndarray  # 0 in the cleaned image

    def take(self, index: np.ndarray) -> "Pixels":
        return Pixels(*(column[index] for column in self))


@dataclass(frozen=True)
class Cutouts(Rows):
    """A row for each image. It owns `count` entries of `pixels`, from `first`."""

    first: np.ndarray
    count: np.ndarray
    axis: np.ndarray  # (image, 2): of the cleaned image, with either sign
    timing: np.ndarray  # (image, 3): the terms of `arrival_shapes`
    timing_error: np.ndarray
    time_scatter_ns: np.ndarray
    pixels: Pixels

    def owners(self) -> np.ndarray:
        """The image of each pixel, in the order of `packed`."""
        return np.repeat(np.arange(len(self)), self.count)

    def places(self) -> np.ndarray:
        """Where in `pixels` these images' pixels are."""
        shift = self.first - (np.cumsum(self.count) - self.count)
        return np.arange(self.count.sum()) + np.repeat(shift, self.count)

    def timing_along(self, axis: np.ndarray) -> np.ndarray:
        """`timing`, with its slope as seen in the direction `axis`."""
        seen = self.timing.copy()
        seen[:, 0] *= (self.axis * axis).sum(axis=1)
        return seen

    def packed(self) -> Self:
        """With only these images' pixels, end to end."""
        first = np.cumsum(self.count) - self.count
        return replace(self, first=first, pixels=self.pixels.take(self.places()))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        parts = [part.packed() for part in parts]
        joined = super().concatenate(parts)
        pixels = Pixels(*map(np.concatenate, zip(*(part.pixels for part in parts), strict=True)))
        return replace(joined, first=np.cumsum(joined.count) - joined.count, pixels=pixels)


def cut_out(events: EventBatch, axis: np.ndarray, picture_pe: float, boundary_pe: float) -> Cutouts:
    """The live pixels within `RINGS` of the cleaned image."""
    neighbours = lattice_of(events.camera).neighbours
    thresholds = picture_thresholds(events, picture_pe)
    rings = _rings(*events.images(), neighbours, *thresholds, boundary_pe)
    event, pixel, pixels = _live_pixels(events, rings)
    time, is_cleaned = events.images()[1][event, pixel], pixels.ring == 0
    is_lit = pixels.charge_pe > pixels.pedestal_pe.clip(0) + _TIMED_WIDTHS * pixels.noise_pe
    is_timed = (is_cleaned | is_lit) & np.isfinite(time)
    timed = np.column_stack([*pixels[:3], time, is_cleaned])[is_timed].astype(float)
    ends = np.searchsorted(event[is_timed], np.arange(len(events) + 1))
    shapes = arrival_shapes(ends, timed, np.ascontiguousarray(axis, float))
    return Cutouts(*_extents(event, len(events)), axis, *shapes, pixels)


def with_pixels(cutouts: Cutouts, events: EventBatch, wanted: np.ndarray) -> Cutouts:
    """The same images, with the live pixels of the mask `wanted`."""
    event, _, pixels = _live_pixels(events, np.uint8(RINGS + 1) * ~wanted)
    first, count = _extents(event, len(events))
    return replace(cutouts, first=first, count=count, pixels=pixels)


def _extents(event: np.ndarray, n_events: int) -> tuple[np.ndarray, np.ndarray]:
    count = np.bincount(event, minlength=n_events)
    return np.cumsum(count) - count, count


def _live_pixels(events: EventBatch, rings: np.ndarray) -> tuple[np.ndarray, np.ndarray, Pixels]:
    lattice, skies = lattice_of(events.camera), events.known_skies().in_use()
    noise = np.array([sky.pedestal().packed()[:2] for sky in skies.known], np.float32)
    noise = noise.reshape(-1, 2, events.camera.n_pixels)
    event, pixel = np.divmod(np.flatnonzero(rings <= RINGS), events.camera.n_pixels)
    reading = events.images()[0][event, pixel]
    pedestal, width = noise[skies.index[event], :, pixel].T
    is_alive = (reading != 0) & (width > 0) & np.isfinite(reading + pedestal + width)
    pixels = Pixels(
        lattice.x_deg[pixel],
        lattice.y_deg[pixel],
        reading.clip(-MAX_CHARGE_PE, MAX_CHARGE_PE),
        pedestal.clip(-MAX_NOISE_PE, MAX_NOISE_PE),
        width.clip(MIN_WIDTH_PE, MAX_NOISE_PE),
        rings[event, pixel],
    )
    return event[is_alive], pixel[is_alive], pixels.take(is_alive)


@njit(cache=True, nogil=True)
def _rings(
    charge: np.ndarray,
    time: np.ndarray,
    neighbours: np.ndarray,
    picture_pe: np.ndarray,
    sky: np.ndarray,
    boundary_pe: float,
) -> np.ndarray:
    """Each pixel's distance from the cleaned image, up to one more than `RINGS`."""
    n_events, n_pixels = charge.shape
    rings = np.full(charge.shape, RINGS + 1, np.uint8)
    mask, found = np.zeros(n_pixels + 1, np.bool_), np.empty(n_pixels, np.int32)
    for event in range(n_events):
        picture, ring = picture_pe[sky[event]], rings[event]
        count = clean(charge[event], time[event], neighbours, picture, boundary_pe, mask, found)
        for pixel in found[:count]:
            ring[pixel] = 0
        done = 0
        while done < count and ring[found[done]] < RINGS:
            for other in neighbours[found[done]]:
                if other < n_pixels and ring[other] > RINGS:
                    ring[other], found[count] = ring[found[done]] + 1, other
                    count += 1
            done += 1
    return rings
