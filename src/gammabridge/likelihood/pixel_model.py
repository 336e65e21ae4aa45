"""What the fitter needs of a method: each pixel's cost, for a shower and a place in its image."""

from typing import NamedTuple, Protocol

import numpy as np

from gammabridge.likelihood.cutouts import Pixels

# A pixel's place is asinh(distance / scale): from the light's centre along the axis, and across.
ALONG_SCALE_DEG, ACROSS_SCALE_DEG = 0.4, 0.12
N_COORDINATES = 5  # those two, and the shower's three


class Placed(NamedTuple):
    """The pixels of several images, end to end, each image under one hypothesis."""

    showers: np.ndarray  # (image, 3)
    ends: np.ndarray  # of each image's pixels, after a leading zero
    places: np.ndarray  # in `Pixels`
    positions: np.ndarray  # (pixel, [along, across])


class Costs(NamedTuple):
    """A pixel's gradient is `pull` times `slopes`, and its curvature `information` times two."""

    cost: np.ndarray
    pull: np.ndarray
    information: np.ndarray
    slopes: np.ndarray  # (pixel, N_COORDINATES)


class Judge(Protocol):
    def costs(self, placed: Placed) -> Costs: ...

    def surprise(self, placed: Placed) -> np.ndarray:
        """Each pixel's cost, less what it would be on average in a gamma's image."""


class PixelModel(Protocol):
    def judge(self, pixels: Pixels) -> Judge: ...

    def arrays(self) -> dict[str, np.ndarray]: ...
