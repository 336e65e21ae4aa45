"""Showers that several telescopes saw."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gammabridge.core.events import EventBatch

ARRAY = -1  # in place of a telescope's id, for what belongs to the array events


class Part(NamedTuple):
    """One telescope's share of an `ArrayBatch`."""

    tel_id: int
    images: EventBatch
    rows: np.ndarray
    position_m: np.ndarray


@dataclass(frozen=True)
class ArrayBatch:
    """Each tuple has an entry for each telescope. An event may lack any telescope's image."""

    n_events: int
    tel_ids: tuple[int, ...]
    images: tuple[EventBatch, ...]
    rows: tuple[np.ndarray, ...]  # the array event of each image
    positions_m: np.ndarray  # (telescope, [north, west, up])
    header: EventBatch | None = None  # of the array events, with cores from the array's origin

    @classmethod
    def of(cls, n_events: int, parts: Iterable[Part], header: EventBatch | None = None) -> Self:
        ids, images, rows, positions = tuple(zip(*parts, strict=True)) or ((),) * 4
        return cls(n_events, ids, images, rows, np.reshape(positions, (-1, 3)), header)

    @classmethod
    def of_one(cls, events: EventBatch) -> Self:
        """One telescope on its own."""
        part = Part(1, events, np.arange(len(events)), np.zeros(3))
        return cls.of(len(events), [part], events.without_images())

    @classmethod
    def concatenate(cls, arrays: Sequence[Self]) -> Self:
        shares: dict[int, list[Part]] = {}
        start = 0
        for array in arrays:
            for part in array.parts():
                shares.setdefault(part.tel_id, []).append(part._replace(rows=part.rows + start))
            start += len(array)
        parts = (
            own[0]._replace(
                images=EventBatch.concatenate([part.images for part in own]),
                rows=np.concatenate([part.rows for part in own]),
            )
            for own in shares.values()
        )
        return cls.of(start, parts, EventBatch.concatenate([array.events() for array in arrays]))

    def __len__(self) -> int:
        return self.n_events

    def __getitem__(self, events: slice | np.ndarray) -> Self:
        """These array events, each at most once. Images follow their events' new order."""
        chosen, place = np.arange(len(self))[events], np.full(len(self), -1)
        place[chosen] = np.arange(len(chosen))
        if np.array_equal(place, np.arange(len(self))):
            return self
        parts = []
        for part in self.parts():
            rows = place[part.rows]
            kept = np.argsort(rows, kind="stable")[(rows < 0).sum() :]
            parts.append(part._replace(images=part.images[kept], rows=rows[kept]))
        return self.of(len(chosen), parts, None if self.header is None else self.header[chosen])

    def parts(self) -> list[Part]:
        return [*map(Part, self.tel_ids, self.images, self.rows, self.positions_m)]

    def events(self) -> EventBatch:
        if self.header is None:
            raise ValueError("these array events have no header")
        return self.header

    @property
    def multiplicity(self) -> np.ndarray:
        return np.bincount(np.concatenate([np.zeros(0, int), *self.rows]), minlength=len(self))

    def only(self, tel_ids: Collection[int]) -> Self:
        """As if the other telescopes had not taken part."""
        return self.of(len(self), (p for p in self.parts() if p.tel_id in tel_ids), self.header)

    def changed(self, change: Callable[[int, EventBatch], EventBatch]) -> Self:
        """`change` gets each telescope's id and images."""
        return replace(self, images=tuple(map(change, self.tel_ids, self.images)))

    def with_header(self, header: EventBatch) -> Self:
        """Telescopes that point alike take over the array events' ids, pointings and truth."""
        images = []
        for part in self.parts():
            own = header[part.rows]
            if (truth := own.truth) is not None:
                north, west, up = part.position_m.astype(np.float32)
                truth = replace(
                    truth,
                    core_north_m=truth.core_north_m - north,
                    core_west_m=truth.core_west_m - west,
                    core_up_m=truth.core_up_m - up,
                )
            images.append(replace(replace(part.images, **own.columns()), truth=truth))
        return replace(self, images=tuple(images), header=header)


def images_of(arrays: Iterable[ArrayBatch]) -> Iterator[EventBatch]:
    """Every telescope's, for what takes one image at a time."""
    return (images for array in arrays for images in array.images if len(images))
