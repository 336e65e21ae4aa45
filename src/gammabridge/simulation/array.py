"""Where the simulated telescopes stand."""

import numpy as np

MAX_TELESCOPES = 4

# LST-1 to LST-4 on La Palma: north, west and up, from the array's centre.
_POSITIONS_M = np.array(
    [(-70.9, -52.3, 10.4), (-35.3, 65.9, -2.1), (75.3, 50.2, -6.4), (30.9, -63.8, -1.8)]
)


def positions_m(n_telescopes: int) -> np.ndarray:
    """A telescope on its own stands at the centre."""
    return _POSITIONS_M[:n_telescopes] if n_telescopes > 1 else np.zeros((1, 3))
