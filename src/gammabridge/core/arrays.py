"""Showers that several telescopes saw."""

from dataclasses import dataclass

import numpy as np

from gammabridge.core.events import EventBatch


@dataclass(frozen=True)
class ArrayBatch:
    """Each tuple has an entry for each telescope. An event may lack any telescope's image."""

    n_events: int
    tel_ids: tuple[int, ...]
    images: tuple[EventBatch, ...]
    rows: tuple[np.ndarray, ...]  # the array event of each image
    positions_m: np.ndarray  # (telescope, [north, west, up])

    def __len__(self) -> int:
        return self.n_events
