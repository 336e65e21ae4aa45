"""An image as its brightest patches, for a transformer. No pixel is resampled."""

import math

import numpy as np
from numba import njit

from gammabridge.instrument.patches import PATCH_PIXELS, Patches

# The channels of a token: each pixel's charge, time and absence, then where the patch is.
CHARGES, TIMES, ABSENT, PLACE = slice(0, 7), slice(7, 14), slice(14, 21), slice(21, 26)
OFFSETS = slice(21, 23)  # from the light's centre; the rest of PLACE is in the camera
N_CHANNELS = 26
CHARGE_UNIT_PE, MAX_LAG_NS, NEAR_DEG = 4.0, 10.0, 0.4

_TIMES, _ABSENT, _PLACE = TIMES.start, ABSENT.start, PLACE.start  # numba takes no global slices


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def fill_tokens(
    charge: np.ndarray,
    time: np.ndarray,
    excess: np.ndarray,
    weight: np.ndarray,
    zero_ns: float,
    width: float,
    origin: np.ndarray,
    axes: np.ndarray,
    patches: Patches,
    image: np.ndarray,
    sources: np.ndarray,
) -> None:
    """`image` is (channel, token, 1), and `sources` gets each token's pixels."""
    n_patches = len(patches.pixels)
    # Confirmed light first, and of the others those nearest to it.
    ranks = np.empty(n_patches, np.float32)
    for patch in range(n_patches):
        light = 0.0
        for pixel in patches.pixels[patch]:
            light += weight[pixel]
        apart2 = (patches.x_deg[patch] - origin[0]) ** 2 + (patches.y_deg[patch] - origin[1]) ** 2
        ranks[patch] = apart2 - light
    # The lattice's own turns and mirrors bring each patch to within 30° of the view's axes.
    turn = math.atan2(axes[0, 1], axes[0, 0]) - patches.turn_rad
    first = math.floor(turn * 3 / math.pi + 0.5)
    sense = 1 if axes[0, 0] * axes[1, 1] > axes[0, 1] * axes[1, 0] else -1
    image[_ABSENT:_PLACE, n_patches:] = 1
    for token in range(min(image.shape[1], n_patches)):
        patch = int(ranks.argmin())
        ranks[patch] = 1e30
        for place in range(PATCH_PIXELS):
            pixel = patches.pixels[patch, 1 + (first + sense * (place - 1)) % 6 if place else 0]
            sources[token, place] = pixel
            if pixel == len(charge) or charge[pixel] == 0:
                image[_ABSENT + place, token, 0] = 1
                continue
            power = max(excess[pixel], 0.0) ** 2
            lag = min(max(time[pixel] - zero_ns, -MAX_LAG_NS), MAX_LAG_NS)
            image[place, token, 0] = excess[pixel] / CHARGE_UNIT_PE
            image[_TIMES + place, token, 0] = 0.6 * lag * power / (power + 9 * width * width)
        x, y = patches.x_deg[patch], patches.y_deg[patch]
        for axis in range(2):
            along_x, along_y = axes[axis, 0], axes[axis, 1]
            offset = (x - origin[0]) * along_x + (y - origin[1]) * along_y
            image[_PLACE + axis, token, 0] = offset / NEAR_DEG
            image[_PLACE + 2 + axis, token, 0] = x * along_x + y * along_y
        image[_PLACE + 4, token, 0] = 3 * sense * (turn - first * math.pi / 3)
