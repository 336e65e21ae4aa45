"""The model file: safetensors arrays, and one JSON header that says what they are for."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera
from gammabridge.core.files import PathLike, existing_file, write_bytes

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 4 << 30

_HEADER, _CHECKSUM, _VERSION = "gammabridge", "sha256", "format_version"
_PIXELS, _OFFSETS = "camera.pixel_xy_m", "weights.errors.offsets"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checksum: str

    @property
    def camera(self) -> Camera:
        x, y = self.arrays[_PIXELS]
        return Camera(pixel_x_m=x, pixel_y_m=y, **self.header["camera"])

    def section(self, prefix: str) -> dict[str, np.ndarray]:
        arrays = self.arrays.items()
        return {key.removeprefix(prefix): value for key, value in arrays if key.startswith(prefix)}


def new_model(
    path: Path, header: dict[str, Any], camera: Camera, arrays: dict[str, np.ndarray]
) -> ModelFile:
    """In memory. It has no checksum until it is written."""
    optics = {key: value for key, value in vars(camera).items() if not key.startswith("pixel_")}
    arrays = {_PIXELS: np.stack([camera.pixel_x_m, camera.pixel_y_m]), **arrays}
    return ModelFile(path, {_VERSION: FORMAT_VERSION, **header, "camera": optics}, arrays, "")


def write_model(model: ModelFile) -> None:
    text = json.dumps(model.header)
    arrays = {key: np.require(array, requirements="C") for key, array in model.arrays.items()}
    metadata = {_VERSION: str(FORMAT_VERSION), _HEADER: text, _CHECKSUM: _checksum(text, arrays)}
    write_bytes(model.path, save(arrays, metadata))


def read_model(path: PathLike) -> ModelFile:
    file = existing_file(path)
    if file.stat().st_size > MAX_MODEL_BYTES:
        raise GammabridgeError(f"{file} is over 4 GB, too large for a model. Is it a data file?")
    remedy = "Give a file that 'gammabridge train' wrote, or copy it again."
    try:
        with safe_open(file, "numpy") as opened:
            metadata = opened.metadata() or {}
            if _HEADER not in metadata:
                raise GammabridgeError(f"{file} is not a gammabridge model. {remedy}")
            if metadata.get(_VERSION) != str(FORMAT_VERSION):
                raise GammabridgeError(
                    f"{file} has model format {metadata.get(_VERSION)}, and this release reads "
                    f"format {FORMAT_VERSION}. Upgrade gammabridge."
                )
            arrays = {key: opened.get_tensor(key) for key in opened.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, TypeError, AttributeError) as error:
        raise GammabridgeError(f"{file} is damaged, or is not a model file. {remedy}") from error
    if metadata.get(_CHECKSUM) != _checksum(metadata[_HEADER], arrays):
        raise GammabridgeError(f"{file} is damaged: its checksum does not match. {remedy}")
    try:
        model = ModelFile(file, dict(json.loads(metadata[_HEADER])), arrays, metadata[_CHECKSUM])
        str(model.camera), model.header["kind"], model.header["recipe"]["model"]["name"]
        _migrate(model)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise GammabridgeError(f"{file} is damaged: its header is incomplete. {remedy}") from error
    return model


def _migrate(model: ModelFile) -> None:
    """What was added to format 1 gets the values that describe a model without it."""
    if model.header["kind"] == "network":
        model.header["recipe"]["model"].setdefault("errors", False)
    if len(offsets := model.arrays.get(_OFFSETS, ())) == 5:  # by energy, and not by intensity too
        model.arrays[_OFFSETS] = np.pad(offsets, ((0, 2), (0, 0)))


def _checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key}{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
