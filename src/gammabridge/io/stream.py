"""One telescope's events in a file: their headers in memory, their images on demand."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import ROUNDED_TO_ZERO_PE, SKY_PEDESTAL_TYPES, EventBatch, Pedestal
from gammabridge.instrument.reduced import refilled
from gammabridge.io.joins import NO_ROW, EventIndex
from gammabridge.io.skies import MIN_PEDESTAL_EVENTS, RunSkies, spread
from gammabridge.io.tables import Table

BATCH_EVENTS = 476  # whole chunks, in lstchain's files and in ours

_MAX_SKIP = 8


class TelescopeStream:
    """An `EventSource`. Without an image table, its events carry the file's parameters."""

    def __init__(
        self,
        tel_id: int,
        header: EventBatch,
        table: Table,
        parameters_of: Callable[[np.ndarray], np.ndarray] | None = None,
        monitored: Callable[[int], Pedestal | None] = lambda run: None,
    ) -> None:
        self.tel_id, self.header, self.camera = tel_id, header, header.camera
        self.monitored = monitored  # for a run's id
        self.has_images = parameters_of is None
        self._table, self._parameters_of = table, parameters_of
        self._index = EventIndex(header.obs_id, header.event_id, table.file_name)
        self.skies = RunSkies(header, self._at, monitored)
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
        rows, events = self._read(start, count)
        return rows, self._completed(events)

    def at(self, rows: np.ndarray) -> EventBatch:
        """The events at these rows of `header`, less those that the file has no image of."""
        return self.read_at(rows)[1]

    def read_at(self, rows: np.ndarray) -> tuple[np.ndarray, EventBatch]:
        """`at`, and the rows of the events that were found. Thread-safe."""
        found, events = self._found_at(rows)
        return found, self._completed(events)

    def as_read(self, events: EventBatch) -> EventBatch:
        """Images that another reader took from this table, as `read` would give them."""
        self._mark_rounded(events.images()[0])
        return self._completed(events)

    def _mark_rounded(self, charge: np.ndarray) -> None:
        if self._rounds_to_zero is not None:
            charge[(charge == 0) & self._rounds_to_zero] = ROUNDED_TO_ZERO_PE

    def _completed(self, events: EventBatch) -> EventBatch:
        if not self.has_images:
            return events
        return refilled(replace(events, skies=self.skies.of_events(events.obs_id)))

    def batches(self, share: float = 1.0) -> Iterator[EventBatch]:
        """All events, or about `share` of them in stretches spread over the file."""
        wanted = math.ceil(share * len(self))
        if share == 1 or not wanted:
            return (self.read(start)[1] for start in self.starts())
        parts = math.ceil(wanted / BATCH_EVENTS)
        return (self.read(part * len(self) // parts, wanted // parts)[1] for part in range(parts))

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
        events = self._at(spread(rows))
        return events if len(events) >= MIN_PEDESTAL_EVENTS else None

    def _at(self, rows: np.ndarray) -> EventBatch:
        return self._found_at(rows)[1]

    def _found_at(self, rows: np.ndarray) -> tuple[np.ndarray, EventBatch]:
        if len(self) == len(self.header):
            found, events = self._read_stored(rows)
            if np.array_equal(found, rows):
                return found, events
        stored = self._stored_rows[rows]
        return self._read_stored(stored[stored != NO_ROW])

    @cached_property
    def _stored_rows(self) -> np.ndarray:
        """Only for tables in different orders, since it takes a pass over the images."""
        ids = self._table.columns("obs_id", "event_id")
        index = EventIndex(ids["obs_id"], ids["event_id"], self._table.file_name)
        return index.find(self.header.columns())

    def _read_stored(self, places: np.ndarray) -> tuple[np.ndarray, EventBatch]:
        if not len(places):
            return self._read(0, 0)
        steps = np.diff(places)
        if (steps == 1).all():
            return self._read(int(places[0]), len(places))
        # Reading through a short gap is cheaper than unpacking its chunk twice.
        stretches = np.split(places, np.flatnonzero((steps < 1) | (steps > _MAX_SKIP)) + 1)
        parts = [self._table.rows(int(s[0]), int(s[-1]) + 1)[s - s[0]] for s in stretches]
        stored = np.concatenate(parts, dtype=self._table.dtype)
        return self._events(stored, self._index.find(stored, places))

    def _read(self, start: int, count: int) -> tuple[np.ndarray, EventBatch]:
        stored = self._table.rows(start, start + count)
        return self._events(stored, self._index.find(stored, start))

    def _events(self, stored: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, EventBatch]:
        if (rows == NO_ROW).any():
            stored, rows = stored[rows != NO_ROW], rows[rows != NO_ROW]
        if self._parameters_of is not None:
            return rows, replace(self.header[rows], parameters=self._parameters_of(stored))
        charge, time = (self._table.image(stored, name) for name in ("image", "peak_time"))
        self._mark_rounded(charge)
        return rows, replace(self.header[rows], charge_pe=charge, peak_time_ns=time)
