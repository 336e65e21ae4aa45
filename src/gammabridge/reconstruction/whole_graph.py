"""A stored network as one ONNX graph, from camera images to results on the sky."""

import json
import math

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from gammabridge.core import tasks
from gammabridge.core.events import Camera
from gammabridge.core.provenance import provenance
from gammabridge.image import views
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.network import optional_columns
from gammabridge.reconstruction.network_torch import network_of, traced
from gammabridge.reconstruction.view_graph import ViewGraph, angle


class _Whole(nn.Module):
    def __init__(self, file: ModelFile, camera: Camera) -> None:
        super().__init__()
        self.network, self._header = network_of(file), file.header
        self.view = ViewGraph(file.header["inputs"]["view"], camera)

    def forward(
        self, charge: Tensor, time: Tensor, alt: Tensor, az: Tensor, std_pe: Tensor | None = None
    ) -> dict[str, Tensor]:
        charge, time = (torch.where(v.abs() < 1e30, v, 0.0) for v in (charge, time))
        images, context, origin, axes, has_light = self.view(charge, time, std_pe)
        low, high = self._header["inputs"]["log_airmass"]
        airmass = (-alt.sin().clamp(min=0.02).log()).clamp(low, high) - (low + high) / 2
        outputs = self.network(
            images, torch.cat([views.AIRMASS_GAIN * airmass[:, None], context], 1)
        )
        source = origin + (outputs[:, None, tasks.DIRECTION] @ axes)[:, 0]
        lat, lon = (source * (math.pi / 180)).unbind(dim=1)
        x, y, z = lat.sin(), lat.cos() * lon.sin(), lat.cos() * lon.cos()
        up, ahead = x * alt.cos() + z * alt.sin(), z * alt.cos() - x * alt.sin()
        turned, gammaness = az + angle(y, ahead), outputs[:, tasks.CLASS.start].sigmoid()
        results = {
            "energy_tev": 10 ** outputs[:, tasks.ENERGY.start].clamp(-6, 6),
            "alt_rad": angle(up, (ahead * ahead + y * y).sqrt()),
            "az_rad": turned - 2 * math.pi * (turned / (2 * math.pi)).floor(),
            "gammaness": gammaness,
            **optional_columns(self._header["recipe"]["model"], outputs, gammaness),
        }
        return {name: torch.where(has_light[:, 0], v, math.nan) for name, v in results.items()}


def whole_graph(file: ModelFile, camera: Camera) -> bytes:
    """`camera` gives the order of the pixels."""
    images = torch.rand(2, 2, camera.n_pixels, generator=torch.Generator())
    inputs = {"charge_pe": 9 * images[0], "peak_time_ns": images[1]}
    inputs |= {"pointing_alt_rad": torch.ones(2), "pointing_az_rad": torch.ones(2)}
    model = _Whole(file, camera).eval()
    free = list(inputs)
    if views.PEDESTAL in file.header["inputs"]["view"]:
        inputs["pedestal_std_pe"] = torch.ones(camera.n_pixels)
    results = list(model(*inputs.values()))
    axes = {name: {0: "event"} for name in (*free, *results)}
    graph = onnx.load_from_string(traced(model, inputs, results, axes))
    described = {
        "pixel_xy_m": np.round([camera.pixel_x_m, camera.pixel_y_m], 5).tolist(),
        "validity": file.header["validity"],
        "provenance": provenance("export", model=file.checksum),
    }
    onnx.helper.set_model_props(graph, {key: json.dumps(v) for key, v in described.items()})
    return bytes(graph.SerializeToString())
