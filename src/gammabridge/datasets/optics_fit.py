"""Finding the optics under which simulated showers look like the target's cosmic rays.

It is a method of moments. The spectrum, the trigger threshold and the share of gammas are left
free, so that only the relation between an image's brightness and its shape speaks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from gammabridge.core.events import EventBatch
from gammabridge.core.tasks import INTENSITY
from gammabridge.image.views import ACROSS, ALONG, view_events

# The logarithm of the light scale, the spill, a tilt of the spectrum and the share of gammas.
_PRIOR_WIDTHS = np.array([0.3, 0.3, 1.0, 1.0])
_STEPS = np.array([0.12, 0.12, -0.1, 0.05])
_LOWEST, _HIGHEST = np.array([-1.0, 0.0, -2.0, 0.0]), np.array([0.6, 0.7, 1.0, 0.9])
_ROUNDS, _SETTLED = 5, 0.03
_EVIDENCE = 12.0  # the χ² that a change of the light or of the spill must gain to be believed

_LIGHT, _SHAPE, _RADIUS = 1, slice(1, 5), 5
_FAINT_SHARE = 0.3  # dropped, since near their thresholds the two domains hold other showers
_MAX_RADIUS_DEG = 1.7
_KNOTS, _KNOT_WIDTH = (0.02, 0.1, 0.25, 0.45, 0.65, 0.8, 0.92, 0.98), 0.35
_FEWEST_WAVES, _WAVES, _WAVELENGTH = 10, 60, 1.6
_EVENTS_A_WAVE = 100  # with more functions, the slopes are mostly noise and the fit stalls
_MIN_ROWS = 100

# (light scale, spill) to the `shapes` of the source under those optics
Retaker = Callable[[float, float], np.ndarray]


class TooFewShowersError(Exception):
    """Too few bright, contained images are common to both domains."""


@dataclass(frozen=True)
class OpticsFit:
    light_scale: float
    light_scale_error: float
    spill: float
    spill_error: float
    gamma_fraction: float
    misfit: float  # χ² for each degree of freedom: about one if these optics explain the target


def shapes(events: EventBatch) -> np.ndarray:
    """For each event the light near its centre, its intensity, length, width, peak and place."""
    view = view_events("aligned", events, (0, 0))
    light = view.images[:, 0]
    centre = light[:, ALONG // 2 - 3 : ALONG // 2 + 3, ACROSS // 2 - 3 : ACROSS // 2 + 3]
    columns = (
        np.log(np.maximum(np.sinh(centre).sum(axis=(1, 2)), 1)),
        view.context[:, [INTENSITY, 4, 5]],
        light.max(axis=(1, 2)),
        np.hypot(*view.origin_deg.T),
    )
    return np.column_stack(columns)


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
        base = source(scale, spill)
        moments = _Moments(target, base, np.log(energy_tev), is_gamma)
        steps = [source(scale * math.exp(_STEPS[0]), spill), source(scale, spill + _STEPS[1])]
        # The last two values need no new images, so they settle first.
        residual, slopes = moments.compare(base, steps, values)
        values = _step(values, residual, slopes, prior, [2, 3], values)[0]
        residual, slopes = moments.compare(base, steps, values)
        here = values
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


class _Moments:
    """Means of smooth functions of the shape, with the source weighted to the target's light."""

    def __init__(
        self, target: np.ndarray, source: np.ndarray, log_energy: np.ndarray, is_gamma: np.ndarray
    ) -> None:
        self._log_energy, self._is_gamma = log_energy, is_gamma
        light = (table[:, : _LIGHT + 1] for table in (target, source[~is_gamma]))
        self._lowest = np.max([np.quantile(v, _FAINT_SHARE, axis=0) for v in light], axis=0)
        target = target[self._is_usable(target)]
        self._centre, self._spread = target.mean(axis=0), target.std(axis=0) + 1e-6
        self._knots = np.quantile(self._standard(target)[:, : _LIGHT + 1], _KNOTS, axis=0)
        rng = np.random.default_rng(0)
        fewest = min(len(target), self._is_usable(source).sum())
        n_waves = min(_FEWEST_WAVES + fewest // _EVENTS_A_WAVE, _WAVES)
        self._waves = (rng.normal(size=(4, n_waves)) / _WAVELENGTH).astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, n_waves).astype(np.float32)
        self._light, self._wanted = (values.mean(axis=0) for values in self._expand(target))
        self._n_target = len(target)

    def compare(
        self, base: np.ndarray, steps: list[np.ndarray], values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Target minus source, and its slope in each value, in units of their errors."""
        tilt, gammas = values[2:]
        weights, light, functions = self._weighted(base, tilt, gammas)
        mean = weights @ functions
        changed = [self._weighted(table, tilt, gammas) for table in steps]
        changed.append(self._weighted(base, tilt + _STEPS[2], gammas))
        changed.append(self._weighted(base, tilt, gammas + _STEPS[3]))
        slopes = np.column_stack([w @ f - mean for w, _, f in changed]) / _STEPS
        # Only the scatter at a given light counts, since the light itself is matched.
        roots = np.sqrt(weights)[:, None]
        known, scatter = roots * light, roots * (functions - mean)
        ridge = 1e-9 * np.eye(light.shape[1])
        scatter -= known @ np.linalg.solve(known.T @ known + ridge, known.T @ scatter)
        covariance = scatter.T @ scatter + 1e-3 * np.eye(len(mean))
        root = np.linalg.cholesky(covariance * (weights @ weights + 1 / self._n_target))
        return np.linalg.solve(root, self._wanted - mean), np.linalg.solve(root, slopes)

    def _weighted(
        self, table: np.ndarray, tilt: float, gammas: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_usable = self._is_usable(table)
        light, functions = self._expand(table[is_usable])
        light -= self._light
        is_gamma, first = self._is_gamma[is_usable], np.exp(tilt * self._log_energy[is_usable])
        for is_member, share in ((is_gamma, gammas), (~is_gamma, 1 - gammas)):
            first[is_member] *= share / (first[is_member].sum() + 1e-30)
        factors = np.zeros(light.shape[1])
        for _ in range(20):  # Newton's method, for the least change that matches the light
            weights = first * np.exp(light @ factors)
            weights /= weights.sum()
            miss = weights @ light
            if np.abs(miss).max() < 1e-4:
                break
            curvature = (light * weights[:, None]).T @ light - np.outer(miss, miss)
            step = np.linalg.solve(curvature + 1e-4 * np.eye(len(miss)), miss)
            factors -= step / max(np.abs(light @ step).max() / 2, 1)
        return weights, light, functions

    def _is_usable(self, table: np.ndarray) -> np.ndarray:
        is_bright = (table[:, : _LIGHT + 1] > self._lowest).all(axis=1)
        is_usable = is_bright & (table[:, _RADIUS] < _MAX_RADIUS_DEG)
        if is_usable.sum() < _MIN_ROWS:
            raise TooFewShowersError
        return is_usable

    def _standard(self, table: np.ndarray) -> np.ndarray:
        return ((table - self._centre) / self._spread).clip(-5, 5).astype(np.float32)

    def _expand(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Functions of the light alone, and functions of the shape."""
        table = self._standard(table)
        steps = np.tanh((table[:, None, : _LIGHT + 1] - self._knots) / _KNOT_WIDTH)
        light = np.column_stack([steps.reshape(len(table), -1), table[:, _LIGHT]])
        waves = np.cos(table[:, _SHAPE] @ self._waves + self._phases)
        return light.astype(float), np.column_stack([table[:, _SHAPE], waves]).astype(float)
