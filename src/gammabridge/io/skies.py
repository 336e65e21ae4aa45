"""Each run's noise, from the same events however the file is merged or ordered."""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gammabridge.core.events import (
    SHOWER_TYPES,
    SKY_PEDESTAL_TYPES,
    EventBatch,
    Pedestal,
    Skies,
    Sky,
)
from gammabridge.instrument.pedestals import (
    SAMPLE_EVENTS,
    as_in_images,
    has_reduced_volume,
    pedestal_of,
)
from gammabridge.instrument.reduced import kept_rings, pedestal_of_rims

MIN_PEDESTAL_EVENTS = 20

_STRETCHES = 8  # of neighbouring showers, which are read together


class RunSkies:
    """Measures a run when its first events are read. Threads may share it."""

    def __init__(
        self,
        header: EventBatch,
        images_at: Callable[[np.ndarray], EventBatch],
        monitored: Callable[[int], Pedestal | None],
    ) -> None:
        self._header, self._images_at, self._monitored = header, images_at, monitored
        self._known: dict[int, Sky] = {}
        self._lock = threading.Lock()
        self._by_run: tuple[np.ndarray, np.ndarray] | None = None

    def of_events(self, obs_id: np.ndarray) -> Skies:
        runs, index = np.unique(obs_id, return_inverse=True)
        with self._lock:
            return Skies(index.astype(np.int32), tuple(map(self._sky, runs.tolist())))

    def _sky(self, run: int) -> Sky:
        if run not in self._known:
            rows = self._rows_of(run)
            types = self._header.event_type[rows]
            pedestals = rows[np.isin(types, SKY_PEDESTAL_TYPES)]
            showers = rows[np.isin(types, SHOWER_TYPES)]
            monitored = self._monitored(run)
            self._known[run] = Sky(self._measure(pedestals, showers, monitored), monitored)
        return self._known[run]

    def _measure(
        self, pedestals: np.ndarray, showers: np.ndarray, monitored: Pedestal | None
    ) -> Pedestal | None:
        """By the most direct route that the run allows."""
        found = None
        if len(pedestals) >= MIN_PEDESTAL_EVENTS:
            found = pedestal_of(self._images_at(spread(pedestals)).images()[0])
        if not len(showers):
            return found
        wanted = _STRETCHES * 3 if found else SAMPLE_EVENTS
        events = self._images_at(stretches(showers, wanted))
        is_reduced = has_reduced_volume(events.images()[0])
        if not 2 * is_reduced.sum() > len(events):
            return found or pedestal_of(events.images()[0])
        # The images that reduction leaves whole are the largest showers, so they are no help.
        found = found or pedestal_of_rims(events) or (monitored and as_in_images(monitored))
        return found and replace(found, kept_rings=kept_rings(events[is_reduced], found))

    def _rows_of(self, run: int) -> np.ndarray:
        """In the order of their ids."""
        if self._by_run is None:
            order = np.argsort(self._header.obs_id, kind="stable").astype(np.int32)
            self._by_run = order, self._header.obs_id[order]
        order, runs = self._by_run
        rows = order[runs.searchsorted(run) : runs.searchsorted(run, "right")]
        return rows[np.argsort(self._header.event_id[rows], kind="stable")]


def spread(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // SAMPLE_EVENTS)]


def stretches(rows: np.ndarray, most: int) -> np.ndarray:
    length = -(-most // _STRETCHES)
    return np.concatenate([part[:length] for part in np.array_split(rows, _STRETCHES)])
