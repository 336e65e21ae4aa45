"""A coarse picture of the whole camera, with no cleaning and no subtraction of the noise."""

from functools import lru_cache

import numpy as np

from gammabridge.core.events import Camera, EventBatch
from gammabridge.core.tasks import OVERVIEW

UNIT_PE = 8.0


def overview(events: EventBatch) -> np.ndarray:
    """(event, cell): the mean charge, compressed."""
    return np.arcsinh(events.images()[0] @ cell_means(events.camera) / np.float32(UNIT_PE))


@lru_cache(maxsize=16)
def cell_means(camera: Camera) -> np.ndarray:
    """(pixel, cell). Cells at the rim, which hold few pixels, count for less."""
    places = np.array([camera.pixel_x_m, camera.pixel_y_m])
    # The odd offset keeps pixels off the borders, where a file's rounding would move them.
    row, column = ((places / (1.01 * np.abs(places).max()) + 1.0037) * OVERVIEW / 2).astype(int)
    cell = row * OVERVIEW + column
    counts = np.bincount(cell)
    shares = 1 / np.maximum(counts, np.median(counts[cell]))[cell]
    return ((cell[:, None] == np.arange(OVERVIEW**2)) * shares[:, None]).astype(np.float32)
