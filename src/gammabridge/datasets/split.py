"""Splitting simulations by shower, since each shower is reused for many images."""

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Truth

MIN_SHOWERS = 10

_GOLDEN = 2_654_435_761  # 2**32 over the golden ratio, as in Fibonacci hashing
_SAME_POINTING = 0.02  # in radians of altitude, and in the sine of the azimuth


def held_out_showers(truth: Truth, fraction: float) -> np.ndarray:
    """A mask of about `fraction` of the showers, evenly spread in energy.

    Images of one shower share its exact energy in every file format, whatever their ids.
    """
    _, shower = np.unique(truth.energy_tev, return_inverse=True)
    return np.floor((shower + 1.5) * fraction) > np.floor((shower + 0.5) * fraction)


def validation_showers(truth: Truth, fraction: float) -> np.ndarray:
    """A mask of about `fraction` of the showers, by a hash of each one's energy.

    So a network that goes on from another, on a part of its source, holds out none that it saw.
    """
    bits = truth.energy_tev.astype(np.float32).view(np.uint32)
    return bits * np.uint32(_GOLDEN) < fraction * 2.0**32


def point_differently(pointing: np.ndarray, is_gamma: np.ndarray) -> bool:
    """Whether either class has a pointing that the other lacks, which would give labels away."""
    a, b = (np.unique(pointing[rows].round(3), axis=0)[:2000] for rows in (is_gamma, ~is_gamma))
    apart = np.abs(a[:, None] - b).max(axis=2)
    return bool(max(apart.min(axis=0).max(), apart.min(axis=1).max()) > _SAME_POINTING)


def require_both_classes(truth: Truth) -> None:
    for name, is_member in (("gammas", truth.is_gamma), ("protons", ~truth.is_gamma)):
        showers = len(np.unique(truth.energy_tev[is_member]))
        if showers < MIN_SHOWERS:
            held = f"only {showers} distinct showers of {name}" if showers else f"no {name}"
            raise GammabridgeError(
                f"The source holds {held} to train on. Give simulations of both gammas and "
                f"protons, with at least {MIN_SHOWERS} showers of each."
            )
