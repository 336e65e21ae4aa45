"""DL1 files as a source of array events."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera
from gammabridge.core.progress import progress_bar
from gammabridge.instrument.lattice import lattice_of, same_telescope
from gammabridge.io.array_stream import ArrayStream
from gammabridge.io.dl1 import Dl1File, open_dl1
from gammabridge.io.stream import TelescopeStream
from gammabridge.workflows.sources import FileSet

MIN_TYPE_IMAGES = 500  # a model that saw fewer of a type should not claim to serve it


class ArraySet(FileSet):
    """The showers of `cameras`, or else of every hexagonal type with enough images."""

    def __init__(
        self, paths: Sequence[Path], cameras: Sequence[Camera] | None = None, **options: Any
    ) -> None:
        self.cameras = cameras or _trainable_types(paths)
        self.paths_of: dict[int, list[Path]] = {}  # each telescope's files
        self._only: int | None = None
        super().__init__(paths, camera=self.cameras[0], **options)
        self.n_array_events, self.is_array = 0, False
        for path in paths:
            with open_dl1(path) as dl1:
                stream = ArrayStream(dl1, self.streams_of(dl1))
                self.n_array_events += int((stream.is_seen & stream.header.is_shower).sum())
                self.is_array |= len(stream.streams) > 1
                for own in filter(len, stream.streams):
                    self.paths_of.setdefault(own.tel_id, []).append(path)

    def __str__(self) -> str:
        return " and ".join(map(str, self.cameras))

    def streams_of(self, dl1: Dl1File) -> list[TelescopeStream]:
        return [
            stream
            for stream in dl1.streams
            if self._only in (None, stream.tel_id)
            and any(same_telescope(stream.camera, camera) for camera in self.cameras)
        ]

    def telescope(self, tel_id: int) -> Self:
        """That telescope's images alone."""
        alone = copy.copy(self)
        alone.paths, alone._only = self.paths_of[tel_id], tel_id
        alone.n_events = 0
        for path in alone.paths:
            with open_dl1(path) as dl1:
                alone.n_events += sum(map(len, alone.streams_of(dl1)))
        return alone

    def arrays(self, most: int | None = None) -> Iterator[ArrayBatch]:
        """With `most`, about that many array events, spread over all files."""
        share = min(most / max(self.n_array_events, 1), 1) if most else 1
        with progress_bar("Reading", round(share * self.n_array_events)) as advance:
            for path in self.paths:
                with open_dl1(path) as dl1:
                    for array in ArrayStream(dl1, self.streams_of(dl1)).arrays(share):
                        showers = array[array.events().is_shower & (array.multiplicity > 0)]
                        advance(len(showers))
                        if len(showers):
                            yield showers


def _trainable_types(paths: Sequence[Path]) -> list[Camera]:
    """The largest mirror first, and that one however few images it has."""
    counts: Counter[Camera] = Counter()
    for path in paths:
        with open_dl1(path) as dl1:
            for stream in dl1.streams:
                if _is_hexagonal(stream.camera):
                    kinds = (known for known in counts if same_telescope(stream.camera, known))
                    counts[next(kinds, stream.camera)] += len(stream)
    if not counts:
        raise GammabridgeError(f"{paths[0]} holds no events of a hexagonal camera. Leave it out.")
    largest, *others = sorted(counts, key=lambda camera: -camera.mirror_area_m2)
    return [largest, *(camera for camera in others if counts[camera] >= MIN_TYPE_IMAGES)]


def _is_hexagonal(camera: Camera) -> bool:
    try:
        lattice_of(camera)
    except GammabridgeError:
        return False
    return True
