"""Finding the optics under which simulated showers look like the target's cosmic rays.

It is a method of moments. The spectrum, the trigger threshold and the share of gammas are left
free, so that only the relation between an image's brightness and its shape speaks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from gammabridge.datasets.moments import STEPS, Moments

# The logarithm of the light scale, the spill, a tilt of the spectrum and the share of gammas.
_PRIOR_WIDTHS = np.array([0.3, 0.3, 1.0, 1.0])
_LOWEST, _HIGHEST = np.array([-1.0, 0.0, -2.0, 0.0]), np.array([0.6, 0.7, 1.0, 0.94])
_ROUNDS, _SETTLED = 5, 0.03
_EVIDENCE = 12.0  # the χ² that a change of the light or of the spill must gain to be believed

# (light scale, spill) to the `shapes` of the source under those optics
Retaker = Callable[[float, float], np.ndarray]


@dataclass(frozen=True)
class OpticsFit:
    light_scale: float
    light_scale_error: float
    spill: float
    spill_error: float
    gamma_fraction: float
    misfit: float  # χ² for each degree of freedom: about one if these optics explain the target


def fit_optics(
    target: np.ndarray,
    source: Retaker,
    energy_tev: np.ndarray,
    is_gamma: np.ndarray,
    light_scale: float | None = None,
) -> OpticsFit:
    """`target` holds `shapes`, and the labels are the source's. A given `light_scale` is kept."""
    prior = np.array([math.log(light_scale or 1), 0, 0, 0])
    changes = [[], [1]] if light_scale else [[], [0], [1], [0, 1]]
    values = prior.copy()
    for _ in range(_ROUNDS):
        scale, spill = math.exp(values[0]), values[1]
        base, *steps = (source(*optics) for optics in stepped(scale, spill))
        moments = Moments(target, base, np.log(energy_tev), is_gamma)
        here, residual, slopes = _settled(moments, base, steps, values, prior)
        values = _step(here, residual, slopes, prior, [*changes[-1], 2, 3], prior)[0]
        if np.abs(values - here)[:2].max() < _SETTLED:
            break
    # What the optics cannot explain widens the errors, and so holds the result near the prior.
    misfit = _misfit(residual, slopes)
    residual, slopes = residual / max(misfit, 1), slopes / max(misfit, 1)
    tries = [_step(here, residual, slopes, prior, [*change, 2, 3], prior) for change in changes]
    costs = [cost + _EVIDENCE * len(c) for (_, cost), c in zip(tries, changes, strict=True)]
    values = tries[int(np.argmin(costs))][0]
    errors = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes + np.diag(_PRIOR_WIDTHS**-2))))
    scale = math.exp(values[0])
    found = scale, 0 if light_scale else scale * errors[0], values[1], errors[1], values[3], misfit
    return OpticsFit(*(round(float(value), 4) for value in found))


def stepped(light_scale: float, spill: float) -> list[tuple[float, float]]:
    """These optics, and the two beside them from which slopes are taken."""
    brighter, wider = light_scale * math.exp(STEPS[0]), spill + float(STEPS[1])
    return [(light_scale, spill), (brighter, spill), (light_scale, wider)]


def compare_optics(
    target: np.ndarray, source: np.ndarray, energy_tev: np.ndarray, is_gamma: np.ndarray
) -> tuple[OpticsFit, np.ndarray, np.ndarray]:
    """How the target departs from a source's `stepped` shapes, to first order.

    Also returns weights for the source and a mask of the target that make their light alike.
    """
    base, *steps = source
    moments, prior = Moments(target, base, np.log(energy_tev), is_gamma), np.zeros(4)
    values, residual, slopes = _settled(moments, base, steps, prior, prior)
    covariance = np.linalg.inv(slopes.T @ slopes + np.diag(_PRIOR_WIDTHS**-2))
    change, misfit = covariance @ slopes.T @ residual, _misfit(residual, slopes)
    scale, errors = math.exp(change[0]), np.sqrt(np.diag(covariance) * max(misfit, 1))
    found = scale, scale * errors[0], change[1], errors[1], values[3], misfit
    weights = np.zeros(len(base))
    weights[moments.is_usable(base)] = moments.weighted(base, *values[2:])[0]
    return OpticsFit(*map(float, found)), weights, moments.is_usable(target)


def _settled(
    moments: Moments,
    base: np.ndarray,
    steps: list[np.ndarray],
    values: np.ndarray,
    prior: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last two values need no new images, so they are fitted first."""
    values = _step(values, *moments.compare(base, steps, values), prior, [2, 3], values)[0]
    return values, *moments.compare(base, steps, values)


def _misfit(residual: np.ndarray, slopes: np.ndarray) -> float:
    left = residual - slopes @ np.linalg.lstsq(slopes, residual, rcond=None)[0]
    return float(left @ left) / (len(left) - slopes.shape[1])


def _step(
    values: np.ndarray,
    residual: np.ndarray,
    slopes: np.ndarray,
    prior: np.ndarray,
    free: list[int],
    held: np.ndarray,
) -> tuple[np.ndarray, float]:
    """One Gauss-Newton step of the `free` values, the others set to `held`, and its χ²."""
    design = np.vstack([slopes, np.diag(1 / _PRIOR_WIDTHS)])
    wanted = np.append(residual, (prior - values) / _PRIOR_WIDTHS) - design @ (held - values)
    bounds = (_LOWEST - held)[free], (_HIGHEST - held)[free]
    solved = lsq_linear(design[:, free], wanted, bounds, method="bvls")
    moved = held.copy()
    moved[free] += solved.x
    return moved, 2 * solved.cost
