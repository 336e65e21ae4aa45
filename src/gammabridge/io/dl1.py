"""Opening DL1 files of either family."""

import json
from collections.abc import Iterator
from typing import Any, Self

import h5py
import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Thrown
from gammabridge.core.files import PathLike, existing_file
from gammabridge.io import ctapipe, layout, lstchain
from gammabridge.io.stream import TelescopeStream
from gammabridge.io.tables import Table, open_hdf5, reading, text


class Dl1File:
    """An `EventSource` with one stream for each telescope. Use it as a context manager."""

    def __init__(self, path: PathLike) -> None:
        self.path = existing_file(path)
        self.hdf5 = open_hdf5(self.path)
        try:
            with reading(self.path):
                self.family, self.streams = self._read_streams()
        except BaseException:
            self.hdf5.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.hdf5.close()

    def batches(self) -> Iterator[EventBatch]:
        for stream in self.streams:
            yield from stream.batches()

    def require_pointing(self, stream: TelescopeStream) -> None:
        header = stream.header
        is_lost = ~np.isfinite(header.pointing_alt_rad + header.pointing_az_rad) & header.is_shower
        if is_lost.any():
            raise GammabridgeError(
                f"{self.path} has no telescope pointing for {is_lost.sum():,} events of run "
                f"{header.obs_id[is_lost][0]}, so directions cannot be found. "
                "Produce the DL1 again with the drive log."
            )

    def require_images(self, stream: TelescopeStream) -> None:
        if not stream.has_images:
            raise GammabridgeError(
                f"{self.path} holds parameters but no images. Give the files with images (merging "
                "usually drops them), or use a forest, which works from parameters."
            )

    def _read_streams(self) -> tuple[str, list[TelescopeStream]]:
        file = self.hdf5
        if is_dl2(file):
            raise GammabridgeError(f"{self.path} is a DL2 file. Give the DL1 file behind it.")
        if layout.LST_PARAMETERS in file or layout.LST_IMAGES in file:
            return "lstchain", lstchain.read_streams(file)
        if layout.IMAGES in file or layout.PARAMETERS in file:
            return "ctapipe", ctapipe.read_streams(file)
        raise GammabridgeError(
            f"{self.path} holds no images or image parameters. "
            "Give an lstchain or ctapipe DL1 file."
        )


def open_dl1(path: PathLike) -> Dl1File:
    """Open an lstchain or ctapipe DL1 file for streaming."""
    return Dl1File(path)


def is_dl2(file: h5py.File) -> bool:
    has_images = layout.LST_IMAGES in file or layout.IMAGES in file
    return not has_images and (layout.LST_DL2 in file or layout.dl2_table("energy") in file)


def read_provenance(file: h5py.File) -> dict[str, Any]:
    """What gammabridge recorded when it wrote the file; empty for other files."""
    try:
        return dict(json.loads(text(file.attrs.get(layout.PROVENANCE, "{}"))))
    except (ValueError, TypeError):
        return {}


def is_built_in(provenance: dict[str, Any]) -> bool:
    """Whether a DL1 file with this provenance comes from the built-in simulator."""
    return provenance.get("command") == "simulate"


def read_thrown(file: h5py.File) -> list[Thrown]:
    """One entry for each simulation run, those without a surviving event included."""
    paths = [path for path in (layout.RUNS, layout.LST_RUNS) if path in file]
    if not paths:
        return []
    table = Table(file, paths[0])
    rows = table.rows()
    showers = rows[table.first_of("n_showers", "num_showers")].astype(np.int64)
    columns = (
        showers * rows[table.first_of("shower_reuse")],
        table.convert(rows, "energy_range_min", "TeV"),
        table.convert(rows, "energy_range_max", "TeV"),
        rows[table.first_of("spectral_index")],
        table.convert(rows, "max_scatter_range", "m"),
        table.convert(rows, "max_viewcone_radius", "deg"),
    )
    return [Thrown(*run) for run in zip(*(column.tolist() for column in columns), strict=True)]
