"""The cost of a shower: its pixels in every telescope, their arrival times and a weak prior."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.likelihood.cutouts import Cutouts
from gammabridge.likelihood.minimise import Local
from gammabridge.likelihood.pixel_model import (
    ACROSS_SCALE_DEG,
    ALONG_SCALE_DEG,
    Costs,
    PixelModel,
    Placed,
)
from gammabridge.likelihood.trends import (
    CENTRE,
    IMPACT_SCALE_M,
    LOG_TIMING_SPREAD,
    TIMING,
    TIMING_FREEDOM,
    Trends,
    impact_coordinate,
)

# The parameters: the source in the field of view, the core across the line of sight, ln E, depth.
SOURCE, CORE, LOG_ENERGY, SHOWER_DEPTH = slice(0, 2), slice(2, 4), 4, 5
STEP_LIMITS = np.array([0.3, 0.3, 50, 50, 0.7, 1.5])

_WALL_WIDTHS = np.array([0.1, 0.02, 0.15])


class Weights(NamedTuple):
    """Pixels fluctuate together, so the product of their likelihoods overstates what they know."""

    pixels: float = 1.0
    timing: float = 1.0
    prior: float = 1.0


class Geometry(NamedTuple):
    """Each image under a hypothesis."""

    source_deg: np.ndarray
    axis: np.ndarray  # from the source, along the image
    impact_m: np.ndarray
    showers: np.ndarray
    trends: np.ndarray

    @classmethod
    def of(cls, parameters: np.ndarray, telescopes_m: np.ndarray, trends: Trends) -> "Geometry":
        offset = parameters[:, CORE] - telescopes_m
        impact = np.hypot(*offset.T).clip(1e-3)
        columns = parameters[:, LOG_ENERGY], impact_coordinate(impact), parameters[:, SHOWER_DEPTH]
        showers = np.column_stack(columns)
        source = np.ascontiguousarray(parameters[:, SOURCE])
        axis = np.ascontiguousarray(offset / impact[:, None])
        return cls(source, axis, impact, showers, trends(showers))

    def place(self, cutouts: Cutouts) -> Placed:
        ends = np.append(0, np.cumsum(cutouts.count))
        places, pixels = cutouts.places(), cutouts.pixels
        centre = self.source_deg + self.trends[:, 0, CENTRE, None] * self.axis
        positions = _positions(pixels.x_deg, pixels.y_deg, places, ends, centre, self.axis)
        return Placed(self.showers, ends, places, np.arcsinh(positions))

    def time_pull(self, cutouts: Cutouts) -> tuple[np.ndarray, np.ndarray]:
        """How far each term of the arrival time is from its trend, in widths, and that width."""
        width = np.hypot(np.exp(self.trends[:, 0, LOG_TIMING_SPREAD]), cutouts.timing_error)
        return (cutouts.timing_along(self.axis) - self.trends[:, 0, TIMING]) / width, width


@dataclass(frozen=True)
class Problems:
    """Each problem is one shower, with `count` images from `first`."""

    first: np.ndarray
    count: np.ndarray
    telescopes_m: np.ndarray  # (image, 2), in the plane of the core


class Objective:
    def __init__(
        self, model: PixelModel, trends: Trends, weights: Weights, cutouts: Cutouts
    ) -> None:
        self.judge, self.cutouts = model.judge(cutouts.pixels), cutouts
        self.trends, self._weights = trends, weights

    def __call__(self, problems: Problems, rows: np.ndarray, parameters: np.ndarray) -> Local:
        count = problems.count[rows]
        starts, owner = np.cumsum(count) - count, np.repeat(np.arange(len(rows)), count)
        images = (problems.first[rows] - starts)[owner] + np.arange(len(owner))
        cutouts = self.cutouts[images]
        geometry = Geometry.of(parameters[owner], problems.telescopes_m[images], self.trends)
        placed = geometry.place(cutouts)

        # Each image has its own six: shifts along and across, a turn about the source, the shower.
        centre = np.ascontiguousarray(geometry.trends[:, :, CENTRE])
        sums = _sum_pixels(placed.ends, np.sinh(placed.positions), centre, self.judge.costs(placed))
        total = Local(*(self._weights.pixels * part for part in sums))
        _add_timing(total, geometry, cutouts, self._weights.timing)
        _add_prior(total, geometry, self._weights.prior / count[owner], self.trends.limits)

        jacobian = _jacobian(geometry)
        gradient = (total.gradient[:, :, None] * jacobian).sum(axis=1)
        curvature = jacobian.mT @ total.curvature @ jacobian
        return Local(*(np.add.reduceat(a, starts) for a in (total.cost, gradient, curvature)))


def _add_timing(total: Local, geometry: Geometry, cutouts: Cutouts, weight: float) -> None:
    pull, width = geometry.time_pull(cutouts)
    of_miss, of_log_width = np.zeros((2, len(pull), 6, pull.shape[1]))
    of_miss[:, 2, 0] = cutouts.timing_along(geometry.axis[:, ::-1] * [-1, 1])[:, 0]
    of_miss[:, 3:] = -geometry.trends[:, 1:, TIMING]
    of_miss /= width[:, None]
    own_share = 1 - (cutouts.timing_error / width) ** 2
    of_log_width[:, 3:] = geometry.trends[:, 1:, LOG_TIMING_SPREAD] * own_share[:, None]
    trust = (TIMING_FREEDOM + 1) / (TIMING_FREEDOM + pull**2)
    tails = 0.5 * (TIMING_FREEDOM + 1) * np.log1p(pull**2 / TIMING_FREEDOM)
    total.cost[:] += weight * (tails + np.log(width)).sum(axis=1)
    for slopes, strength, information in (
        (of_miss, trust * pull, TIMING_FREEDOM + 1),
        (of_log_width, 1 - trust * pull**2, 2 * TIMING_FREEDOM),
    ):
        total.gradient[:] += weight * (slopes * strength[:, None]).sum(axis=2)
        total.curvature[:] += weight * information / (TIMING_FREEDOM + 3) * slopes @ slopes.mT


def _add_prior(total: Local, geometry: Geometry, weight: np.ndarray, limits: np.ndarray) -> None:
    """Cores fall evenly on the ground, depths are unit normal, and walls end the tables."""
    _, impact, depth = geometry.showers.T
    beyond = (geometry.showers - geometry.showers.clip(*limits)) / _WALL_WIDTHS
    total.cost[:] += weight * (0.5 * depth**2 - np.log(np.sinh(impact))) + 0.5 * (beyond**2).sum(1)
    total.gradient[:, 3:] += beyond / _WALL_WIDTHS
    total.gradient[:, 4] -= weight / np.tanh(impact)
    total.gradient[:, 5] += weight * depth
    total.curvature[:, [3, 4, 5], [3, 4, 5]] += (beyond != 0) / _WALL_WIDTHS**2
    total.curvature[:, 4, 4] += weight / np.sinh(impact) ** 2
    total.curvature[:, 5, 5] += weight


def _jacobian(geometry: Geometry) -> np.ndarray:
    """(image, its own six, the parameters)."""
    axis, impact = geometry.axis, geometry.impact_m[:, None]
    across = axis[:, ::-1] * [-1, 1]
    jacobian = np.zeros((len(axis), 6, 6))
    jacobian[:, 0, SOURCE], jacobian[:, 1, SOURCE] = axis, across
    jacobian[:, 2, CORE] = across / impact
    jacobian[:, 4, CORE] = axis / np.hypot(impact, IMPACT_SCALE_M)
    jacobian[:, 3, LOG_ENERGY] = jacobian[:, 5, SHOWER_DEPTH] = 1
    return jacobian


@njit(cache=True, nogil=True)
def _positions(
    x_deg: np.ndarray,
    y_deg: np.ndarray,
    places: np.ndarray,
    ends: np.ndarray,
    centre_deg: np.ndarray,
    axis: np.ndarray,
) -> np.ndarray:
    found = np.empty((len(places), 2))
    for row in range(len(axis)):
        for pixel in range(ends[row], ends[row + 1]):
            x = x_deg[places[pixel]] - centre_deg[row, 0]
            y = y_deg[places[pixel]] - centre_deg[row, 1]
            found[pixel, 0] = (x * axis[row, 0] + y * axis[row, 1]) / ALONG_SCALE_DEG
            found[pixel, 1] = (y * axis[row, 0] - x * axis[row, 1]) / ACROSS_SCALE_DEG
    return found


@njit(cache=True, nogil=True, error_model="numpy")
def _sum_pixels(
    ends: np.ndarray, distances: np.ndarray, centre: np.ndarray, costs: Costs
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cost, pull, information, slopes = costs
    n_images = len(centre)
    total, gradient = np.zeros(n_images), np.zeros((n_images, 6))
    curvature, own = np.zeros((n_images, 6, 6)), np.empty(6)
    for row in range(n_images):
        for pixel in range(ends[row], ends[row + 1]):
            along, across = distances[pixel, 0], distances[pixel, 1]
            by_along = slopes[pixel, 0] / (ALONG_SCALE_DEG * math.sqrt(1 + along**2))
            by_across = slopes[pixel, 1] / (ACROSS_SCALE_DEG * math.sqrt(1 + across**2))
            from_source = ALONG_SCALE_DEG * along + centre[row, 0]
            own[0], own[1] = -by_along, -by_across
            own[2] = by_along * ACROSS_SCALE_DEG * across - by_across * from_source
            for k in range(3):
                own[3 + k] = slopes[pixel, 2 + k] - by_along * centre[row, 1 + k]
            total[row] += cost[pixel]
            for i in range(6):
                gradient[row, i] += pull[pixel] * own[i]
                weighted = information[pixel] * own[i]
                for j in range(6):
                    curvature[row, i, j] += weighted * own[j]
    return total, gradient, curvature
