"""Many small minimisations at once, by Levenberg and Marquardt's method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gammabridge.core.events import Rows

MAX_STEPS = 60
TOLERANCE = 0.005  # in the cost that is left to gain: a tenth of a standard error

_NEAR = 1.0  # a step that gains less corrects the curvature, where others replace it
_LEAST_CURVATURE = 1e-3  # in units of `scales`


@dataclass(frozen=True)
class Local(Rows):
    """A cost around a point. `curvature` is positive semi-definite."""

    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray


@dataclass(frozen=True)
class Minima(Rows):
    parameters: np.ndarray
    cost: np.ndarray
    covariance: np.ndarray
    converged: np.ndarray
    steps: np.ndarray


def minimise(
    objective: Callable[[np.ndarray, np.ndarray], Local], seeds: np.ndarray, scales: np.ndarray
) -> Minima:
    """`objective(rows, parameters)` serves those of the problems. No step exceeds `scales`."""
    n_problems, size = seeds.shape
    identity, squares = np.eye(size), np.outer(scales, scales)

    def scaled(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        local = objective(rows, points)
        is_sound = np.isfinite(local.cost + local.gradient.sum(1) + local.curvature.sum((1, 2)))
        local.gradient[~is_sound], local.curvature[~is_sound] = 0, 0
        curvature = local.curvature * squares
        floor = _LEAST_CURVATURE + 1e-12 * np.trace(curvature, axis1=1, axis2=2)
        curvature += floor[:, None, None] * identity
        return np.where(is_sound, local.cost, np.inf), local.gradient * scales, curvature

    points, active = seeds.astype(float), np.arange(n_problems)
    cost, gradient, information = scaled(active, points)
    curvature, damping = information.copy(), np.full(n_problems, 0.3)
    converged, steps = np.zeros(n_problems, bool), np.zeros(n_problems, np.int32)
    active = active[np.isfinite(cost)]
    for attempt in range(MAX_STEPS + 1):
        slope, bend = gradient[active], curvature[active]
        converged[active] = 0.5 * (slope * _solve(bend, slope)).sum(1) < TOLERANCE
        active, slope, bend = (a[~converged[active]] for a in (active, slope, bend))
        if not len(active) or attempt == MAX_STEPS:
            break
        step = -_solve(bend + damping[active, None, None] * identity, slope)
        step /= np.abs(step).max(axis=1, keepdims=True).clip(1)
        pushed = (bend * step[:, None]).sum(2)
        hoped = -(step * (slope + 0.5 * pushed)).sum(1)
        new_cost, new_slope, new_bend = scaled(active, points[active] + step * scales)
        gain, steps[active] = cost[active] - new_cost, attempt + 1

        # Near the minimum, BFGS learns what the expected curvature lacks.
        change = new_slope - slope
        seen, expected = (change * step).sum(1), (pushed * step).sum(1)
        blend = np.where(seen < 0.2 * expected, 0.8 * expected / (expected - seen).clip(1e-300), 1)
        change = blend[:, None] * change + (1 - blend[:, None]) * pushed
        learned = bend + _outer(change, step) - _outer(pushed, step)
        is_better, is_near = gain > 0, np.abs(gain) < _NEAR
        curvature[active[is_better]] = new_bend[is_better]
        curvature[active[is_near]] = learned[is_near] + 1e-9 * new_bend[is_near]

        moved = active[is_better]
        points[moved] += step[is_better] * scales
        cost[moved], gradient[moved] = new_cost[is_better], new_slope[is_better]
        information[moved] = new_bend[is_better]
        stiffer = np.maximum(4 * damping[active], 0.5 * expected / (step**2).sum(1))
        softer = damping[active] * np.where(gain > 0.5 * hoped, 0.2, 1)
        damping[active] = np.where(is_better, softer, stiffer).clip(max=1e12)
    return Minima(points, cost, np.linalg.inv(information) * squares, converged, steps)


def _solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _outer(vector: np.ndarray, step: np.ndarray) -> np.ndarray:
    return vector[:, :, None] * (vector / (vector * step).sum(1, keepdims=True))[:, None]
