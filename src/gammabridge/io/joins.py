"""Matching rows of different tables by their event ids, and pointings by time."""

from functools import cached_property
from typing import Any

import numpy as np

from gammabridge.core.errors import GammabridgeError

NO_ROW = -1

_MAX_REACH_S = 30.0  # in which a track bends by some thousandths of a degree


class EventIndex:
    """Finds events in a table. Tables in the same order are matched without a search."""

    def __init__(self, obs_id: np.ndarray, event_id: np.ndarray, file_name: str) -> None:
        self._obs_id, self._event_id, self._file_name = obs_id, event_id, file_name

    def find(self, rows: Any, expected_at: int | np.ndarray = 0) -> np.ndarray:
        """The table's row for each of `rows`, or NO_ROW. `expected_at` is a guess."""
        obs_id, event_id = rows["obs_id"], rows["event_id"]
        here = expected_at + np.arange(len(obs_id)) * np.isscalar(expected_at)
        is_inside = here.max(initial=-1) < len(self._obs_id)
        if (
            is_inside
            and ((self._event_id[here] == event_id) & (self._obs_id[here] == obs_id)).all()
        ):
            return here
        keys, order = self._sorted
        if not len(keys):
            return np.full(len(obs_id), NO_ROW)
        wanted = obs_id + 1j * event_id
        place = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[place] == wanted, order[place], NO_ROW)

    def find_all(self, rows: Any, table_path: str) -> np.ndarray:
        found = self.find(rows)
        if (found == NO_ROW).any():
            raise GammabridgeError(
                f"{self._file_name}: {(found == NO_ROW).sum():,} events have no row in "
                f"{table_path}. The file is incomplete; produce it again."
            )
        return found

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self._obs_id + 1j * self._event_id  # complex numbers sort as pairs
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        for key in keys[1:][keys[1:] == keys[:-1]][:1]:
            raise GammabridgeError(
                f"{self._file_name}: event {key.imag:.0f} of run {key.real:.0f} occurs twice, so "
                "the file's tables cannot be matched. Give the files that it was merged from."
            )
        return keys, order


def interpolate_pointing(
    time_s: np.ndarray, known_s: np.ndarray, alt_rad: np.ndarray, az_rad: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Altitude and azimuth at `time_s`, the short way across north.

    NaN where a moving telescope's nearest known pointing is too long ago or ahead.
    """
    usable = np.flatnonzero(np.isfinite(known_s + alt_rad + az_rad))
    if not len(usable):
        return np.full(len(time_s), np.nan), np.full(len(time_s), np.nan)
    usable = usable[np.argsort(known_s[usable], kind="stable")]
    known_s, track = (
        known_s[usable],
        np.array([alt_rad[usable], np.unwrap(az_rad[usable].astype(float))]),
    )
    found = np.array([np.interp(time_s, known_s, angles) for angles in track])
    if np.ptp(track, axis=1).any():
        # Before the first and after the last, the telescope goes on as it did there.
        for end, inwards in ((0, 1), (-1, -1)):
            other = np.abs(known_s - known_s[end] - inwards * _MAX_REACH_S).argmin()
            beyond_s = np.where(inwards * (time_s - known_s[end]) < 0, time_s - known_s[end], 0)
            span_s = known_s[other] - known_s[end]
            found += (track[:, [other]] - track[:, [end]]) / (span_s or np.inf) * beyond_s
        after = np.searchsorted(known_s, time_s).clip(1, len(known_s) - 1)
        nearest_s = np.minimum(*(np.abs(time_s - known_s[place]) for place in (after - 1, after)))
        found[:, nearest_s > _MAX_REACH_S] = np.nan
    return found[0], found[1] % (2 * np.pi)
