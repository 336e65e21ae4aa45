"""Events staged on disk for random access, so that a data set may be larger than memory."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import torch

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, EventBatch, Pedestal, Skies, Sky, Truth
from gammabridge.core.files import atomic_output
from gammabridge.image.added_noise import AddedNoise
from gammabridge.instrument.lattice import pixel_order
from gammabridge.instrument.pedestals import pedestal_of, reordered

MAX_EVENTS = 50_000_000

_IMAGES, _HEADER = "images.f16", "events.npz"
_BATCH_EVENTS = 512
_LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class EventStore:
    """An `EventSource`. `noise` is part of the data: each event always gets the same draw."""

    folder: Path
    header: EventBatch
    noise: AddedNoise | None = None
    places: np.ndarray | None = None  # of a subset's events in the folder
    name: str = ""  # tells these events from others, where the folder's name does not

    @classmethod
    def stage(cls, folder: Path, batches: Iterable[EventBatch], *, labelled: bool) -> Self:
        """Open `folder`, filling it from `batches` first unless that was done before.

        Without `labelled`, labels are never written, so nothing downstream can see them.
        """
        if not (folder / _HEADER).exists():
            try:
                with StoreWriter.at(folder, labelled) as writer:
                    for events in batches:
                        writer.append(events)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        return cls(folder, read_header(folder / _HEADER))

    def __len__(self) -> int:
        return len(self.header)

    def with_noise(self, noise: AddedNoise | None) -> Self:
        return replace(self, noise=noise)

    def subset(self, rows: np.ndarray, name: str) -> Self:
        places = rows if self.places is None else self.places[rows]
        return replace(self, header=self.header[rows], places=places, name=name)

    def take(self, rows: np.ndarray) -> EventBatch:
        stored = np.empty((len(rows), 2, self.header.camera.n_pixels), np.float16)
        places = rows if self.places is None else self.places[rows]
        # Plain reads, because mapped pages would count as this process's memory.
        with (self.folder / _IMAGES).open("rb", buffering=0) as file:
            for event, row in zip(stored, places.tolist(), strict=True):
                if os.preadv(file.fileno(), [event.data], row * event.nbytes) < event.nbytes:
                    raise GammabridgeError(f"{self.folder} is damaged. Delete it and run again.")
        # torch converts half floats with the processor's own instruction, and numpy does not.
        charge, time = (image.float().numpy() for image in torch.from_numpy(stored).unbind(1))
        events = replace(self.header[rows], charge_pe=charge, peak_time_ns=time)
        return self.noise.apply(events) if self.noise else events

    def sample(self, n_events: int) -> EventBatch:
        return self.take(np.arange(0, len(self), max(len(self) // n_events, 1)))

    def batches(self) -> Iterator[EventBatch]:
        for start in range(0, len(self), _BATCH_EVENTS):
            yield self.take(np.arange(start, min(start + _BATCH_EVENTS, len(self))))


class StoreWriter:
    def __init__(self, folder: Path, file: BinaryIO, labelled: bool) -> None:
        self.folder, self._file, self._labelled = folder, file, labelled
        self._headers: list[EventBatch] = []
        self._skies: dict[int, dict[Sky | int, Sky]] = {}  # of each telescope
        self._n_events = 0

    @classmethod
    @contextmanager
    def at(cls, folder: Path, labelled: bool) -> Iterator["StoreWriter"]:
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.iterdir():  # of a run that was killed while staging
            leftover.unlink()
        with atomic_output(folder / _IMAGES) as partial, partial.open("wb") as file:
            yield (writer := cls(folder, file, labelled))
        if not writer._n_events:
            raise GammabridgeError("The files hold no shower events to train on. Give other files.")
        write_header(folder / _HEADER, EventBatch.concatenate(writer._headers))

    def append(self, events: EventBatch, tel_id: int = 0) -> None:
        camera = self._headers[0].camera if self._headers else events.camera
        images, order = np.stack(events.images(), axis=1), None
        if events.camera is not camera:
            order = pixel_order(events.camera, camera)
            if order is None:
                raise GammabridgeError(f"Cannot train on both {camera} and {events.camera}.")
            images = images.take(order, axis=2)
        halves = torch.from_numpy(images).clamp_(-_LARGEST_HALF, _LARGEST_HALF).half()
        self._file.write(halves.numpy().data)
        truth = events.labels() if self._labelled else None
        skies = _staged_skies(events, images[:, 0], order, self._skies.setdefault(tel_id, {}))
        self._headers.append(replace(events.without_images(), truth=truth, skies=skies))
        self._n_events += len(events)
        if self._n_events > MAX_EVENTS:
            raise GammabridgeError(f"A training set may hold {MAX_EVENTS:,} events at most.")


def write_header(path: Path, header: EventBatch) -> None:
    with atomic_output(path) as partial, partial.open("wb") as file:
        np.savez(file, **_arrays_of(header))


def read_header(path: Path) -> EventBatch:
    with np.load(path) as saved:
        return _header_from(dict(saved))


def _staged_skies(
    events: EventBatch, charge: np.ndarray, order: np.ndarray | None, staged: dict[Sky | int, Sky]
) -> Skies:
    """In the store's pixel order. A simulation run that brings none is measured as it starts."""
    if events.skies is None:
        run = int(events.obs_id[0])
        if run not in staged:
            staged[run] = Sky(pedestal_of(charge))
        return Skies.alike(staged[run], len(events))
    skies = events.skies.in_use()
    for sky in skies.known:
        if sky not in staged:
            staged[sky] = reordered(sky, order)
    return Skies(skies.index, tuple(staged[sky] for sky in skies.known))


def _arrays_of(header: EventBatch) -> dict[str, Any]:
    arrays = header.columns()
    truth, skies = arrays.pop("truth", None), arrays.pop("skies", Skies(np.zeros(0), ()))
    pedestals = np.full((len(skies.known), 3, header.camera.n_pixels), np.nan, np.float32)
    for row, sky in zip(pedestals, skies.known, strict=True):
        if sky.in_images is not None:
            row[:] = sky.in_images.packed()
    arrays |= {"sky": skies.index, "pedestals": pedestals}
    return arrays | vars(header.camera) | (truth.columns() if truth is not None else {})


def _header_from(arrays: dict[str, Any]) -> EventBatch:
    described = (arrays.pop(field.name) for field in fields(Camera))
    camera = Camera(*(value if value.ndim else value.item() for value in described))
    labels = [arrays.pop(field.name) for field in fields(Truth) if field.name in arrays]
    known = (
        Sky(None if np.isnan(p[0, 0]) else Pedestal.unpacked(p)) for p in arrays.pop("pedestals")
    )
    skies = Skies(arrays.pop("sky"), tuple(known)) or None
    truth = Truth(*labels) if labels else None
    return EventBatch(**arrays, camera=camera, truth=truth, skies=skies)
