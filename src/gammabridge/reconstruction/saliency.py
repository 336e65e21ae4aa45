"""Which pixels a network looked at, for each task."""

from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from torch import Tensor, nn

from gammabridge.core.events import EventBatch
from gammabridge.core.tasks import TASKS
from gammabridge.image import tokens
from gammabridge.image.views import View, sample_places, zoom_of
from gammabridge.instrument.lattice import lattice_of
from gammabridge.nets.network import Network
from gammabridge.nets.prime import Transformer
from gammabridge.reconstruction.network import NetworkReconstructor
from gammabridge.reconstruction.network_torch import network_of

EXPLAINED = ("energy", "direction", "class")

_MIN_CELLS = 8  # across a layer's map: a coarser one cannot tell the shower's ends apart


class Explainer:
    def __init__(self, model: NetworkReconstructor) -> None:
        self._model, self._network = model, network_of(model.file)
        self._transformers = [m for m in self._network.modules() if isinstance(m, Transformer)]
        self.method = "attention" if self._transformers else "Grad-CAM"

    def saliency(self, events: EventBatch) -> np.ndarray:
        """(event, EXPLAINED, pixel), from zero to one."""
        view = self._model.view(events)
        inputs = torch.from_numpy(view.images), torch.from_numpy(view.context)
        if self._transformers:
            with torch.no_grad():
                heard = sum(member.task_attention(*inputs) for member in self._transformers)
            wanted = [list(TASKS).index(task) for task in EXPLAINED]
            maps = _from_patches(np.asarray(heard)[:, wanted], view, events.camera.n_pixels)
        else:
            maps = self._from_grid(_grad_cam(self._network, *inputs), view, events)
        maps[~view.has_light] = 0
        return maps / np.maximum(maps.max(axis=2, keepdims=True), 1e-30)

    def inpainted(self, events: EventBatch) -> tuple[np.ndarray, np.ndarray] | None:
        """Charges above the noise: as a pre-trained `prime` is shown them, and as it fills them."""
        if not self._model.file.header["recipe"].get("pretrain_steps"):
            return None
        view = self._model.view(events)
        inputs = torch.from_numpy(view.images), torch.from_numpy(view.context)
        with torch.no_grad():
            hidden, _, painted = self._transformers[0].inpaint(*inputs, torch.Generator())
        charges = np.repeat(view.images[None, :, tokens.CHARGES, :, 0].swapaxes(2, 3), 2, axis=0)
        rows = np.arange(len(events))[:, None]
        charges[0, rows, hidden], charges[1, rows, hidden] = np.nan, painted[..., tokens.CHARGES]
        images = np.full((2, len(events), events.camera.n_pixels + 1), np.nan)
        images[:, rows[..., None], view.sources] = tokens.CHARGE_UNIT_PE * np.sinh(charges)
        return images[0, :, :-1], images[1, :, :-1]

    def _from_grid(self, cams: np.ndarray, view: View, events: EventBatch) -> np.ndarray:
        lattice = lattice_of(events.camera)
        places = sample_places(self._model.file.header["inputs"]["view"], events.camera)
        pixels = np.column_stack([lattice.x_deg, lattice.y_deg])
        view = replace(view, axes=view.axes / zoom_of(view)[:, None, None])
        maps = np.zeros((len(events), len(EXPLAINED), len(pixels)))
        for event, cam in enumerate(cams):
            seen = view.axes[event] @ (pixels - view.origin_deg[event]).T
            cells = [
                (np.interp(at, known, np.arange(len(known)), -1e3, -1e3) + 0.5) * size / len(known)
                for at, known, size in zip(seen, places, cam.shape[1:], strict=True)
            ]
            for task, values in enumerate(cam):
                smooth = map_coordinates(values, np.array(cells) - 0.5, order=1, mode="nearest")
                maps[event, task] = smooth * (np.min(cells, axis=0) > 0)
        return maps


def _grad_cam(network: Network, images: Tensor, context: Tensor) -> np.ndarray:
    """(event, task, row, column), at the last layers that are fine enough (Selvaraju et al. 2017).

    Each cell keeps its own gradient, as in HiResCAM, since these heads do not pool. A regression
    can be moved either way, so the size counts and not the sign.
    """
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_hook(lambda _layer, _inputs, maps: seen.append(maps))
        for layer in network.backbone.modules()
        if isinstance(layer, nn.ReLU)
    ]
    outputs = network.opinions(network.features(images, context), context).mean(dim=0)
    for hook in hooks:
        hook.remove()
    seen = [maps for maps in seen if maps.ndim == 4]
    size = min(
        (maps.shape[2:] for maps in seen if min(maps.shape[2:]) >= _MIN_CELLS),
        default=seen[0].shape[2:],
    )
    layers = [maps for maps in seen if maps.shape[2:] == size]
    cams = torch.zeros(len(images), len(EXPLAINED), *size)
    for place, task in enumerate(EXPLAINED):
        for column in outputs[:, TASKS[task]].T:
            slopes = torch.autograd.grad(column.sum(), layers, retain_graph=True, allow_unused=True)
            for maps, slope in zip(layers, slopes, strict=True):
                if slope is not None:
                    cams[:, place] += (maps.detach() * slope).sum(dim=1).abs()
    return cams.numpy()


def _from_patches(heard: np.ndarray, view: View, n_pixels: int) -> np.ndarray:
    maps = np.zeros((*heard.shape[:2], n_pixels + 1))
    for own, of_tokens, sources in zip(maps, heard, np.asarray(view.sources), strict=True):
        own[:, sources] = of_tokens[..., None]
    return maps[..., :-1]
