"""What stereo models share: they serve several types of telescope, and any number of each."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.events import Camera, EventBatch, Predictions
from gammabridge.instrument.lattice import same_telescope
from gammabridge.reconstruction.model_file import ModelFile, new_model
from gammabridge.reconstruction.reconstructor import Reconstructor, blanked
from gammabridge.reconstruction.validity import Validity

_OTHERS = "other_types"


class StereoReconstructor(Reconstructor):
    """One telescope's events are arrays of one."""

    def __init__(self, file: ModelFile, backend: str) -> None:
        super().__init__(file, backend)
        self.cameras, self._validities = cameras_of(file), [self.validity]
        self._validities += [Validity(**other["validity"]) for other in file.header[_OTHERS]]

    def validity_for(self, camera: Camera) -> Validity:
        types = zip(self.cameras, self._validities, strict=True)
        return next(validity for known, validity in types if same_telescope(camera, known))

    def predict_array(self, array: ArrayBatch) -> Predictions:
        parts = []
        for part in array.parts():
            self.require_usable(part.images)
            images, is_shower = replace(part.images, truth=None), part.images.is_shower
            if is_shower.any():
                showers = images if is_shower.all() else images[is_shower]
                parts.append(part._replace(images=showers, rows=part.rows[is_shower]))
        predictions = Predictions.missing(len(array))
        if parts:
            predictions[:] = self._predict_together(ArrayBatch.of(len(array), parts))
        return blanked(predictions)

    def _predict_showers(self, events: EventBatch) -> Predictions:
        return self._predict_together(ArrayBatch.of_one(events))

    def _predict_together(self, array: ArrayBatch) -> Predictions:
        raise NotImplementedError


def cameras_of(file: ModelFile) -> list[Camera]:
    others = [
        Camera(pixel_x_m=x, pixel_y_m=y, **other["camera"])
        for index, other in enumerate(file.header.get(_OTHERS, []))
        for x, y in [file.arrays[f"{_OTHERS}.{index}"]]
    ]
    return [file.camera, *others]


def new_stereo_model(
    path: Path,
    header: dict[str, Any],
    types: Sequence[tuple[Camera, Validity]],
    arrays: dict[str, np.ndarray],
) -> ModelFile:
    """The first type stands for the model wherever only one is asked for."""
    (camera, validity), *rest = types
    others = []
    for index, (other, its_validity) in enumerate(rest):
        optics = new_model(path, {}, other, {}).header["camera"]
        others.append({"camera": optics, "validity": asdict(its_validity)})
        arrays = arrays | {f"{_OTHERS}.{index}": np.stack([other.pixel_x_m, other.pixel_y_m])}
    return new_model(path, header | {"validity": asdict(validity), _OTHERS: others}, camera, arrays)
