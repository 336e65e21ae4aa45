"""Array events staged on disk: one store of images for each type of telescope."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from gammabridge.core.arrays import ArrayBatch, Part
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, EventBatch
from gammabridge.core.files import atomic_output
from gammabridge.datasets.store import EventStore, StoreWriter, read_header, write_header
from gammabridge.image.added_noise import AddedNoise
from gammabridge.instrument.lattice import same_telescope

_HEADER, _LAYOUT = "events.npz", "telescopes.npz"
_BATCH_EVENTS = 256
_SAME_PLACE_M = 2.0


class Station(NamedTuple):
    """One telescope's images, in the order of their array events."""

    images: EventStore
    rows: np.ndarray
    position_m: np.ndarray


@dataclass(frozen=True)
class ArrayStore:
    folder: Path
    header: EventBatch
    types: tuple[EventStore, ...]  # all the images of each type, the largest mirror first
    stations: dict[int, Station]

    @classmethod
    def stage(cls, folder: Path, arrays: Iterable[ArrayBatch], *, labelled: bool) -> Self:
        """Open `folder`, filling it from `arrays` first unless that was done before."""
        if not (folder / _LAYOUT).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            try:
                _write(folder, arrays, labelled)
            except BaseException:
                shutil.rmtree(folder)
                raise
        types, stations = [], {}
        with np.load(folder / _LAYOUT) as saved:
            positions = dict(zip(saved["tel_ids"].tolist(), saved["positions_m"], strict=True))
            for path in sorted(folder.glob("type-*")):
                tel_ids, rows = saved[path.name]
                types.append(
                    replace(EventStore.stage(path, (), labelled=labelled), name=folder.name)
                )
                for tel_id in np.unique(tel_ids).tolist():
                    own = np.flatnonzero(tel_ids == tel_id)
                    images = types[-1].subset(own, f"{folder.name}-{tel_id}")
                    stations[tel_id] = Station(images, rows[own], positions[tel_id])
        types.sort(key=lambda store: -store.header.camera.mirror_area_m2)
        return cls(
            folder, read_header(folder / _HEADER), tuple(types), dict(sorted(stations.items()))
        )

    def __len__(self) -> int:
        return len(self.header)

    def with_noise(self, noise: AddedNoise | None) -> Self:
        stations = {
            n: s._replace(images=s.images.with_noise(noise)) for n, s in self.stations.items()
        }
        return replace(
            self, types=tuple(t.with_noise(noise) for t in self.types), stations=stations
        )

    def take(self, rows: np.ndarray) -> ArrayBatch:
        parts = []
        for tel_id, station in self.stations.items():
            places = station.rows.searchsorted(rows).clip(max=len(station.rows) - 1)
            if len(found := np.flatnonzero(station.rows[places] == rows)):
                images = station.images.take(places[found])
                parts.append(Part(tel_id, images, found, station.position_m))
        return ArrayBatch.of(len(rows), parts, self.header[rows])

    def arrays(self) -> Iterator[ArrayBatch]:
        for start in range(0, len(self), _BATCH_EVENTS):
            yield self.take(np.arange(start, min(start + _BATCH_EVENTS, len(self))))


def _write(folder: Path, arrays: Iterable[ArrayBatch], labelled: bool) -> None:
    headers: list[EventBatch] = []
    first: dict[int, tuple[Camera, np.ndarray]] = {}
    writers: dict[Camera, StoreWriter] = {}
    writer_of: dict[tuple[int, Camera], StoreWriter] = {}
    index: dict[str, list[np.ndarray]] = {}
    n_events = 0
    with ExitStack() as stack:
        for array in arrays:
            for part in (part for part in array.parts() if len(part.rows)):
                camera = part.images.camera
                if (part.tel_id, camera) not in writer_of:
                    _require_same(part, *first.setdefault(part.tel_id, (camera, part.position_m)))
                    kind = next((c for c in writers if same_telescope(camera, c)), camera)
                    if kind not in writers:
                        path = folder / f"type-{len(writers)}"
                        writers[kind] = stack.enter_context(StoreWriter.at(path, labelled))
                    writer_of[part.tel_id, camera] = writers[kind]
                writer = writer_of[part.tel_id, camera]
                writer.append(part.images, part.tel_id)
                entries = np.stack([np.full(len(part.rows), part.tel_id), part.rows + n_events])
                index.setdefault(writer.folder.name, []).append(entries)
            headers.append(
                replace(array.events(), truth=array.events().truth if labelled else None)
            )
            n_events += len(array)
    if not writers:
        raise GammabridgeError("The files hold no shower events to train on. Give other files.")
    write_header(folder / _HEADER, replace(EventBatch.concatenate(headers), skies=None))
    layout = {name: np.concatenate(parts, axis=1) for name, parts in index.items()}
    layout |= {
        "tel_ids": np.array([*first]),
        "positions_m": np.array([p for _, p in first.values()]),
    }
    with atomic_output(folder / _LAYOUT) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **layout)


def _require_same(part: Part, camera: Camera, position_m: np.ndarray) -> None:
    has_moved = np.linalg.norm(part.position_m - position_m) > _SAME_PLACE_M
    if has_moved or not same_telescope(part.images.camera, camera):
        raise GammabridgeError(
            f"Telescope {part.tel_id} has another position or type in some of the files. "
            "Give files of one array."
        )
