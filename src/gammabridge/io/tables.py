"""Reading PyTables-style tables through h5py, which never unpickles anything from a file."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the Blosc filter)
import numpy as np
from h5py import h5s, h5t

from gammabridge.core.errors import GammabridgeError
from gammabridge.io.chunks import Chunks

MAX_ROWS = 12_000_000  # a whole 20-minute run at the top trigger rate is under 10 million
MAX_ROW_BYTES = 4 << 20  # and 64 times that for a chunk
MAX_READ_BYTES = 512 << 20  # of a table that is read whole, or of one batch
TAI_MINUS_UTC_S = 37.0  # since 2017, before LST-1's first light

_UNIX_EPOCH_MJD = 40587.0
_PIECE_BYTES = 1 << 24
_WIDE_ROW_BYTES = 2000  # a table of images, which is worth unpacking on all cores
_MAX_CELL_BYTES = 512  # one flag for each telescope of the largest array
# For each unit that we ask for, the size of the units that files use.
_SIZE_IN = {
    "m": {"m": 1, "cm": 1e-2, "mm": 1e-3, "km": 1e3},
    "m2": {"m2": 1, "cm2": 1e-4, "mm2": 1e-6},
    "rad": {"rad": 1, "deg": math.pi / 180},
    "deg": {"deg": 1, "rad": 180 / math.pi},
    "TeV": {"TeV": 1, "GeV": 1e-3, "PeV": 1e3},
}


def open_hdf5(path: Path) -> h5py.File:
    try:
        # Read-only shares often cannot lock, and we never write to an input.
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno in (1, 13):
            raise GammabridgeError(f"{path} may not be read. Check its permissions.") from None
        if h5py.is_hdf5(path):
            raise damaged(path) from None
        raise GammabridgeError(f"{path} is not an HDF5 file. Give a DL1 file.") from None


def damaged(path: Path | str) -> GammabridgeError:
    return GammabridgeError(f"{path} is truncated or damaged. Copy or produce it again.")


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """HDF5 reports a broken part only when it is reached, and under several names."""
    try:
        yield
    except (OSError, RuntimeError, KeyError, UnicodeError) as error:
        raise damaged(path) from error


def text(value: Any) -> str:
    if isinstance(value, h5py.Empty):
        return ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class Table:
    """A table being read. Columns come back in the units asked for."""

    def __init__(self, file: h5py.File, path: str) -> None:
        self.file_name, self.path = file.filename, path
        dataset = file.get(path)
        if not isinstance(dataset, h5py.Dataset) or not dataset.dtype.names or dataset.ndim != 1:
            raise GammabridgeError(f"{file.filename} has no table {path}. Is the file complete?")
        if len(dataset) > MAX_ROWS:
            raise GammabridgeError(
                f"{file.filename} has {len(dataset):,} rows in {path}, over the limit of "
                f"{MAX_ROWS:,}. Give the files that it was merged from."
            )
        widest = max(
            dataset.dtype.itemsize, dataset.dtype.itemsize * (dataset.chunks or (1,))[0] // 64
        )
        if widest > MAX_ROW_BYTES:
            raise GammabridgeError(
                f"{file.filename} has rows or chunks in {path} that are far larger than any "
                f"camera's ({dataset.dtype.itemsize:,} bytes a row). Is it a DL1 file?"
            )
        self.dataset, self._length = dataset, len(dataset)
        self.dtype = _with_booleans(dataset)
        self.names: tuple[str, ...] = dataset.dtype.names

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def first_of(self, *names: str) -> str:
        """The name that this file uses for a column that was renamed over the years."""
        for name in names:
            if name in self:
                return name
        raise GammabridgeError(f"{self.file_name} has no column '{names[0]}' in {self.path}.")

    def rows(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else min(stop, len(self))
        if (stop - start) * self.dtype.itemsize > MAX_READ_BYTES:
            raise GammabridgeError(
                f"{self.file_name} has {len(self):,} rows of {self.dtype.itemsize:,} bytes in "
                f"{self.path}, far more than any telescope needs. Is it a DL1 file?"
            )
        with reading(self.file_name):
            if stop > start and self.dtype.itemsize > _WIDE_ROW_BYTES and self._chunks:
                return self._chunks.read(start, stop).view(self.dtype)
            rows = np.empty(max(stop - start, 0), self.dtype)
            if self.dtype.hasobject:
                return self.dataset[start:stop]
            if len(rows):
                # Asking for the stored type skips HDF5's slow field-by-field conversion.
                self.dataset.id.read(*spaces(self.dataset, start, rows), self.dataset.id.get_type())
        return rows

    @cached_property
    def _chunks(self) -> Chunks | None:
        return Chunks.of(self.dataset)

    def pieces(self) -> Iterator[np.ndarray]:
        step = max(_PIECE_BYTES // self.dtype.itemsize, 1)
        return (self.rows(start, start + step) for start in range(0, max(len(self), 1), step))

    def columns(self, *names: str) -> dict[str, np.ndarray]:
        """Whole columns, in one pass, without holding the others in memory."""
        dtypes = {name: self.dtype[self.first_of(name)] for name in names}
        for name in (name for name, dtype in dtypes.items() if dtype.itemsize > _MAX_CELL_BYTES):
            raise GammabridgeError(f"{self.file_name}: '{name}' in {self.path} is not a number.")
        columns = {name: np.empty(len(self), dtype) for name, dtype in dtypes.items()}
        start = 0
        for piece in self.pieces():
            for name, column in columns.items():
                column[start : start + len(piece)] = piece[name]
            start += len(piece)
        return columns

    def attribute(self, column: str, key: str) -> Any:
        """A column's attribute: ctapipe names it by position, or before data model 4 by name."""
        attributes = self.dataset.attrs
        position = self.names.index(self.first_of(column))
        return attributes.get(f"CTAFIELD_{position}_{key}", attributes.get(f"{column}_{key}"))

    def unit(self, column: str) -> str:
        stated = self.attribute(column, "UNIT")
        unit = self._astropy_units.get(column, "") if stated is None else text(stated)
        return re.sub(r"[*^\s]", "", unit)

    @cached_property
    def _astropy_units(self) -> dict[str, str]:
        lines = self.dataset.file.get(f"{self.path}.__table_column_meta__", [])
        found = (re.search(r"name: (\w+), unit: ([^,}]+)", text(line)) for line in lines[:])
        return {match[1]: match[2] for match in found if match}

    def convert(self, rows: Any, column: str, unit: str, usual: str | None = None) -> np.ndarray:
        """`rows[column]` in `unit`. A column that states no unit is taken to be in `usual`."""
        stated = self.unit(column) or usual or unit
        if stated not in _SIZE_IN[unit]:
            raise GammabridgeError(
                f"{self.file_name}: '{column}' in {self.path} has the unit '{stated}'. "
                f"Supported: {', '.join(_SIZE_IN[unit])}."
            )
        return rows[column] * float(_SIZE_IN[unit][stated])

    def unix_time_s(self, rows: Any, column: str) -> np.ndarray:
        """A ctapipe time: TAI, as seconds and quarter nanoseconds or as a Julian date."""
        values = rows[column]
        if values.ndim == 2:
            return values[:, 0] - TAI_MINUS_UTC_S + 0.25e-9 * values[:, 1]
        scale = text(self.attribute(column, "TIME_SCALE") or "tai")
        return (values - _UNIX_EPOCH_MJD) * 86400 - (scale == "tai") * TAI_MINUS_UTC_S

    def image(self, rows: np.ndarray, column: str) -> np.ndarray:
        """float32 pixels. Scaled integers are restored, and pixels without a value are zero."""
        stored = rows[self.first_of(column)]
        pixels = np.array(stored, np.float32, order="C")
        if stored.dtype.kind in "iu":
            pixels -= self.attribute(column, "TRANSFORM_OFFSET") or 0
            pixels /= self.attribute(column, "TRANSFORM_SCALE") or 1
            for key in ("NAN_VALUE", "POSINF_VALUE", "NEGINF_VALUE"):
                pixels[stored == self.attribute(column, key)] = 0
        elif not (is_finite := np.isfinite(pixels)).all():
            pixels[~is_finite] = 0
        return pixels


def _with_booleans(dataset: h5py.Dataset) -> np.dtype:
    """The table's row type. h5py alone would take PyTables' booleans for bytes."""
    stored, dtype = dataset.id.get_type(), dataset.dtype
    formats = []
    for index, name in enumerate(dtype.names):
        member = stored.get_member_type(index)
        element = member.get_super() if member.get_class() == h5t.ARRAY else member
        is_boolean = element.get_class() == h5t.BITFIELD and element.get_size() == 1
        formats.append(np.dtype((bool, dtype[name].shape)) if is_boolean else dtype[name])
    offsets = [dtype.fields[name][1] for name in dtype.names]
    layout: Any = {"names": dtype.names, "formats": formats, "offsets": offsets}
    return np.dtype(layout | {"itemsize": dtype.itemsize})


def spaces(dataset: h5py.Dataset, start: int, rows: np.ndarray) -> tuple[Any, Any, np.ndarray]:
    in_file = dataset.id.get_space()
    in_file.select_hyperslab((start,), (len(rows),))
    return h5s.create_simple((len(rows),)), in_file, rows
