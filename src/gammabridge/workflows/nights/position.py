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
    middles = [
        mean_position(*np.array([place, other]).T)
        for place in places
        for other in places[
            np.abs(distance_deg(*places.T, place) - 2 * _WOBBLE_DEG) < _TOLERANCE_DEG
        ]
    ]
    if middles:
        middle = mean_position(*np.array(middles).T)
        if np.abs(distance_deg(*places.T, middle) - _WOBBLE_DEG).max() < _TOLERANCE_DEG:
            return round(middle[0], 4), round(middle[1], 4)
    if "ra_deg" in simulated:
        return simulated["ra_deg"], simulated["dec_deg"]
    raise GammabridgeError(
        f"The pointings do not wobble by {_WOBBLE_DEG}° around one source, so its position is "
        "unknown. Run the same command with --ra and --dec: DL2 and DL3 are kept."
    )
