"""A trained network as a `Reconstructor`. Its default path never imports torch."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import onnxruntime

from gammabridge.core import tasks
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import OTHER_PARTICLES, EventBatch, Predictions
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.image.views import View, view_events
from gammabridge.instrument import frames
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.reconstructor import Reconstructor

GRAPH, WEIGHTS = "onnx", "weights."

# (images, context, "outputs" or "features") to that array
Runner = Callable[[np.ndarray, np.ndarray, str], np.ndarray]


class NetworkReconstructor(Reconstructor):
    def __init__(self, file: ModelFile, backend: str) -> None:
        super().__init__(file, backend)
        self._inputs = file.header["inputs"]
        self._options = file.header["recipe"]["model"]
        if backend == "onnx":
            self._run = _onnx_runner(file)
        else:
            from gammabridge.reconstruction.network_torch import torch_runner

            self._run = torch_runner(file)

    def predict(self, events: EventBatch) -> Predictions:
        """Events that are not showers get an anomaly score too."""
        found = super().predict(events)
        if self._options.get("anomaly") and not (is_shower := events.is_shower).all():
            others = Predictions.missing(int((~is_shower).sum()))
            anomaly = self._predict_showers(events[~is_shower]).anomaly
            found[~is_shower] = replace(others, anomaly=anomaly)
        return found

    def features(self, events: EventBatch) -> np.ndarray:
        """What the backbone gives the heads: the space in which adaptation aligns the domains."""
        view = self.view(events)
        return self._run(view.images, view.context, "features")

    def view(self, events: EventBatch) -> View:
        return view_events(self._inputs["view"], events, self._inputs["log_airmass"])

    def _predict_showers(self, events: EventBatch) -> Predictions:
        return self._decoded(self.view(events), events, cleaned_intensity_pe(events))

    def _decoded(self, view: View, events: EventBatch, intensity_pe: np.ndarray) -> Predictions:
        outputs = self._run(view.images, view.context, "outputs").astype(float)
        outputs[~view.has_light, : tasks.N_OUTPUTS] = np.nan
        gammaness = 0.5 + 0.5 * np.tanh(outputs[:, tasks.CLASS.start] / 2)
        source_deg = view.origin_deg + view.to_field(outputs[:, tasks.DIRECTION])
        return Predictions(
            10 ** outputs[:, tasks.ENERGY.start].clip(-6, 6),
            *frames.field_to_sky(source_deg, events.pointing_alt_rad, events.pointing_az_rad),
            gammaness,
            intensity_pe,
            **optional_columns(self._options, outputs, gammaness),
        )


def optional_columns(options: Mapping[str, Any], outputs: Any, gammaness: Any) -> dict[str, Any]:
    """What follows the outputs in `Network.results`, by name. For arrays and for tensors."""
    rest = (outputs[:, column] for column in count(tasks.N_OUTPUTS))
    found = {name: next(rest) for name in tasks.ERRORS if options["errors"]}
    for particle in options.get("particles", ()):
        name = f"{OTHER_PARTICLES.get(particle, 'nucleus')}_probability"
        found[name] = found.get(name, 0) + (1 - gammaness) * next(rest)
    return found | ({"anomaly": next(rest)} if options.get("anomaly") else {})


def _onnx_runner(file: ModelFile) -> Runner:
    graph = file.arrays[GRAPH].tobytes()
    if b"location" in graph:  # the key with which an ONNX graph names another file to read
        raise GammabridgeError(
            f"{file.path} refers to outside files, so gammabridge did not write it."
        )
    options = onnxruntime.SessionOptions()
    # One thread for each batch scales better than several threads in one small network.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    size = file.header["inputs"]["batch"]

    def run(images: np.ndarray, context: np.ndarray, wanted: str) -> np.ndarray:
        parts = (slice(start, start + size) for start in range(0, len(images), size))
        feeds = ({"images": images[part], "context": context[part]} for part in parts)
        return np.concatenate([session.run([wanted], feed)[0] for feed in feeds])

    return run
