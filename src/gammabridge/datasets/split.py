"""Splitting simulations by shower, since each shower is reused for many images."""

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Truth

MIN_SHOWERS = 10


def held_out_showers(truth: Truth, fraction: float) -> np.ndarray:
    """A mask of about `fraction` of the showers, evenly spread in energy.

    Images of one shower share its exact energy in every file format, whatever their ids.
    """
    _, shower = np.unique(truth.energy_tev, return_inverse=True)
    return np.floor((shower + 1.5) * fraction) > np.floor((shower + 0.5) * fraction)


def require_both_classes(truth: Truth) -> None:
    for name, is_member in (("gammas", truth.is_gamma), ("protons", ~truth.is_gamma)):
        showers = len(np.unique(truth.energy_tev[is_member]))
        if showers < MIN_SHOWERS:
            held = f"only {showers} distinct showers of {name}" if showers else f"no {name}"
            raise GammabridgeError(
                f"The source holds {held} to train on. Give simulations of both gammas and "
                f"protons, with at least {MIN_SHOWERS} showers of each."
            )
