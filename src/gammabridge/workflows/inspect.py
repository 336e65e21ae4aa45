"""`inspect`: what a data or model file holds."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gammabridge.core.events import GAMMA, PROTON, SHOWER_TYPES, SKY_PEDESTAL_TYPES, Thrown, Truth
from gammabridge.core.files import HDF5_SUFFIXES, PathLike, existing_file
from gammabridge.io.array_stream import ArrayStream
from gammabridge.io.dl1 import Dl1File, is_dl2, open_dl1, read_provenance, read_thrown
from gammabridge.io.dl2 import read_dl2
from gammabridge.io.stream import TelescopeStream
from gammabridge.io.tables import open_hdf5, reading
from gammabridge.reconstruction.model_file import read_model
from gammabridge.workflows.matching import ROUTES, measure_noise

_EVENT_TYPES = {
    **dict.fromkeys(SHOWER_TYPES, "shower"),
    **dict.fromkeys((*SKY_PEDESTAL_TYPES, 3, 4), "pedestal"),
    0: "flat field",
}
_PARTICLES = {GAMMA: "gamma", PROTON: "proton", 1: "electron"}
_LISTED_RUNS = 20


def inspect(file: PathLike) -> dict[str, Any]:
    """Describe a DL1, DL2 or model file in plain values that JSON can hold."""
    path = existing_file(file)
    if path.suffix.lower() not in HDF5_SUFFIXES and not h5py.is_hdf5(path):
        return _model(path)
    with open_hdf5(path) as opened, reading(path):
        if is_dl2(opened):
            return _dl2(path)
    with open_dl1(path) as dl1, reading(path):
        return _dl1(dl1)


def _model(path: Path) -> dict[str, Any]:
    model = read_model(path)
    header = {key: value for key, value in model.header.items() if key != "history"}
    validation = model.header.get("history", {}).get("validation", [])
    header |= {"validation_losses": validation[-1]} if validation else {}
    return {"file": str(path), **header, "camera": str(model.camera), "sha256": model.checksum}


def _dl2(path: Path) -> dict[str, Any]:
    dl2 = read_dl2(path)
    return {
        "file": str(path),
        "kind": "DL2",
        "family": dl2.family,
        "events": len(dl2.predictions),
        "reconstructed": int(dl2.predictions.is_valid.sum()),
        "simulation": _simulation(dl2.truth, dl2.thrown),
        "provenance": dl2.provenance,
    }


def _dl1(dl1: Dl1File) -> dict[str, Any]:
    header = ArrayStream(dl1).header
    return {
        "file": str(dl1.path),
        "kind": "DL1",
        "family": dl1.family,
        "events": len(header),
        "event_types": _counts(header.event_type, _EVENT_TYPES),
        "runs": np.unique(header.obs_id)[:_LISTED_RUNS].tolist(),
        "telescopes": [_telescope(stream) for stream in dl1.streams],
        "simulation": _simulation(header.truth, read_thrown(dl1.hdf5)),
        "provenance": read_provenance(dl1.hdf5),
    }


def _telescope(stream: TelescopeStream) -> dict[str, Any]:
    noises = {route: measure_noise(stream, route) for route in ROUTES}
    return {
        "tel_id": stream.tel_id,
        "camera": str(stream.camera),
        "events": len(stream.header),
        "images": len(stream) if stream.has_images else 0,
        "zenith_deg": _range(90 - np.degrees(stream.header.pointing_alt_rad)),
        "azimuth_deg": _range(np.degrees(stream.header.pointing_az_rad) % 360),
        "noise_pe": {
            route: {"mean": round(noise.mean_pe, 3), "std": round(noise.std_pe, 3)}
            for route, noise in noises.items()
            if noise and math.isfinite(noise.std_pe)
        },
    }


def _simulation(truth: Truth | None, thrown: list[Thrown]) -> dict[str, Any] | None:
    if truth is None:
        return None
    return {
        "particles": _counts(truth.particle, _PARTICLES),
        "energy_tev": _range(truth.energy_tev),
        "thrown_showers": sum(run.n_showers for run in thrown),
    }


def _counts(codes: np.ndarray, names: dict[int, str]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for code, count in zip(*np.unique(codes, return_counts=True), strict=True):
        counts[names.get(code, f"type {code}")] += int(count)
    return dict(counts)


def _range(values: np.ndarray) -> list[float] | None:
    values = values[np.isfinite(values)]
    return [float(f"{end:.4g}") for end in (values.min(), values.max())] if len(values) else None
