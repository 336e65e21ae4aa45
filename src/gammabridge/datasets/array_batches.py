"""Training batches of array events."""

from typing import Any

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.datasets.batches import PEDESTAL_BLUR, TARGET, Batch, Batches, labels_in_view
from gammabridge.image.array_light import mean_intensity_pe
from gammabridge.image.array_view import view_array
from gammabridge.image.views import PEDESTAL, image_shape

_DROP_OUT = 0.1  # of the events lose one image, so that a telescope may fail


class ArrayBatches(Batches):
    """Its `TrainingData` holds `ArrayStore`s and `ArrayChanges`."""

    _data: Any

    def _labelled(self, rows: np.ndarray, changes: Any, draw: int) -> Batch:
        array = self._data.source.take(np.sort(rows))
        array = self._thinned(array, draw) if draw else array
        array = changes.apply(array, draw + 1) if changes else array
        view, leads = view_array(self._view, array, self.airmass_range)
        if PEDESTAL in self._view:  # as for single images
            channels = image_shape(self._view)[0]
            pedestals = view.images[:, channels - 1 :: channels]
            shape = *pedestals.shape[:2], 1, 1
            pedestals += np.random.default_rng(draw).normal(0, PEDESTAL_BLUR, shape)
        return Batch(view.images, view.context, labels_in_view(leads, view, self.particles))

    def _intensity_pe(self, rows: np.ndarray) -> np.ndarray:
        return mean_intensity_pe(self._data.source.take(rows))

    def _with_target(self, batch: Batch, target: Any, step: int) -> Batch:
        if target is None:
            return batch
        array = target.take(np.sort(self._positions(TARGET, len(target), step)))
        view, _ = view_array(self._view, self._thinned(array, step), self.airmass_range)
        images, context = _stacked(batch.images, view.images), _stacked(batch.context, view.context)
        return Batch(images, context, batch.labels)

    def _thinned(self, array: ArrayBatch, draw: int) -> ArrayBatch:
        rng, count = np.random.default_rng([self._seed, draw]), array.multiplicity
        is_hit = (rng.random(len(array)) < _DROP_OUT) & (count > 1)
        left = np.where(is_hit, rng.integers(count), -1)  # images to pass before the lost one
        parts = []
        for part in array.parts():
            kept = left[part.rows] != 0
            left[part.rows] -= 1
            parts += [part._replace(images=part.images[kept], rows=part.rows[kept])] * int(
                kept.any()
            )
        return ArrayBatch.of(len(array), parts, array.header)


def _stacked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The one with fewer slots gets empty ones."""
    width = max(first.shape[1], second.shape[1])
    both = np.zeros((len(first) + len(second), width, *first.shape[2:]), np.float32)
    both[: len(first), : first.shape[1]], both[len(first) :, : second.shape[1]] = first, second
    return both
