"""Mean images as a table over energy, impact and depth, and the pixel likelihood on top of it."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from gammabridge.likelihood.cutouts import Pixels
from gammabridge.likelihood.pixel import PixelLikelihood, Response
from gammabridge.likelihood.pixel_model import N_COORDINATES, Costs, Placed
from gammabridge.likelihood.splines import KEEPING_NAN, Axis, blend, locate
from gammabridge.likelihood.trends import SHOWER_AXES, SHOWER_SHAPE

IMAGE_AXES = Axis(-2.4, 0.17, 30), Axis(0.0, 0.28, 12)
LOG_LIGHT_RANGE = -8.0, 11.0


@dataclass(frozen=True)
class Templates:
    log_light: np.ndarray  # in photoelectrons, over the shower's axes and the image's
    response: Response

    def __post_init__(self) -> None:
        if self.log_light.shape != (*SHOWER_SHAPE, *(axis.size for axis in IMAGE_AXES)):
            raise ValueError("the templates have the wrong shape")

    def light(self, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
        """ln μ of each pixel, and its slopes."""
        table = np.ascontiguousarray(self.log_light, np.float32).reshape(*SHOWER_SHAPE, -1)
        return _interpolate(table, SHOWER_AXES, IMAGE_AXES, placed)

    def judge(self, pixels: Pixels) -> "_Judge":
        return _Judge(self, PixelLikelihood(pixels, self.response))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"log_light": self.log_light}


@dataclass(frozen=True)
class _Judge:
    templates: Templates
    likelihood: PixelLikelihood

    def costs(self, placed: Placed) -> Costs:
        log_light, slopes = self.templates.light(placed)
        return Costs(*self.likelihood(placed.places, log_light), slopes)

    def surprise(self, placed: Placed) -> np.ndarray:
        pixels = placed.places, self.templates.light(placed)[0]
        return self.likelihood(*pixels).cost - self.likelihood.expected_cost(*pixels)


@njit(cache=True, nogil=True, fastmath=KEEPING_NAN, error_model="numpy")
def _interpolate(
    table: np.ndarray, shower_axes: tuple, image_axes: tuple, placed: Placed
) -> tuple[np.ndarray, np.ndarray]:
    showers, ends, _, positions = placed
    log_light, slopes = np.empty(len(positions)), np.empty((len(positions), N_COORDINATES))
    image, width = np.empty((4, table.shape[3]), np.float32), image_axes[1].cells + 2
    for row in range(len(showers)):
        blend(table, shower_axes, showers[row], image)
        for pixel in range(ends[row], ends[row + 1]):
            i, a, da = locate(image_axes[0], positions[pixel, 0])
            j, b, db = locate(image_axes[1], abs(positions[pixel, 1]))
            value = along = across = energy = impact = depth = 0.0
            for m in range(3):
                for n in range(3):
                    node, weight = np.uint64((i + m) * width + j + n), a[m] * b[n]
                    value += weight * image[0, node]
                    along += da[m] * b[n] * image[0, node]
                    across += a[m] * db[n] * image[0, node]
                    energy += weight * image[1, node]
                    impact += weight * image[2, node]
                    depth += weight * image[3, node]
            log_light[pixel] = value
            slopes[pixel, 0] = along
            slopes[pixel, 1] = across * math.copysign(1, positions[pixel, 1])
            slopes[pixel, 2], slopes[pixel, 3], slopes[pixel, 4] = energy, impact, depth
    return log_light, slopes
