"""A simulated image as it would be with other optics, under a brighter sky."""

import math
from functools import cache

import numpy as np
from numba import njit

from gammabridge.core.draws import POOL
from gammabridge.image.noise import FADE_WIDTHS, MEAN_FADE

FOLLOWS_PEAK = 0.5  # noise with a mean above this many widths

# An extractor that follows the peak reads the highest of several windows, so a brighter sky
# lifts dim pixels and steals their times. These constants are fitted to simulated waveforms.
_WINDOW_VARIANCE = 1.67  # added to one window, for each unit added to the image's noise
_RIVALS, _RIVAL_GAP, _RIVAL_LIFT = 5, 0.6, -0.5
_MEAN_PER_WIDTH = 1.36
_SKEW_SHAPE = 12
_SURE_WIDTHS = 2.0, 8.0  # the summed excess around a pixel from which it counts as shower light


@cache
def noise_pool() -> np.ndarray:
    """(3, POOL): a window's unit noise, the best of its rivals', and a normal number."""
    rng = np.random.default_rng(0)
    windows = rng.standard_gamma(_SKEW_SHAPE, (_RIVALS + 1, POOL), np.float32)
    windows = (windows - _SKEW_SHAPE) / np.float32(math.sqrt(_SKEW_SHAPE))
    rival = windows[1:].max(axis=0) + np.float32(_RIVAL_LIFT)
    return np.stack([windows[0], rival, rng.standard_normal(POOL, np.float32)])


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def retake(
    charge: np.ndarray,
    time: np.ndarray,
    neighbours: np.ndarray,
    light_scale: float,
    spill: float,
    own_noise: np.ndarray,
    skies: np.ndarray,
    sky_of_event: np.ndarray,
    follows_peak: bool,
    pool: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`own_noise` is (event, [mean, width]), and `skies` is (sky, [mean, width], pixel).

    A sky's pixel without noise is dead. `spill` is the share of light that moves next door.
    """
    new_charge, new_time = charge.copy(), time.copy()
    n_pixels = charge.shape[1]
    lost_variance = np.zeros(n_pixels, np.float32)
    scratch = np.zeros((4, n_pixels + 1), np.float32)
    for event in range(len(charge)):
        q, t = new_charge[event], new_time[event]
        level, width = own_noise[event, 0], own_noise[event, 1]
        if light_scale != 1 or spill != 0:
            _refocus(q, t, neighbours, light_scale, spill, level, width, scratch, lost_variance)
        _brighten(
            q,
            t,
            time[event, ::-1].copy(),
            level,
            width,
            skies[sky_of_event[event]],
            lost_variance,
            follows_peak and level > FOLLOWS_PEAK * width,
            pool,
            starts[event],
        )
    return new_charge, new_time


@njit(inline="always")
def _dimness(value: np.float32, level: np.float32, width: np.float32) -> np.float32:
    start, end = FADE_WIDTHS
    place = (np.float32(end) - (value - level) / width) * np.float32(1 / (end - start))
    return min(max(place, np.float32(0)), np.float32(1))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _refocus(
    charge: np.ndarray,
    time: np.ndarray,
    neighbours: np.ndarray,
    light_scale: float,
    spill: float,
    level: np.float32,
    width: np.float32,
    scratch: np.ndarray,
    lost_variance: np.ndarray,
) -> None:
    """Scale and spread the shower's light only. That smooths it, by `lost_variance`."""
    f32 = np.float32
    excess, signal, received, timed = scratch[0], scratch[1], scratch[2], scratch[3]
    stays, moves = f32(light_scale * (1 - spill)), f32(light_scale * spill / 6)
    for pixel in range(len(charge)):
        value = charge[pixel]
        excess[pixel] = value - level * _dimness(value, level, width) if value else f32(0)
        received[pixel] = timed[pixel] = lost_variance[pixel] = 0
    low, high = _SURE_WIDTHS
    for pixel in range(len(charge)):
        around = f32(0.5) * excess[pixel]
        for side in range(6):
            around += excess[np.uint32(neighbours[pixel, side])]
        sure = min((around / width - f32(low)) * f32(1 / (high - low)), f32(1))
        signal[pixel] = 0
        if sure > 0:
            signal[pixel] = light = sure * excess[pixel]
            gain = f32(1) + sure * (stays - f32(1))
            lost_variance[pixel] = (f32(1) - gain * gain) * width * width
            for side in range(6):
                other = np.uint32(neighbours[pixel, side])
                received[other] += moves * light
                timed[other] += moves * light * time[pixel]
    for pixel in range(len(charge)):
        light, gift = signal[pixel], received[pixel]
        if charge[pixel] == 0 or (light == 0 and gift == 0):
            continue
        charge[pixel] += (stays - f32(1)) * light + gift
        counting = stays * (f32(1) - stays) * light + (f32(1) - moves) * gift
        lost_variance[pixel] = max(lost_variance[pixel] + counting, f32(0))
        if gift > max(stays * excess[pixel], width):
            time[pixel] = timed[pixel] / gift


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _brighten(
    charge: np.ndarray,
    time: np.ndarray,
    stray_time: np.ndarray,
    level: np.float32,
    width: np.float32,
    sky: np.ndarray,
    lost_variance: np.ndarray,
    follows_peak: bool,
    pool: np.ndarray,
    start: int,
) -> None:
    f32 = np.float32
    own, rivals, normal = pool[0, start:], pool[1, start:], pool[2, start:]
    means, widths = sky[0], sky[1]
    gain = f32(_WINDOW_VARIANCE if follows_peak else 1)
    lift = f32(_MEAN_PER_WIDTH if follows_peak else 0)
    gap = f32(_RIVAL_GAP if follows_peak else 1e6) * width
    for pixel in range(len(charge)):
        value, wanted = charge[pixel], widths[pixel]
        variance = gain * max(wanted * wanted - width * width, f32(0))
        added = np.sqrt(variance)
        reading = value + np.sqrt(variance + lost_variance[pixel]) * own[pixel]
        runner_up = f32(0.5) * (min(value, level + width) + min(value, f32(0))) - gap
        rival = runner_up + added * rivals[pixel]
        is_stolen = (rival > reading) & (variance > 0)
        # Noise cannot be taken away, so a quieter sky changes nothing, not even the mean.
        bias = means[pixel] - level - lift * max(wanted - width, f32(0))
        bias = bias * f32(1 / MEAN_FADE) if wanted > f32(0.95) * width else f32(0)
        reading = (rival if is_stolen else reading) + bias * _dimness(value, level, width)
        jittered = time[pixel] + added * normal[pixel] / max(value, f32(2) * wanted + f32(1))
        charge[pixel] = reading if (value != 0) & (wanted > 0) else f32(0)
        time[pixel] = stray_time[pixel] if is_stolen else jittered
