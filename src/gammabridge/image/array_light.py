"""How bright an array event is."""

from collections.abc import Iterable

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.image.hillas import cleaned_intensity_pe


def mean_over_images(n_events: int, parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each part is a telescope's array events, and its values. NaN values do not count."""
    total, count = np.zeros((2, n_events))
    for rows, values in parts:
        total[rows] += np.nan_to_num(values)
        count[rows] += np.isfinite(values)
    return total / np.where(count, count, np.nan)


def mean_intensity_pe(array: ArrayBatch) -> np.ndarray:
    """Of the images that survive the standard cleaning. Every cut on an array uses this."""
    intensities = map(cleaned_intensity_pe, array.images)
    return mean_over_images(len(array), zip(array.rows, intensities, strict=True))
