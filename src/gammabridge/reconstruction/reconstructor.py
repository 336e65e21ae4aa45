"""What every model looks like to the rest of the program."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.errors import GammabridgeError, suggest
from gammabridge.core.events import SHOWER, Camera, EventBatch, Pedestal, Predictions, Skies, Sky
from gammabridge.core.files import PathLike
from gammabridge.instrument.lattice import same_telescope
from gammabridge.reconstruction.array_mean import weighted_mean
from gammabridge.reconstruction.model_file import ModelFile, read_model
from gammabridge.reconstruction.validity import Validity

BACKENDS = ("onnx", "torch")

_KINDS = {
    "network": "NetworkReconstructor",
    "forest": "ForestReconstructor",
    "fit": "FitReconstructor",
    "stereo_network": "StereoNetworkReconstructor",
    "stereo_forest": "StereoForestReconstructor",
}


class Reconstructor:
    """Threads may share one."""

    needs_images = True

    def __init__(self, file: ModelFile, backend: str) -> None:
        self.file, self.backend = file, backend
        self.camera = file.camera
        self.validity = Validity(**file.header["validity"])
        self.cameras = [self.camera]  # a stereo model may serve more types of telescope
        self._fitting = {self.camera}

    def fits(self, camera: Camera) -> bool:
        if camera not in self._fitting and any(same_telescope(camera, c) for c in self.cameras):
            self._fitting.add(camera)
        return camera in self._fitting

    def validity_for(self, camera: Camera) -> Validity:
        return self.validity

    @property
    def joins_telescopes(self) -> bool:
        """Whether `predict_array` does more than average the telescopes' own results."""
        return type(self).predict_array is not Reconstructor.predict_array

    def require_usable(self, events: EventBatch) -> None:
        if not self.fits(events.camera):
            raise GammabridgeError(f"{self.file.path} is for {self.camera}, not {events.camera}.")
        if self.needs_images and events.charge_pe is None:
            raise GammabridgeError(f"{self.file.path} needs images, and these events have none.")

    def predict(self, events: EventBatch) -> Predictions:
        """One row for each event, NaN for those that are not showers."""
        self.require_usable(events)
        predictions = Predictions.missing(len(events))
        is_shower = events.is_shower
        if is_shower.any():
            showers = replace(events if is_shower.all() else events[is_shower], truth=None)
            predictions[is_shower] = self._predict_showers(showers)
        return blanked(predictions)

    def predict_array(self, array: ArrayBatch) -> Predictions:
        """One row for each array event. All the telescopes must be of the model's type."""
        parts = zip(array.rows, map(self.predict, array.images), strict=True)
        return weighted_mean(len(array), parts)

    def predict_any(self, events: EventBatch | ArrayBatch) -> Predictions:
        """Of an array, the telescopes that the model does not fit are left out."""
        if isinstance(events, EventBatch):
            return self.predict(events)
        array = events.only([p.tel_id for p in events.parts() if self.fits(p.images.camera)])
        return self.predict_array(array) if array.images else Predictions.missing(len(array))

    def features(self, events: EventBatch) -> np.ndarray:
        """What the model has learned to see in each event. Only networks have any."""
        return np.zeros((len(events), 0), np.float32)

    def try_out(self) -> None:
        """Reconstruct a made-up event, so that a broken model fails now and not in a long job."""
        noise = np.ones(self.camera.n_pixels, np.float32)
        skies, zero = Skies.alike(Sky(Pedestal(noise, noise)), 1), np.zeros(1, np.int64)
        charge = noise[None] + 30 * (np.abs(self.camera.pixel_x_m) < 0.1)
        images, one = (charge.astype(np.float32), noise[None].copy()), np.ones(1)
        events = EventBatch(zero, zero, zero + SHOWER, one, one, one, self.camera, *images)
        events = replace(events, skies=skies)
        self.predict(events)
        self.validity.mismatches(events, events, self.needs_images)
        dict(self.file.header["recipe"]), dict(self.file.header["training"])

    def _predict_showers(self, events: EventBatch) -> Predictions:
        raise NotImplementedError


def blanked(predictions: Predictions) -> Predictions:
    """An event that lacks a part of its result loses the rest too."""
    is_invalid = ~predictions.is_valid
    for name, column in predictions.columns().items():
        if name not in ("intensity_pe", "anomaly"):
            column[is_invalid] = np.nan
    return predictions


def load_model(path: PathLike, backend: str = "onnx") -> Reconstructor:
    """Open a model file. `backend` runs a network: `torch` is the reference, and uses a GPU."""
    if backend not in BACKENDS:
        raise GammabridgeError(f"Unknown back end '{backend}'. {suggest(backend, BACKENDS)}")
    return reconstructor_of(read_model(path), backend)


def reconstructor_of(file: ModelFile, backend: str = "onnx") -> Reconstructor:
    kind = str(file.header.get("kind"))
    if kind not in _KINDS:
        raise GammabridgeError(f"{file.path} holds a '{kind}' model. Upgrade gammabridge.")
    module = import_module(f"gammabridge.reconstruction.{kind}")
    reconstructor: Callable[[ModelFile, str], Reconstructor] = getattr(module, _KINDS[kind])
    try:
        model = reconstructor(file, backend)
        model.try_out()
    except GammabridgeError:
        raise
    except Exception as error:  # a header can be wrong in any way, and ONNX has errors of its own
        raise GammabridgeError(
            f"{file.path} is damaged, or from a newer release: its parts do not fit together. "
            "Copy it again, or upgrade gammabridge."
        ) from error
    return model
