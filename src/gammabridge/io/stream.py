"""One telescope's events in a file: their headers in memory, their images on demand."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import ROUNDED_TO_ZERO_PE, SKY_PEDESTAL_TYPES, EventBatch, Pedestal
from gammabridge.io.joins import NO_ROW, EventIndex
from gammabridge.io.tables import Table

BATCH_EVENTS = 476  # whole chunks, in lstchain's files and in ours
MIN_PEDESTAL_EVENTS, _MAX_PEDESTAL_EVENTS = 20, 200


class TelescopeStream:
    """An `EventSource`. Without an image table, its events carry the file's parameters."""

    def __init__(
        self,
        tel_id: int,
        header: EventBatch,
        table: Table,
        parameters_of: Callable[[np.ndarray], np.ndarray] | None = None,
        monitored: Pedestal | None = None,
    ) -> None:
        self.tel_id, self.header, self.camera = tel_id, header, header.camera
        self.monitored = monitored  # in a fixed window, which is not how images are extracted
        self.has_images = parameters_of is None
        self._table, self._parameters_of = table, parameters_of
        self._index = EventIndex(header.obs_id, header.event_id, table.file_name)
        self._lock = threading.Lock()
        for column in ("image", "peak_time") if self.has_images else ():
            shape = table.dtype[table.first_of(column)].shape
            if shape != (self.camera.n_pixels,):
                raise GammabridgeError(
                    f"{table.file_name}: '{column}' has the shape {shape}, but the camera has "
                    f"{self.camera.n_pixels} pixels. Give calibrated, gain-selected images."
                )
        # Zero means "no reading", but scaled integers also round live pixels to it.
        self._rounds_to_zero = None
        if self.has_images and table.dtype["image"].base.kind in "iu":
            self._rounds_to_zero = table.image(table.rows(0, 32), "image").any(axis=0)

    def __len__(self) -> int:
        return len(self._table)

    def starts(self) -> range:
        return range(0, len(self), BATCH_EVENTS)

    def read(self, start: int, count: int = BATCH_EVENTS) -> tuple[np.ndarray, EventBatch]:
        """Stored rows from `start` on: their rows in `header`, and the events. Thread-safe."""
        with self._lock:
            pedestal = self.pedestal
        rows, events = self._read(start, count)
        return rows, replace(events, pedestal=pedestal)

    def batches(self) -> Iterator[EventBatch]:
        return (self.read(start)[1] for start in self.starts())

    def sample(self, n_events: int, parts: int = 8) -> EventBatch:
        """About `n_events`, spread over the file."""
        count = -(-n_events // parts)
        starts = range(0, max(len(self), 1), max(len(self) // parts, count))
        return EventBatch.concatenate([self.read(start, count)[1] for start in starts])

    @cached_property
    def pedestal_events(self) -> EventBatch | None:
        """Interleaved pedestal events spread over the file, if there are enough for a width."""
        rows = np.flatnonzero(np.isin(self.header.event_type, SKY_PEDESTAL_TYPES))
        if not self.has_images or len(rows) < MIN_PEDESTAL_EVENTS:
            return None
        rows = rows[:: -(-len(rows) // _MAX_PEDESTAL_EVENTS)]
        events = EventBatch.concatenate([self._read(row, 1)[1] for row in rows.tolist()])
        events = events[np.isin(events.event_type, SKY_PEDESTAL_TYPES)]
        return events if len(events) >= MIN_PEDESTAL_EVENTS else None

    @cached_property
    def pedestal(self) -> Pedestal | None:
        if self.monitored is not None or self.pedestal_events is None:
            return self.monitored
        charge, _ = self.pedestal_events.images()
        # Quantiles, because a shower now and then falls into a pedestal event.
        low, middle, high = np.quantile(charge, [0.16, 0.5, 0.84], axis=0)
        return Pedestal(middle, (high - low) / 2)

    def _read(self, start: int, count: int) -> tuple[np.ndarray, EventBatch]:
        stored = self._table.rows(start, start + count)
        rows = self._index.find(stored, start)
        if (rows == NO_ROW).any():
            stored, rows = stored[rows != NO_ROW], rows[rows != NO_ROW]
        if self._parameters_of is not None:
            return rows, replace(self.header[rows], parameters=self._parameters_of(stored))
        charge, time = (self._table.image(stored, name) for name in ("image", "peak_time"))
        if self._rounds_to_zero is not None:
            charge[(charge == 0) & self._rounds_to_zero] = ROUNDED_TO_ZERO_PE
        return rows, replace(self.header[rows], charge_pe=charge, peak_time_ns=time)
