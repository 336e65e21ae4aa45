"""DL1 files as training input: checked before any work starts, then streamed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import Camera, EventBatch
from gammabridge.core.progress import note, progress_bar
from gammabridge.instrument.lattice import same_telescope
from gammabridge.io.dl1 import Dl1File, open_dl1, read_provenance
from gammabridge.io.stream import TelescopeStream


class FileSet:
    """An `EventSource` of one telescope type's showers: `camera`, or else the largest in sight."""

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        role: str,
        needs_images: bool,
        camera: Camera | None = None,
        is_trained_on: bool = True,
    ) -> None:
        self.paths, self._role = paths, role
        self.camera = camera or self._largest_telescope()
        self.n_events = self.n_gammas = 0
        others: set[str] = set()
        brightest = 1.0
        for path in paths:
            with open_dl1(path) as dl1:
                streams = self.streams_of(dl1)
                night = read_provenance(dl1.hdf5).get("night", {})
                brightest = max(brightest, night.get("flux_multiplier", 1))
                others |= {str(s.camera) for s in dl1.streams if s not in streams}
                if not streams:
                    raise GammabridgeError(
                        f"{path} has no events of {self}, which the source is from. "
                        "Give files of one telescope type."
                    )
                for stream in streams:
                    self._count(dl1, stream, needs_images)
        if role == "target" and is_trained_on and brightest > 1:
            warn(
                f"The target was simulated with a flux multiplier of {brightest:g}, so it holds "
                "more gammas than real data. Adapt to a night with a multiplier of 1."
            )
        if others:
            note(f"Using {self}, and leaving out {'; '.join(sorted(others))}.")
        if role == "source" and self.n_gammas in (0, self.n_events):
            raise GammabridgeError(
                f"The source ({paths[0].name}{', ...' * (len(paths) > 1)}) holds no "
                f"{'protons' if self.n_gammas else 'gammas'}. "
                "Give simulations of both gammas and protons."
            )

    def __str__(self) -> str:
        return str(self.camera)

    def streams_of(self, dl1: Dl1File) -> list[TelescopeStream]:
        return [stream for stream in dl1.streams if same_telescope(stream.camera, self.camera)]

    def batches(self, most: int | None = None) -> Iterator[EventBatch]:
        """With `most`, about that many events, spread over all files."""
        share = min(most / max(self.n_events, 1), 1) if most else 1
        with progress_bar("Reading", round(share * self.n_events)) as advance:
            for path in self.paths:
                with open_dl1(path) as dl1:
                    for stream in self.streams_of(dl1):
                        for events in stream.batches(share):
                            showers = events if events.is_shower.all() else events[events.is_shower]
                            advance(len(showers))
                            if len(showers):
                                yield showers

    def _largest_telescope(self) -> Camera:
        with open_dl1(self.paths[0]) as dl1:
            if not dl1.streams:
                raise GammabridgeError(f"{dl1.path} holds no events. Leave it out.")
            return max((s.camera for s in dl1.streams), key=lambda camera: camera.mirror_area_m2)

    def _count(self, dl1: Dl1File, stream: TelescopeStream, needs_images: bool) -> None:
        if needs_images:
            dl1.require_images(stream)
        dl1.require_pointing(stream)
        is_shower, truth = stream.header.is_shower, stream.header.truth
        self.n_events += int(is_shower.sum())
        if self._role == "target" or not len(is_shower):
            return
        if truth is None:
            raise GammabridgeError(
                f"{dl1.path} has no simulated truth, so it cannot be a {self._role} file. "
                "Give telescope data as --target."
            )
        if not all(np.isfinite(column).all() for column in truth.columns().values()):
            raise GammabridgeError(
                f"{dl1.path} has events with NaN in their truth. Produce it again."
            )
        self.n_gammas += int((truth.is_gamma & is_shower).sum())
