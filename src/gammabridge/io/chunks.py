"""Unpacking Blosc chunks outside HDF5, which lets only one thread in at a time."""

from typing import Self

import h5py
import numpy as np
from numba import njit
from numcodecs import blosc

_BLOSC, _FLETCHER = 32001, h5py.h5z.FILTER_FLETCHER32
_PIPELINES = [_BLOSC], [_BLOSC, _FLETCHER], [_FLETCHER, _BLOSC]  # the last is PyTables' order
_CHECKSUM_BYTES, _BLOSC_HEADER_BYTES, _MODULUS, _BLOCK = 4, 16, 65535, 256


class Chunks:
    def __init__(self, dataset: h5py.Dataset, filters: list[int]) -> None:
        self._id, self._filters = dataset.id, filters
        self._rows, self._row_bytes = dataset.chunks[0], dataset.dtype.itemsize

    @classmethod
    def of(cls, dataset: h5py.Dataset) -> Self | None:
        """None for a table that is stored in another way, or has chunks that were never written."""
        settings = dataset.id.get_create_plist()
        filters = [settings.get_filter(place)[0] for place in range(settings.get_nfilters())]
        is_plain = dataset.id.get_type().get_size() == dataset.dtype.itemsize
        if filters not in _PIPELINES or dataset.dtype.hasobject or not is_plain:
            return None
        is_whole = dataset.id.get_num_chunks() * dataset.chunks[0] >= len(dataset)
        return cls(dataset, filters) if is_whole else None

    def read(self, start: int, stop: int) -> np.ndarray:
        """The bytes of these rows. A damaged chunk raises a RuntimeError."""
        firsts, size = (
            range(start - start % self._rows, stop, self._rows),
            self._rows * self._row_bytes,
        )
        content = np.empty(len(firsts) * size + _CHECKSUM_BYTES, np.uint8)
        for place, first in enumerate(firsts):
            self._unpack(first, content[place * size : (place + 1) * size + _CHECKSUM_BYTES])
        return content[start % self._rows * self._row_bytes :][: (stop - start) * self._row_bytes]

    def _unpack(self, first: int, out: np.ndarray) -> None:
        skipped, stored = self._id.read_direct_chunk((first,))
        content, is_in_place = np.frombuffer(stored, np.uint8), False
        for place, kind in reversed(list(enumerate(self._filters))):
            if skipped >> place & 1:
                continue
            if kind == _FLETCHER:
                content = _verified(content)
                continue
            if len(content) < _BLOSC_HEADER_BYTES:
                raise RuntimeError("a chunk is cut short")
            unpacked, _, packed = content[4:_BLOSC_HEADER_BYTES].view("<u4").tolist()
            if packed > len(content) or unpacked > len(out):
                raise RuntimeError("a chunk's header is wrong")
            blosc.decompress(content, out)
            content, is_in_place = out[:unpacked], True
        if len(content) != len(out) - _CHECKSUM_BYTES:
            raise RuntimeError("a chunk has the wrong size")
        if not is_in_place:
            out[: len(content)] = content


def _verified(content: np.ndarray) -> np.ndarray:
    body, stated = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:].tobytes()
    low, high = _fletcher_sums(np.frombuffer(body[: len(body) // 2 * 2].data.toreadonly(), "<u2"))
    if len(body) % 2:
        low += int(body[-1])
        high += low
    # HDF5 sums big-endian words, and swapping two bytes multiplies by 256 in this modulus.
    expected = (int.from_bytes(half, "little") for half in (stated[:2], stated[2:]))
    if any(
        (256 * ours - theirs) % _MODULUS for ours, theirs in zip((low, high), expected, strict=True)
    ):
        raise RuntimeError("a chunk's checksum is wrong")
    return body


@njit(cache=True, nogil=True)
def _fletcher_sums(words: np.ndarray) -> tuple[int, int]:
    """In blocks, whose sums vectorise."""
    low = high = 0
    for start in range(0, len(words), _BLOCK):
        block, plain, weighted = words[start : start + _BLOCK], np.uint32(0), np.uint32(0)
        for place in range(len(block)):
            plain = np.uint32(plain + block[place])
            weighted = np.uint32(weighted + np.uint32(place) * np.uint32(block[place]))
        low += int(plain)
        high = (high + len(block) * low - int(weighted)) % _MODULUS
        low %= _MODULUS
    return low, high
