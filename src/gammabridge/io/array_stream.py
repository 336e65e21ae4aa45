"""A file's array events: each shower with the images of all the telescopes that saw it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gammabridge.core.arrays import ArrayBatch, Part
from gammabridge.io.cameras import read_telescopes
from gammabridge.io.ctapipe import ArrayEvents
from gammabridge.io.dl1 import Dl1File
from gammabridge.io.stream import BATCH_EVENTS, TelescopeStream
from gammabridge.io.tables import reading


class ArrayStream:
    """`header` has a row for each trigger, also for those that none of `streams` saw."""

    def __init__(self, dl1: Dl1File, streams: Sequence[TelescopeStream] | None = None) -> None:
        self.streams = list(dl1.streams if streams is None else streams)
        with reading(dl1.path):
            if dl1.family == "ctapipe":
                self._join(dl1)
            else:
                self.header = self.streams[0].header
                self.positions_m, self.rows = np.zeros((1, 3)), [np.arange(len(self.header))]
        self._orders = [np.argsort(rows, kind="stable") for rows in self.rows]
        self._sorted = [rows[order] for rows, order in zip(self.rows, self._orders, strict=True)]

    def _join(self, dl1: Dl1File) -> None:
        array, telescopes = ArrayEvents(dl1.hdf5), read_telescopes(dl1.hdf5)
        self.positions_m = np.array([telescopes[s.tel_id].position_m for s in self.streams], float)
        # The array event of each row of each stream's header.
        self.rows = [array.index.find(stream.header.columns()) for stream in self.streams]
        busiest = telescopes[max(self.streams, key=len).tel_id] if self.streams else None
        busiest = busiest or next(iter(telescopes.values()))
        origin = replace(busiest, position_m=np.zeros(3))
        self.header = array.header(np.arange(len(array.time_s)), origin)

    def __len__(self) -> int:
        return len(self.header)

    @property
    def is_seen(self) -> np.ndarray:
        return np.bincount(np.concatenate(self.rows), minlength=len(self)) > 0

    def starts(self) -> range:
        return range(0, len(self), BATCH_EVENTS)

    def read(self, start: int, count: int = BATCH_EVENTS) -> ArrayBatch:
        """The array events from `start` on. Thread-safe."""
        parts = []
        for index, stream in enumerate(self.streams):
            first, last = self._sorted[index].searchsorted([start, start + count])
            if last > first:
                found, images = stream.read_at(self._orders[index][first:last])
                rows = self.rows[index][found] - start
                parts.append(Part(stream.tel_id, images, rows, self.positions_m[index]))
        header = self.header[start : start + count]
        return ArrayBatch.of(len(header), (part for part in parts if len(part.rows)), header)

    def arrays(self, share: float = 1.0) -> Iterator[ArrayBatch]:
        """All events, or about `share` of them in stretches spread over the file."""
        wanted = math.ceil(share * len(self))
        if share == 1 or not wanted:
            return map(self.read, self.starts())
        parts = math.ceil(wanted / BATCH_EVENTS)
        return (self.read(part * len(self) // parts, wanted // parts) for part in range(parts))
