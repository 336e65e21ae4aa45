"""Telling a folder's finished files from those that are still being written."""

import fcntl
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gammabridge.core.files import HDF5_SUFFIXES

Stamp = tuple[int, int]  # a file's size, and its time of change in nanoseconds


class Arrival(NamedTuple):
    path: Path
    stamp: Stamp
    since_s: float  # when it last changed, by this machine's clock
    is_finished: bool


class Inbox:
    def __init__(self, folder: Path, settle_seconds: float) -> None:
        self._folder, self._settle_s = folder, settle_seconds
        self._seen: dict[str, Arrival] = {}
        self._looked_s = 0.0

    def waiting(self, done: Mapping[str, Stamp]) -> list[Arrival]:
        """The files that are not `done` in their present state, in the order of their names."""
        now, seen = time.time(), {}
        with os.scandir(self._folder) as entries:
            names = [e.name for e in entries if e.name.lower().endswith(HDF5_SUFFIXES)]
        for name in sorted(name for name in names if not name.startswith(".")):
            with suppress(FileNotFoundError):  # it has just been moved on
                path = self._folder / name
                status = path.stat()
                stamp = status.st_size, status.st_mtime_ns
                if done.get(name) == stamp:
                    continue
                # A file server's clock may be off, but a change came after the last look.
                since_s = min(max(status.st_ctime, self._looked_s), now)
                if name in self._seen and self._seen[name].stamp == stamp:
                    since_s = self._seen[name].since_s
                is_finished = now - since_s >= self._settle_s and not _is_locked(path)
                seen[name] = Arrival(path, stamp, since_s, is_finished)
        self._seen, self._looked_s = seen, now
        return list(seen.values())


def _is_locked(path: Path) -> bool:
    """HDF5 locks a file for as long as a program has it open for writing."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:  # any other is reported when the file is read
        return isinstance(error, BlockingIOError)
    return False
