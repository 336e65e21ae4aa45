"""The side of a stored network that needs torch: exporting it, and running it as a reference."""

import io
import threading
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gammabridge.nets.assembly import build_network
from gammabridge.nets.network import Network, NetworkConfig
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.network import GRAPH, WEIGHTS, Runner

_RESULTS = ("outputs", "features")
_CPU_BATCH = 64


class _WithFeatures(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.features(images, context)
        return self.network.results(features, context), features


def network_arrays(network: Network, config: NetworkConfig) -> dict[str, np.ndarray]:
    """The weights, and the same network as an ONNX graph, so that `predict` starts at once."""
    shape, n_context = config.inputs()
    inputs = {"images": torch.zeros(2, *shape), "context": torch.zeros(2, n_context)}
    free = {name: {0: "event"} for name in (*inputs, *_RESULTS)}
    if config.is_stereo:  # any number of telescopes
        free |= {name: {0: "event", 1: f"{name}_width"} for name in inputs}
    graph = traced(_WithFeatures(network).eval(), inputs, _RESULTS, free)
    weights = {WEIGHTS + key: value.numpy() for key, value in network.state_dict().items()}
    return {GRAPH: np.frombuffer(graph, np.uint8), **weights}


def traced(
    module: nn.Module,
    inputs: dict[str, Tensor],
    results: Sequence[str],
    free_axes: dict[str, dict[int, str]],
) -> bytes:
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but far quicker
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(results),
            dynamic_axes=free_axes,
            opset_version=17,
            dynamo=False,
        )
    return graph.getvalue()


def weights_of(file: ModelFile) -> dict[str, Tensor]:
    return {key: torch.tensor(values) for key, values in file.section(WEIGHTS).items()}


def network_of(file: ModelFile) -> Network:
    network = build_network(file.header["recipe"]["model"])
    network.load_state_dict(weights_of(file))
    return network.eval()


def torch_runner(file: ModelFile) -> Runner:
    network = network_of(file)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, lock = _WithFeatures(network).to(device).eval(), threading.Lock()

    def run(images: np.ndarray, context: np.ndarray, wanted: str) -> np.ndarray:
        size = len(images) if device == "cuda" else _CPU_BATCH
        # cuDNN would otherwise round to TF32, and results would depend on the batch's size.
        with (
            lock,
            torch.inference_mode(),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            parts = (torch.from_numpy(a).to(device).split(size) for a in (images, context))
            results = [model(*part)[_RESULTS.index(wanted)] for part in zip(*parts, strict=True)]
            return torch.cat(results).cpu().numpy()

    return run
