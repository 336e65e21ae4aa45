"""The likelihood of a pixel's charge, given the mean light in it.

P(s | μ) = Σₙ P(n | μ) N(s; n, σ_p² + n σ_γ²), after de Naurois and Rolland (2009). The count n is
Poisson, with a mean that varies by `scatter` from shower to shower: a negative binomial.
Only P(n | μ) changes during a fit, so the sum is a polynomial whose terms are computed once.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.likelihood.cutouts import Pixels

_REACH = 5.0  # of the sum around the reading, in widths
_EVERY_COUNT_BELOW = 12  # above this the terms are smooth, so a few stand for all
_POISSON = 1e-9  # the least squared scatter
_MAX_EXPONENT = 600.0


class Response(NamedTuple):
    single_pe_width: float
    scatter: float = 0.0
    outliers: float = 0.0  # the share of pixels whose charge has nothing to do with μ


class Terms(NamedTuple):
    """Each pixel's polynomial. `about` has the columns that `_expand` names."""

    about: np.ndarray
    ends: np.ndarray
    weights: np.ndarray


class Likelihoods(NamedTuple):
    cost: np.ndarray  # −ln P
    pull: np.ndarray  # its derivative by ln μ
    information: np.ndarray  # about the mean of its second derivative


class PixelLikelihood:
    def __init__(self, pixels: Pixels, response: Response) -> None:
        self._response = Response(*map(float, response))
        self._pixels, self._spread = pixels, max(response.scatter**2, _POISSON)
        readings = np.column_stack([pixels.charge_pe, pixels.pedestal_pe, pixels.noise_pe])
        readings = np.ascontiguousarray(readings, float)
        charge, pedestal, noise = readings.T
        signal = (charge - np.minimum(pedestal, 0)).clip(0)
        width = np.sqrt(noise**2 + (signal + 1) * response.single_pe_width**2)
        lowest = (signal - pedestal.clip(0) - _REACH * width).clip(0).astype(np.int64)
        stride = np.where(lowest < _EVERY_COUNT_BELOW, 1, width.clip(1)).astype(np.int64)
        n_terms = ((signal + _REACH * width - lowest) / stride).astype(np.int64) + 2
        counts = np.arange((lowest + stride * n_terms).max(initial=0))
        ways = np.append(0, np.cumsum(np.log((1 + self._spread * counts) / (counts + 1))))
        ends = np.append(0, np.cumsum(n_terms))
        self._terms = Terms(np.empty((len(charge), 6)), ends, np.empty(ends[-1]))
        _expand(readings, lowest, stride, ways, self._spread, self._response, self._terms)

    def __call__(self, places: np.ndarray, log_light: np.ndarray) -> Likelihoods:
        """For the pixels at `places`, which expect exp(`log_light`) photoelectrons."""
        found = _evaluate(self._terms, places, log_light, self._spread, self._response)
        return Likelihoods(*found)

    def expected_cost(self, places: np.ndarray, log_light: np.ndarray) -> np.ndarray:
        """The mean cost where the model holds, in the Gaussian approximation."""
        light = np.exp(log_light)
        variance = light * (1 + self._response.single_pe_width**2 + self._spread * light)
        return 0.5 * np.log(2 * np.pi * np.e * (self._pixels.noise_pe[places] ** 2 + variance))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _expand(
    readings: np.ndarray,
    lowest: np.ndarray,
    stride: np.ndarray,
    log_ways: np.ndarray,
    spread: float,
    response: Response,
    terms: Terms,
) -> None:
    about, ends, weights = terms
    for pixel in range(len(readings)):
        charge, pedestal, noise = readings[pixel, 0], readings[pixel, 1], readings[pixel, 2]
        # Terms are scaled to a mean near the reading, so that none overflows.
        near = max(charge, noise)
        log_near = math.log(near / (1 + spread * near))
        log_first = log_ways[lowest[pixel]] + lowest[pixel] * log_near
        for term in range(ends[pixel], ends[pixel + 1]):
            count = lowest[pixel] + stride[pixel] * (term - ends[pixel])
            # An extractor that seeks the peak reads noise high. A real pulse ends that bias.
            mean = math.sqrt(count**2 + pedestal**2) if pedestal > 0 else count + pedestal
            variance = noise**2 + count * response.single_pe_width**2
            miss = min(0.5 * (charge - mean) ** 2 / variance, 200.0)
            log_term = log_ways[count] + count * log_near - log_first - miss
            weights[term] = stride[pixel] * math.exp(log_term) / math.sqrt(2 * math.pi * variance)
        about[pixel, 0], about[pixel, 1] = lowest[pixel], stride[pixel]
        about[pixel, 2], about[pixel, 3], about[pixel, 4] = log_near, log_first, noise**2
        about[pixel, 5] = response.outliers * 2 / (2 + abs(charge)) ** 2


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _evaluate(
    terms: Terms, places: np.ndarray, log_light: np.ndarray, spread: float, response: Response
) -> np.ndarray:
    about, ends, weights = terms
    found = np.empty((3, len(places)))
    for row, pixel in enumerate(places):
        lowest, stride, first, end = about[pixel, 0], about[pixel, 1], ends[pixel], ends[pixel + 1]
        light = math.exp(log_light[row])
        log_damping, damping = math.log1p(spread * light), 1 + spread * light
        log_ratio = log_light[row] - log_damping - about[pixel, 2]
        ratio = math.exp(min(stride * log_ratio, _MAX_EXPONENT / (end - first)))
        total = derivative = 0.0
        for term in range(end - 1, first - 1, -1):
            derivative = derivative * ratio + total
            total = total * ratio + weights[term]
        log_chance = about[pixel, 3] + lowest * log_ratio - log_damping / spread + math.log(total)
        mean_count = lowest + stride * ratio * derivative / total
        trust = 1.0
        if response.outliers:
            chance = (1 - response.outliers) * math.exp(log_chance)
            log_chance = math.log(chance + about[pixel, 5])
            trust = chance / (chance + about[pixel, 5])
        variance = about[pixel, 4] + light * (damping + response.single_pe_width**2)
        found[0, row], found[1, row] = -log_chance, trust * (light - mean_count) / damping
        found[2, row] = light**2 / variance
    return found
