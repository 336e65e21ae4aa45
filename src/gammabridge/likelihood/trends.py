"""Where a gamma's light falls, and how its arrival time runs, for each kind of shower.

A shower, as one telescope sees it, is three numbers: ln E, the impact on a scale that is finest
near the telescope, and a depth. Few DL1 files know X_max, so the depth is read off the image: the
deeper the maximum, the further the light's centre lies from the source. It is unit normal.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gammabridge.likelihood.arrival import N_TERMS
from gammabridge.likelihood.splines import Axis, Smoother, look_up

IMPACT_SCALE_M = 150.0
SHOWER_AXES = Axis(-5.5, 1.0, 11), Axis(0.0, 0.1, 26), Axis(-4.0, 4 / 3, 6)
SHOWER_SHAPE = tuple(axis.size for axis in SHOWER_AXES)
ENERGY, IMPACT, DEPTH = range(3)
CENTRE, TIMING, LOG_TIMING_SPREAD = 0, slice(1, 1 + N_TERMS), slice(1 + N_TERMS, None)
N_TRENDS = 1 + 2 * N_TERMS
TIMING_FREEDOM = 4.0  # of the Student distribution that the terms of the arrival time follow

_STIFFNESS, _LOG_VARIANCES = 1.0, (-6, 10)
_MARGINS = np.array([0.5, 0.1, 0.0])  # beyond the training events, to the limits of a fit


def impact_coordinate(impact_m: np.ndarray) -> np.ndarray:
    return np.arcsinh(impact_m / IMPACT_SCALE_M)


def impact_of(coordinate: np.ndarray) -> np.ndarray:
    return IMPACT_SCALE_M * np.sinh(coordinate)


@dataclass(frozen=True)
class Trends:
    table: np.ndarray  # (*SHOWER_SHAPE, N_TRENDS)
    limits: np.ndarray  # (2, 3): the showers that training covered

    def __post_init__(self) -> None:
        if self.table.shape != (*SHOWER_SHAPE, N_TRENDS) or self.limits.shape != (2, 3):
            raise ValueError("the trends have the wrong shape")

    def __call__(self, showers: np.ndarray) -> np.ndarray:
        """(shower, 4, N_TRENDS): each trend, and its slope along the three axes."""
        table = np.ascontiguousarray(self.table, np.float32)
        return look_up(table, SHOWER_AXES, np.ascontiguousarray(showers, float)).astype(float)

    @classmethod
    def learn(
        cls, showers: np.ndarray, centre_deg: np.ndarray, timing: np.ndarray, errors: np.ndarray
    ) -> Self:
        """`centre_deg` and `timing` are measured away from the true source."""
        supple, stiff = (Smoother(SHOWER_AXES, showers, k * _STIFFNESS) for k in (1, 30))
        centre, _ = supple.fit(centre_deg, np.ones(len(showers)))
        terms = [
            _student_fit(supple, stiff, *term) for term in zip(timing.T, errors.T, strict=True)
        ]
        means, spreads = zip(*terms, strict=True)
        table = np.stack([centre, *means, *spreads], axis=-1).astype(np.float32)
        ends = np.array([[a.low + a.step / 2, a.high - a.step / 2] for a in SHOWER_AXES]).T
        limits = np.array([showers.min(axis=0) - _MARGINS, showers.max(axis=0) + _MARGINS])
        limits = limits.clip(*ends)
        limits[0, IMPACT], limits[:, DEPTH] = 0, ends[:, DEPTH]
        return cls(table, limits)


def _student_fit(
    supple: Smoother, stiff: Smoother, values: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Tables of the values' middle, and of the log of the spread that `errors` do not explain."""
    variance = np.full(len(values), np.median(np.abs(values - np.median(values))) ** 2 / 2 + 1e-3)
    trust = np.ones(len(values))
    for _ in range(4):
        total = variance + errors**2
        middle, expected = supple.fit(values, trust / total)
        squares = (values - expected) ** 2 / total
        trust = (TIMING_FREEDOM + 1) / (TIMING_FREEDOM + squares)
        share = (variance / total).clip(0.2)
        # One step of Fisher scoring.
        table, fitted = stiff.fit(np.log(variance) + 1.5 * (trust * squares - 1) / share, share**2)
        variance = np.exp(fitted.clip(*_LOG_VARIANCES))
    return middle, table.clip(*_LOG_VARIANCES) / 2


def with_depths(log_energy: np.ndarray, impact_m: np.ndarray, centre_deg: np.ndarray) -> np.ndarray:
    """(shower, 3). Its depth ranks a centre among those of like energy and impact."""
    from scipy.special import ndtri

    points = np.column_stack([log_energy, impact_coordinate(impact_m)])
    smoother, spread = Smoother(SHOWER_AXES[:2], points, 10 * _STIFFNESS), np.ones(len(points))
    for _ in range(2):
        miss = centre_deg - smoother.fit(centre_deg, spread**-2)[1]
        spread = smoother.fit(np.abs(miss), spread**-2)[1].clip(0.01)
    rank = (miss / spread).argsort().argsort()
    return np.column_stack([points, ndtri((rank + 0.5) / len(rank))])
