"""From a shower's emitters to photoelectrons in the camera's pixels."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.instrument.lattice import Lattice
from gammabridge.instrument.resampling import nearest_pixel
from gammabridge.simulation.cascade import (
    BLUR,
    CONE,
    DELAY,
    DISTANCE,
    LENGTH,
    PHOTONS,
    SLOPE_X,
    SLOPE_Y,
    X,
    Y,
)

MAX_HITS = 40_000

_MIRROR_RMS_M = 5.6  # the dish as a Gaussian, which keeps every integral over it closed
_FOCUS_M = 10_000.0
_FIELD_RADIUS_RAD = math.radians(2.45)
_COMA = 0.012  # added PSF width per unit of off-axis angle
_NS_PER_M = 3.3356
_MAX_BUNCHES = 20_000  # brighter images are drawn in bunches of several photoelectrons
_INTEGRATION_HALF_WIDTH_NS = 4.5


class Optics(NamedTuple):
    collecting_area_m2: float  # the mirror, times the chance that a photon is detected
    psf_rad: float


class Placement(NamedTuple):
    """The telescope in the shower's frame, and the shower's direction in the field of view."""

    x_m: float
    y_m: float
    source_x_rad: float
    source_y_rad: float


@njit(inline="always")
def _decay(exponent: np.float32) -> np.float32:
    """exp(−exponent) to a per cent where it matters, in a form that vectorises."""
    small = min(exponent, np.float32(32)) * np.float32(1 / 32)
    value = np.float32(1) - small * (np.float32(1) - small * np.float32(0.5))
    for _ in range(5):
        value *= value
    return value


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def expected_light(
    emitters: np.ndarray, count: int, optics: Optics, place: Placement, expected: np.ndarray
) -> float:
    """Each emitter's mean number of photoelectrons, and their sum.

    A cone blurred by a Gaussian lights the mirror by the Rice distribution.
    """
    f32 = np.float32
    x, y, distance = emitters[X], emitters[Y], emitters[DISTANCE]
    slope_x, slope_y = emitters[SLOPE_X], emitters[SLOPE_Y]
    cone, blur, photons = emitters[CONE], emitters[BLUR], emitters[PHOTONS]
    x_m, y_m = f32(place.x_m), f32(place.y_m)
    source_x, source_y = f32(place.source_x_rad), f32(place.source_y_rad)
    area = f32(optics.collecting_area_m2 / (2 * math.pi))
    one = f32(1)
    total = f32(0)
    for i in range(count):
        nearness = one / distance[i]
        aim_x, aim_y = (x_m - x[i]) * nearness, (y_m - y[i]) * nearness
        mirror = f32(_MIRROR_RMS_M) * nearness
        sharpness = one / (blur[i] + mirror * mirror)
        off_x, off_y = aim_x - slope_x[i], aim_y - slope_y[i]
        angle = math.sqrt(off_x * off_x + off_y * off_y)
        kappa = angle * cone[i] * sharpness
        kappa2 = kappa * kappa
        # I₀(κ)·exp(−κ), by the closed approximation of Olivares, Martin and Valero.
        bessel = (
            (one + _decay(kappa + kappa))
            * (f32(0.5) + f32(0.121365) * kappa2)
            / ((one + f32(0.43023) * kappa2) * math.sqrt(math.sqrt(one + f32(0.25) * kappa2)))
        )
        miss = angle - cone[i]
        density = _decay(f32(0.5) * miss * miss * sharpness) * bessel * sharpness
        seen_x, seen_y = source_x - aim_x, source_y - aim_y
        reach = f32(_FIELD_RADIUS_RAD) + mirror + mirror
        in_view = seen_x * seen_x + seen_y * seen_y < reach * reach
        light = photons[i] * area * nearness * nearness * density if in_view else f32(0)
        expected[i] = light
        total += light
    return float(total)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def focus_light(
    rng: np.random.Generator,
    emitters: np.ndarray,
    expected: np.ndarray,
    total: float,
    optics: Optics,
    place: Placement,
    lattice: Lattice,
    hits: np.ndarray,
    light_pe: np.ndarray,
    arrival_ns: np.ndarray,
) -> None:
    """Draw the photoelectrons. Fill each pixel's count within its pulse, and their mean time."""
    bunch = max(1.0, total / _MAX_BUNCHES)
    n_hits = 0
    gap = bunch * rng.standard_exponential()
    for i in range(len(expected)):
        gap -= expected[i]
        while gap < 0 and n_hits < len(hits):
            gap += bunch * rng.standard_exponential()
            along = (rng.random() - 0.5) * emitters[LENGTH, i]
            distance = emitters[DISTANCE, i] - along
            aim_x = (place.x_m - emitters[X, i] - along * emitters[SLOPE_X, i]) / distance
            aim_y = (place.y_m - emitters[Y, i] - along * emitters[SLOPE_Y, i]) / distance
            seen_x, seen_y = place.source_x_rad - aim_x, place.source_y_rad - aim_y

            # Where on the mirror the photon lands, given that it lands there. This blurs
            # emitters that are out of focus, and draws a nearby muon's ring.
            mirror2 = (_MIRROR_RMS_M / distance) ** 2
            pull = mirror2 / (mirror2 + emitters[BLUR, i])
            defocus = 1 - distance / _FOCUS_M
            if pull > 0.05:
                off_x, off_y = aim_x - emitters[SLOPE_X, i], aim_y - emitters[SLOPE_Y, i]
                kappa = math.hypot(off_x, off_y) * emitters[CONE, i] * pull / mirror2
                azimuth = math.atan2(off_y, off_x) + rng.standard_normal() / math.sqrt(
                    kappa * kappa / (kappa + 0.7) + 0.05
                )
                seen_x -= defocus * pull * (emitters[CONE, i] * math.cos(azimuth) - off_x)
                seen_y -= defocus * pull * (emitters[CONE, i] * math.sin(azimuth) - off_y)
            spread = math.sqrt(
                defocus**2 * pull * emitters[BLUR, i]
                + optics.psf_rad**2
                + _COMA**2 * (seen_x**2 + seen_y**2)
            )
            pixel = nearest_pixel(
                lattice.to_cell,
                lattice.pixel_at,
                math.degrees(seen_x + spread * rng.standard_normal()),
                math.degrees(seen_y + spread * rng.standard_normal()),
            )
            if pixel < len(light_pe):
                path = emitters[DELAY, i] + 0.5 * distance * (aim_x**2 + aim_y**2)
                hits[n_hits, 0], hits[n_hits, 1] = pixel, _NS_PER_M * path
                n_hits += 1
    _gather_pulses(hits[:n_hits], bunch, light_pe, arrival_ns)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _gather_pulses(
    hits: np.ndarray, bunch: float, light_pe: np.ndarray, arrival_ns: np.ndarray
) -> None:
    """Find each pixel's pulse by a mean shift. Stragglers miss the integration window."""
    time_sum = np.empty_like(arrival_ns)
    for iteration in range(3):
        light_pe[:] = 0
        time_sum[:] = 0
        for hit in range(len(hits)):
            pixel, time = int(hits[hit, 0]), hits[hit, 1]
            lateness = (time - arrival_ns[pixel]) / _INTEGRATION_HALF_WIDTH_NS if iteration else 0.0
            weight = bunch / (1 + lateness**4)
            light_pe[pixel] += weight
            time_sum[pixel] += weight * time
        for pixel in range(len(light_pe)):
            arrival_ns[pixel] = time_sum[pixel] / (light_pe[pixel] + np.float32(1e-20))
