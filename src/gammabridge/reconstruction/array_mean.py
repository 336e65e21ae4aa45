"""The plainest stereo reconstruction: a weighted mean of the telescopes' own results."""

from collections.abc import Iterable

import numpy as np

from gammabridge.core.events import Predictions
from gammabridge.instrument import frames


def weighted_mean(n_events: int, parts: Iterable[tuple[np.ndarray, Predictions]]) -> Predictions:
    """Each part is a telescope's: the array event of each of its rows, and their results."""
    weight_sum, log_energy, gammaness, light, lit = np.zeros((5, n_events))
    direction = np.zeros((n_events, 3))
    for rows, own in parts:
        light[rows] += np.nan_to_num(own.intensity_pe)
        lit[rows] += np.isfinite(own.intensity_pe)
        rows, own = rows[own.is_valid], own[own.is_valid]
        weight = np.fmax(own.intensity_pe, 1).astype(float)
        weight_sum[rows] += weight
        log_energy[rows] += weight * np.log(own.energy_tev)
        gammaness[rows] += weight * own.gammaness
        direction[rows] += weight[:, None] * frames.direction(own.alt_rad, own.az_rad)
    with np.errstate(invalid="ignore"):
        alt, az = frames.alt_az(direction / weight_sum[:, None])
        energy = np.exp(log_energy / weight_sum)
        return Predictions(energy, alt, az, gammaness / weight_sum, light / lit)
