"""The shapes of images, and how their means differ between two domains at equal light."""

import numpy as np

from gammabridge.core.events import EventBatch
from gammabridge.core.tasks import INTENSITY
from gammabridge.image.views import ACROSS, ALONG, view_events

# Over which slopes are taken: in log light, spill, the spectrum's tilt and the share of gammas.
STEPS = np.array([0.12, 0.12, -0.1, 0.05])

_LIGHT, _SHAPE, _RADIUS = 1, slice(1, 5), 5
_FAINT_SHARE = 0.3  # dropped, since near their thresholds the two domains hold other showers
_MAX_RADIUS_DEG = 1.7
_KNOTS, _KNOT_WIDTH = (0.02, 0.1, 0.25, 0.45, 0.65, 0.8, 0.92, 0.98), 0.35
_FEWEST_WAVES, _WAVES, _WAVELENGTH = 10, 60, 1.6
_EVENTS_A_WAVE = 100  # with more functions, the slopes are mostly noise and the fit stalls
_MIN_ROWS = 100


class TooFewShowersError(Exception):
    """Too few bright, contained images are common to both domains."""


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


class Moments:
    """Means of smooth functions of the shape, with the source weighted to the target's light."""

    def __init__(
        self, target: np.ndarray, source: np.ndarray, log_energy: np.ndarray, is_gamma: np.ndarray
    ) -> None:
        self._log_energy, self._is_gamma = log_energy, is_gamma
        light = (table[:, : _LIGHT + 1] for table in (target, source[~is_gamma]))
        self._lowest = np.max([np.quantile(v, _FAINT_SHARE, axis=0) for v in light], axis=0)
        target = target[self.is_usable(target)]
        self._centre, self._spread = target.mean(axis=0), target.std(axis=0) + 1e-6
        self._knots = np.quantile(self._standard(target)[:, : _LIGHT + 1], _KNOTS, axis=0)
        rng = np.random.default_rng(0)
        fewest = min(len(target), self.is_usable(source).sum())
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
        weights, light, functions = self.weighted(base, tilt, gammas)
        mean = weights @ functions
        changed = [self.weighted(table, tilt, gammas) for table in steps]
        changed.append(self.weighted(base, tilt + STEPS[2], gammas))
        changed.append(self.weighted(base, tilt, gammas + STEPS[3]))
        slopes = np.column_stack([w @ f - mean for w, _, f in changed]) / STEPS
        # Only the scatter at a given light counts, since the light itself is matched.
        roots = np.sqrt(weights)[:, None]
        known, scatter = roots * light, roots * (functions - mean)
        ridge = 1e-9 * np.eye(light.shape[1])
        scatter -= known @ np.linalg.solve(known.T @ known + ridge, known.T @ scatter)
        covariance = scatter.T @ scatter + 1e-3 * np.eye(len(mean))
        root = np.linalg.cholesky(covariance * (weights @ weights + 1 / self._n_target))
        return np.linalg.solve(root, self._wanted - mean), np.linalg.solve(root, slopes)

    def weighted(
        self, table: np.ndarray, tilt: float, gammas: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_usable = self.is_usable(table)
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

    def is_usable(self, table: np.ndarray) -> np.ndarray:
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
