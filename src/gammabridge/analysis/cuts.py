"""Which events go into DL3, and into the response that serves them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Predictions

RECO_EDGES_TEV = 0.02 * 10 ** (np.arange(-1, 20) / 5)
MIN_INTENSITY_PE = 50.0
PLAIN_GAMMANESS = 0.7

_ABOVE_PEAK = 1.3
_PEAK_EDGES_PE = np.geomspace(20, 1000, 52)
_MIN_PEAK_EVENTS = 1000


@dataclass(frozen=True)
class Cuts:
    """Each array has a value for each bin of reconstructed energy."""

    edges_tev: np.ndarray
    gammaness: np.ndarray
    min_intensity_pe: float
    radius_deg: np.ndarray | None = None  # only for a point-like response
    errors_deg: np.ndarray | None = None  # (bin, [low, high]): an event class's direction errors

    @classmethod
    def plain(cls, gammaness: float, min_intensity_pe: float) -> Self:
        return cls(np.array([0, np.inf]), np.array([gammaness]), min_intensity_pe)

    def bins(self, energy_tev: np.ndarray) -> np.ndarray:
        """The outermost bins reach on without end."""
        return np.searchsorted(self.edges_tev[1:-1], energy_tev, "right")

    def passed_by(self, found: Predictions) -> np.ndarray:
        """The radius is not among these cuts: it is drawn later, around each position."""
        is_bright = np.nan_to_num(found.intensity_pe) >= self.min_intensity_pe
        bins = self.bins(found.energy_tev)
        is_kept = found.is_valid & is_bright & (found.gammaness >= self.gammaness[bins])
        if self.errors_deg is not None:
            error_deg, (low, high) = direction_errors(found), self.errors_deg[bins].T
            is_kept &= (error_deg >= low) & (error_deg < high)
        return is_kept

    def is_near(self, theta_deg: np.ndarray, energy_tev: np.ndarray) -> np.ndarray:
        assert self.radius_deg is not None
        return np.asarray(theta_deg < self.radius_deg[self.bins(energy_tev)])

    def same_as(self, other: Self) -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(a, b) for a, b in pairs)


def direction_errors(found: Predictions) -> np.ndarray:
    if found.direction_error_deg is None and found.is_valid.any():
        raise GammabridgeError(
            "Event classes need each event's direction error, which this model does not give. "
            "Train compact or prime, or another network with errors: true."
        )
    return np.zeros(len(found)) if found.direction_error_deg is None else found.direction_error_deg


def intensity_threshold_pe(intensity_pe: np.ndarray) -> float:
    """Just above the spectrum's peak, below which no simulation follows the real trigger."""
    counts, edges = np.histogram(intensity_pe[np.isfinite(intensity_pe)], _PEAK_EDGES_PE)
    if counts.sum() < _MIN_PEAK_EVENTS:
        return MIN_INTENSITY_PE
    smooth = np.convolve(counts / np.sqrt(np.diff(edges)), [1, 2, 3, 2, 1], "same")
    return max(MIN_INTENSITY_PE, 10.0 * round(_ABOVE_PEAK * edges[smooth.argmax() + 1] / 10))
