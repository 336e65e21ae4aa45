"""Where a night's source is, if the user does not say."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gammabridge.analysis.detection import Position
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.runs import Run
from gammabridge.instrument.sky import distance_deg, mean_position

_WOBBLE_DEG, _TOLERANCE_DEG = 0.4, 0.05


def source_position(runs: Sequence[Run], simulated: dict[str, Any]) -> Position:
    """The middle of opposite wobble pointings. A simulated night may also name its target."""
    places = np.array([run.pointing_deg for run in runs])

    def is_at(distance: float, centre: Sequence[float]) -> np.ndarray:
        return np.abs(distance_deg(places[:, 0], places[:, 1], centre) - distance) < _TOLERANCE_DEG

    pairs = ((place, other) for place in places for other in places[is_at(2 * _WOBBLE_DEG, place)])
    middles = [mean_position(*np.array(pair).T) for pair in pairs]
    if middles:
        middle = mean_position(*np.array(middles).T)
        if is_at(_WOBBLE_DEG, middle).all():
            return round(middle[0], 4), round(middle[1], 4)
    if "ra_deg" in simulated:
        return simulated["ra_deg"], simulated["dec_deg"]
    raise GammabridgeError(
        f"The pointings do not wobble by {_WOBBLE_DEG}° around one source, so its position is "
        "unknown. Run the same command with --ra and --dec: DL2 and DL3 are kept."
    )
