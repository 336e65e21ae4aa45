"""LST-1's production cleaning, batched. ctapipe's per-event routines are its test oracle."""

import numpy as np
from numba import njit

from gammabridge.core.events import EventBatch

PICTURE_PE, BOUNDARY_PE, MIN_PICTURE_NEIGHBOURS = 8.0, 4.0, 2
PEDESTAL_SIGMAS = 2.5
TIME_LIMIT_NS = 2.0
BRIGHT_PE, BRIGHT_FRACTION = 267.0, 0.03


def picture_thresholds(events: EventBatch, picture_pe: float = PICTURE_PE) -> np.ndarray:
    """Each pixel's picture threshold: raised where a star or the moon makes it noisy."""
    thresholds = np.full(events.camera.n_pixels, picture_pe, np.float32)
    if events.pedestal is not None:
        noisy = events.pedestal.mean_pe + PEDESTAL_SIGMAS * events.pedestal.std_pe
        np.fmax(thresholds, noisy, out=thresholds)
    return thresholds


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
