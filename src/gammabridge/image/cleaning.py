"""LST-1's production cleaning, batched. ctapipe's per-event routines are its test oracle."""

from dataclasses import replace

import numpy as np
from numba import njit

from gammabridge.core.events import ROUNDED_TO_ZERO_PE, EventBatch, Skies, Sky
from gammabridge.instrument.lattice import lattice_of

PICTURE_PE, BOUNDARY_PE, MIN_PICTURE_NEIGHBOURS = 8.0, 4.0, 2
PEDESTAL_SIGMAS = 2.5
TIME_LIMIT_NS = 2.0
BRIGHT_PE, BRIGHT_FRACTION = 267.0, 0.03


def picture_thresholds(
    events: EventBatch, picture_pe: float = PICTURE_PE
) -> tuple[np.ndarray, np.ndarray]:
    """(sky, pixel) thresholds, raised where a star or the moon is noisy, and each event's sky."""
    skies = (events.skies or Skies.alike(Sky(None), len(events))).in_use()
    thresholds = np.full((len(skies.known), events.camera.n_pixels), picture_pe, np.float32)
    for row, sky in zip(thresholds, skies.known, strict=True):
        if pedestal := sky.monitored or sky.in_images:
            np.fmax(row, pedestal.mean_pe + PEDESTAL_SIGMAS * pedestal.std_pe, out=row)
    return thresholds, skies.index


def cleaned_images(events: EventBatch) -> EventBatch:
    """The events with next to no charge in the pixels that the standard cleaning drops."""
    neighbours = lattice_of(events.camera).neighbours
    charge, time = _clean_all(*events.images(), neighbours, *picture_thresholds(events))
    return replace(events, charge_pe=charge, peak_time_ns=time)


@njit(cache=True, nogil=True)
def _clean_all(
    charge: np.ndarray,
    time: np.ndarray,
    neighbours: np.ndarray,
    picture_pe: np.ndarray,
    sky: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    kept_charge, kept_time = np.full_like(charge, ROUNDED_TO_ZERO_PE), np.zeros_like(time)
    mask, pixels = np.zeros(charge.shape[1] + 1, np.bool_), np.empty(charge.shape[1], np.int32)
    for event in range(len(charge)):
        q, t = charge[event], time[event]
        count = clean(q, t, neighbours, picture_pe[sky[event]], BOUNDARY_PE, mask, pixels)
        if count == 0:  # an image without light has no result, so its brightest pixel stays
            count, pixels[0] = 1, q.argmax()
        kept_time[event] = t[pixels[0]]
        for pixel in pixels[:count]:
            kept_charge[event, pixel], kept_time[event, pixel] = q[pixel], t[pixel]
    return kept_charge, kept_time


@njit(cache=True, nogil=True)
def clean(
    charge: np.ndarray,
    time: np.ndarray,
    neighbours: np.ndarray,
    picture_pe: np.ndarray,
    boundary_pe: float,
    mask: np.ndarray,
    pixels: np.ndarray,
) -> int:
    """List one image's surviving pixels in `pixels`, and return their number.

    `mask` is scratch space with one more entry than pixels; it is left all False.
    """
    n_pixels = len(charge)
    count = 0
    for pixel in range(n_pixels):
        if charge[pixel] < picture_pe[pixel]:
            continue
        in_picture = 0
        for side in range(6):
            other = neighbours[pixel, side]
            in_picture += other < n_pixels and charge[other] >= picture_pe[other]
        if in_picture < MIN_PICTURE_NEIGHBOURS:
            continue
        for side in range(7):
            other = neighbours[pixel, side] if side < 6 else pixel
            if other < n_pixels and not mask[other] and charge[other] >= boundary_pe:
                mask[other] = True
                pixels[count] = other
                count += 1

    # Keep pixels with a neighbour in time. Survivors move to the front of the list.
    kept = 0
    for index in range(count):
        pixel = pixels[index]
        for side in range(6):
            other = neighbours[pixel, side]
            if mask[other] and abs(time[other] - time[pixel]) < TIME_LIMIT_NS:
                pixels[index], pixels[kept] = pixels[kept], pixel
                kept += 1
                break
    for index in range(count):
        mask[pixels[index]] = False
    return _drop_halo(charge, pixels[:kept])


@njit(cache=True, nogil=True)
def _drop_halo(charge: np.ndarray, pixels: np.ndarray) -> int:
    """In bright images, drop pixels far fainter than the three brightest."""
    if len(pixels) == 0:
        return 0
    first = second = third = np.float32(0)
    for value in charge:
        if value > third:
            first, second, third = (
                max(first, value),
                max(second, min(first, value)),
                min(second, value),
            )
    brightest = (first + second + third) / 3
    if brightest < BRIGHT_PE:
        return len(pixels)
    kept = 0
    for pixel in pixels:
        if charge[pixel] >= BRIGHT_FRACTION * brightest:
            pixels[kept] = pixel
            kept += 1
    return kept
