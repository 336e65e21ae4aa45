"""Added noise or tuning, for each telescope of an array."""

from dataclasses import dataclass
from typing import Any

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.events import EventBatch
from gammabridge.image.added_noise import AddedNoise
from gammabridge.image.tuning import Tuning

_DRAWS = 2**23
_STRIDE = 16_411  # a prime, so that an event's telescopes never share their random numbers


@dataclass(frozen=True)
class ArrayChanges:
    by_telescope: dict[int, AddedNoise | Tuning]  # the others stay as they are

    def __bool__(self) -> bool:
        return bool(self.by_telescope)

    def apply(self, array: ArrayBatch, draw: int = 0) -> ArrayBatch:
        return array.changed(lambda tel_id, images: self.apply_to(tel_id, images, draw))

    def apply_to(self, tel_id: int, images: EventBatch, draw: int = 0) -> EventBatch:
        if tel_id not in self.by_telescope or not len(images):
            return images
        return self.by_telescope[tel_id].apply(images, (draw + _STRIDE * tel_id) % _DRAWS)

    def describe(self) -> dict[str, dict[str, Any]]:
        return {str(tel_id): change.describe() for tel_id, change in self.by_telescope.items()}
