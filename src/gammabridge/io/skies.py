"""Each run's noise, from the same events however the file is merged or ordered."""

import threading
from collections.abc import Callable

import numpy as np

from gammabridge.core.events import (
    SHOWER_TYPES,
    SKY_PEDESTAL_TYPES,
    EventBatch,
    Pedestal,
    Skies,
    Sky,
)
from gammabridge.instrument.pedestals import SAMPLE_EVENTS, pedestal_of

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
            found = None
            if len(pedestals) >= MIN_PEDESTAL_EVENTS:
                found = self._measure(spread(pedestals))
            if found is None:
                found = self._measure(_stretches(showers))
            self._known[run] = Sky(found, self._monitored(run))
        return self._known[run]

    def _measure(self, rows: np.ndarray) -> Pedestal | None:
        return pedestal_of(self._images_at(rows).images()[0]) if len(rows) else None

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


def _stretches(rows: np.ndarray) -> np.ndarray:
    length = SAMPLE_EVENTS // _STRETCHES
    return np.concatenate([part[:length] for part in np.array_split(rows, _STRETCHES)])
