"""Coarse pictures of the whole camera, with no cleaning and no subtraction of the noise."""

import math
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from gammabridge.core.events import Camera, EventBatch
from gammabridge.core.tasks import OVERVIEW_SIDE as SIDE

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_PERIOD_NS = 12.0  # as phases, times need no zero, and those of noise cancel


def overview(events: EventBatch) -> np.ndarray:
    """(event, picture and cell)."""
    means = cell_means(events.camera)
    return np.concatenate([term @ means for term in pixel_terms(*events.images(), np)], axis=1)


def pixel_terms(charge: Any, time: Any, library: ModuleType) -> list[Any]:
    """What each picture is the mean of. For arrays and for tensors."""
    light, phase = charge.clip(min=0), time * (2 * math.pi / _PERIOD_NS)
    return [charge, charge * charge, light, light * library.cos(phase), light * library.sin(phase)]


@lru_cache(maxsize=16)
def cell_means(camera: Camera) -> "csr_array":
    """(pixel, cell). Cells at the rim, which hold few pixels, count for less."""
    from scipy.sparse import csr_array  # slow to import, and only an autoencoder needs it

    places = np.array([camera.pixel_x_m, camera.pixel_y_m])
    # The odd offset keeps pixels off the borders, where a file's rounding would move them.
    row, column = ((places / (1.01 * np.abs(places).max()) + 1.0037) * SIDE / 2).astype(int)
    cell = row * SIDE + column
    counts = np.bincount(cell)
    shares = (1 / np.maximum(counts, np.median(counts[cell]))[cell]).astype(np.float32)
    return csr_array((shares, (np.arange(len(cell)), cell)), (len(cell), SIDE**2))
