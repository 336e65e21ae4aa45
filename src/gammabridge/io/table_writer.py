"""Writing PyTables-style tables through h5py."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from h5py import h5t

from gammabridge.core.files import atomic_output
from gammabridge.io.tables import spaces

_CHUNK_BYTES = 1 << 18


class _Stream(io.FileIO):
    """HDF5 crashes on closing a file whose write failed, so it is never told of a failure."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data)
        try:
            while left and not self.failure:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return size or 0


class OutputFile(h5py.File):
    def __init__(self, stream: _Stream) -> None:
        super().__init__(stream, "w")
        self._stream = stream

    def raise_failure(self) -> None:
        if self._stream.failure:
            raise self._stream.failure


@contextmanager
def create_hdf5(path: Path) -> Iterator[OutputFile]:
    with atomic_output(path) as partial, _Stream(partial, "w+") as stream:
        file = OutputFile(stream)
        try:
            with file:
                yield file
        finally:
            file.raise_failure()


def set_attributes(node: h5py.HLObject, values: Mapping[str, Any]) -> None:
    """PyTables reads only fixed-length strings back as text."""
    for name, value in values.items():
        if isinstance(value, str):
            encoded = value.encode()
            value = np.array(encoded, h5py.string_dtype("utf-8", max(len(encoded), 1)))
        node.attrs[name] = value


class TableWriter:
    """A table that grows by columns of equal length, as PyTables and ctapipe expect it."""

    def __init__(
        self,
        file: OutputFile,
        path: str,
        attributes: Mapping[str, Any] | None = None,
        column_attributes: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self._file, self._path = file, path
        self._attributes, self._column_attributes = attributes or {}, column_attributes or {}
        self._dataset: h5py.Dataset | None = None

    def append(self, **columns: Any) -> None:
        """A scalar stands for a column of equal values, or for a row if all are scalars."""
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        if self._dataset is None:
            self._dtype = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
            self._dataset = self._create(self._dtype)
        rows = np.empty(next((len(a) for a in arrays.values() if a.ndim), 1), self._dtype)
        for name, values in arrays.items():
            rows[name] = values
        start = len(self._dataset)
        self._dataset.resize((start + len(rows),))
        if len(rows):
            self._dataset.id.write(*spaces(self._dataset, start, rows), self._dataset.id.get_type())
        self._dataset.attrs.modify("NROWS", len(self._dataset))
        self._file.raise_failure()

    def _create(self, dtype: Any) -> h5py.Dataset:
        stored = h5t.create(h5t.COMPOUND, dtype.itemsize)
        attributes = {"CLASS": np.bytes_("TABLE"), "VERSION": np.bytes_("2.7"), **self._attributes}
        for position, name in enumerate(dtype.names):
            field, offset = dtype.fields[name]
            element = h5t.STD_B8LE if field.base.kind == "b" else h5t.py_create(field.base)
            member = h5t.array_create(element, field.shape) if field.shape else element
            stored.insert(name.encode(), offset, member)
            extra = {"NAME": name, **self._column_attributes.get(name, {})}
            if field.base.kind == "S":
                extra |= {"TRANSFORM": "string", "MAXLEN": field.base.itemsize}
            attributes[f"FIELD_{position}_NAME"] = name
            attributes |= {f"CTAFIELD_{position}_{key}": value for key, value in extra.items()}
        dataset = self._file.create_dataset(
            self._path,
            shape=(0,),
            maxshape=(None,),
            chunks=(max(_CHUNK_BYTES // dtype.itemsize, 1),),
            dtype=h5py.Datatype(stored),
            fletcher32=True,  # without a checksum, a damaged chunk can decode to wrong numbers
            **hdf5plugin.Blosc("zstd", clevel=1),
        )
        set_attributes(dataset, attributes)
        return dataset


def in_units(**units: str) -> dict[str, dict[str, str]]:
    """Column attributes that give each named column its unit."""
    return {name: {"UNIT": unit, "TRANSFORM": "quantity"} for name, unit in units.items()}
