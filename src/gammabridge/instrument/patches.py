"""A hexagonal camera as patches of seven pixels. For an LST these are its 265 modules."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gammabridge.core.events import Camera
from gammabridge.instrument.lattice import lattice_of

PATCH_PIXELS = 7

_STEPS = np.array([(0, 0), (1, 0), (0, 1), (-1, 1), (-1, 0), (0, -1), (1, -1)])


class Patches(NamedTuple):
    pixels: np.ndarray  # (patch, 7): the centre, then around it from +x to +y. n_pixels: none there
    x_deg: np.ndarray  # of each centre
    y_deg: np.ndarray
    turn_rad: float  # the direction of the first pixel around a centre


@lru_cache(maxsize=16)
def patches_of(camera: Camera) -> Patches:
    """Of the 14 ways to tile the lattice, the one with the fewest patches."""
    lattice = lattice_of(camera)
    to_degrees = np.linalg.inv(lattice.to_cell[:, :2].astype(float))
    is_pixel = np.pad(lattice.pixel_at, 1, constant_values=camera.n_pixels)
    cells = np.argwhere(np.ones_like(lattice.pixel_at))
    angles = np.angle(_STEPS[1:] @ to_degrees.T @ [1, 1j] * np.exp(0.01j)) % (2 * np.pi)
    steps = _STEPS[np.append(0, 1 + np.argsort(angles))]
    tilings = []
    for twist in (3, 5):
        for shift in range(PATCH_PIXELS):
            centres = cells[cells @ [1, twist] % PATCH_PIXELS == shift]
            around = centres[:, None] + steps + 1
            pixels = is_pixel[around[..., 0], around[..., 1]]
            is_used = (pixels < camera.n_pixels).any(axis=1)
            x, y = to_degrees @ (centres[is_used] - lattice.to_cell[:, 2]).T
            # By position throughout, so that a file's pixel order does not matter.
            order = np.lexsort((y.round(3), x.round(3)))
            key = len(x), *np.column_stack([x, y])[order].round(3).ravel()
            tilings.append((key, pixels[is_used][order], x[order], y[order]))
    _, pixels, x, y = min(tilings, key=lambda tiling: tiling[0])
    return Patches(pixels, x.astype(np.float32), y.astype(np.float32), float(angles.min() - 0.01))
