"""Each pixel's noise, from a sample of one run's images."""

from dataclasses import replace

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import ROUNDED_TO_ZERO_PE, Camera, EventBatch, Pedestal, Sky
from gammabridge.instrument.lattice import pixel_order

SAMPLE_EVENTS = 200

_MAX_EMPTY_SHARE = 0.6
# lstchain's monitoring integrates 12 fixed samples; images take 8 around each pixel's peak.
# Lines from the first's width to the second's width and bias, fitted to simulated waveforms.
_IMAGE_STD, _IMAGE_MEAN = (0.635, 0.235), (0.86, 0.19)
_FAINT_SHARE = 0.7  # the other images' showers light too much of the camera
_MIN_EVENTS = 10
_CLIP_WIDTHS = 5.0  # above the median, in distances to the 16% quantile: showers, not noise
_SIGNIFICANCE = 4.5  # a pixel keeps its own noise if that is this many errors from the camera's


def has_reduced_volume(charge_pe: np.ndarray) -> np.ndarray:
    """For each image, whether the pixels away from the shower were dropped, noise and all."""
    return (np.abs(charge_pe) <= ROUNDED_TO_ZERO_PE).mean(axis=1) > _MAX_EMPTY_SHARE


def reordered(sky: Sky, order: np.ndarray | None) -> Sky:
    if order is None:
        return sky
    parts = (sky.in_images, sky.monitored)
    return Sky(*(part and Pedestal.unpacked(part.packed()[:, order]) for part in parts))


def in_camera(events: EventBatch, camera: Camera) -> EventBatch:
    """Images and skies in the pixel order of `camera`, which must be the same telescope's."""
    order = pixel_order(events.camera, camera)
    if order is None:
        raise GammabridgeError(f"{events.camera} and {camera} cannot be used together.")
    if (np.diff(order) == 1).all():
        return replace(events, camera=camera)
    charge, time = (image.take(order, axis=1) for image in events.images())
    skies = events.skies and events.skies.in_use()
    skies = skies and replace(skies, known=tuple(reordered(sky, order) for sky in skies.known))
    return replace(events, camera=camera, charge_pe=charge, peak_time_ns=time, skies=skies)


def as_in_images(monitored: Pedestal) -> Pedestal:
    """An unusable pixel gets the camera's typical values."""
    window = np.where(np.isnan(monitored.std_pe), np.nanmedian(monitored.std_pe), monitored.std_pe)
    mean, std = (slope * window + offset for slope, offset in (_IMAGE_MEAN, _IMAGE_STD))
    return Pedestal(mean.astype(np.float32), std.astype(np.float32))


def pedestal_of(charge_pe: np.ndarray) -> Pedestal | None:
    """From pedestal or shower images. None if none is whole. A dead pixel has no noise.

    A pixel gets the camera's typical values unless the sample shows that it differs.
    """
    charge = charge_pe[~has_reduced_volume(charge_pe)]
    if not len(charge):
        return None
    brightest = charge.max(axis=1)
    charge = charge[brightest <= np.quantile(brightest, _FAINT_SHARE, method="higher")]
    is_alive = (charge != 0).mean(axis=0) > 0.5
    if not is_alive.any():
        return None
    pixels = charge[:, is_alive].T
    if len(charge) < _MIN_EVENTS:  # too few to tell a shower from a star
        pixels = pixels[pixels != 0][None]
    pixels, n_values = np.sort(pixels, axis=1), pixels.shape[1]
    low, middle = (pixels[:, int(share * n_values)] for share in (0.16, 0.5))
    typical_low, typical_middle = np.quantile(pixels[::5], [0.16, 0.5])
    limit = np.maximum(middle, typical_middle) + _CLIP_WIDTHS * np.maximum(
        middle - low, typical_middle - typical_low
    )
    is_noise = pixels <= limit[:, None]
    count = is_noise.sum(axis=1)
    mean = (pixels * is_noise).sum(axis=1) / count
    squares = ((pixels - mean[:, None]) ** 2 * is_noise).sum(axis=1)
    variance = squares / np.maximum(count - 1, 1)
    mean_error = np.sqrt(np.median(variance) / n_values)
    is_own = np.abs(mean - np.median(mean)) > _SIGNIFICANCE * mean_error
    if is_own.all():
        is_own[:] = False
    found = np.zeros((2, len(is_alive)), np.float32)
    found[0, is_alive] = np.where(is_own, mean, mean[~is_own].mean())
    found[1, is_alive] = np.sqrt(np.where(is_own, variance, variance[~is_own].mean()))
    return Pedestal(*found)
