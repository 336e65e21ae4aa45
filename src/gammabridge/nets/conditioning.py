"""Conditional batch normalisation (de Vries et al. 2017), for any backbone that normalises."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from gammabridge.core.tasks import AIRMASS, NOISE

Condition = Literal["noise", "pedestal", "pointing"]
ALL_CONDITIONS: tuple[Condition, ...] = ("noise", "pedestal", "pointing")

_COLUMNS = {"noise": NOISE, "pointing": AIRMASS}
_UNITS, _PEDESTAL_CELLS = 32, 6


def normalisations(module: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    return [m for m in module.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]


class Conditioning(nn.Module):
    """Moves each normalisation's scale and shift by what a small network makes of the context.

    It hooks into `backbone`, whose weights keep their names. The moves start at zero, so a trained
    backbone can be given a conditioning and go on from where it was.
    """

    def __init__(
        self, backbone: nn.Module, conditions: Sequence[Condition], image_shape: Sequence[int]
    ) -> None:
        super().__init__()
        self._columns = [column for name, column in _COLUMNS.items() if name in conditions]
        n_inputs = len(self._columns)
        self.pedestal = None
        if "pedestal" in conditions:
            cell = max(image_shape[1:]) // _PEDESTAL_CELLS
            n_cells = (image_shape[1] // cell) * (image_shape[2] // cell)
            self.pedestal = nn.Sequential(
                nn.Conv2d(1, 4, cell, cell), nn.SiLU(), nn.Flatten(), nn.Linear(4 * n_cells, _UNITS)
            )
            n_inputs += _UNITS
        layers = normalisations(backbone)
        self._sizes = [layer.num_features for layer in layers for _ in ("scale", "shift")]
        self.encode = nn.Sequential(nn.Linear(n_inputs, _UNITS), nn.SiLU())
        self.decode = nn.Linear(_UNITS, sum(self._sizes))
        for weights in self.decode.parameters():
            nn.init.zeros_(weights)
        self._moves: Sequence[Tensor] = ()
        backbone.register_forward_pre_hook(self._read_context)
        for index, layer in enumerate(layers):
            layer.register_forward_hook(partial(self._move, index))

    def _read_context(self, _: nn.Module, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        images, context = inputs
        parts = [context[:, column : column + 1] for column in self._columns]
        if self.pedestal is not None:
            parts.append(self.pedestal(images[:, -1:]).to(context.dtype))
            images = images[:, :-1].contiguous(memory_format=torch.channels_last)
        self._moves = self.decode(self.encode(torch.cat(parts, dim=1))).split(self._sizes, dim=1)
        return images, context

    def _move(self, index: int, _layer: nn.Module, _inputs: object, normalised: Tensor) -> Tensor:
        scale, shift = self._moves[2 * index : 2 * index + 2]
        if normalised.ndim == 4:
            scale, shift = scale[..., None, None], shift[..., None, None]
        return normalised * (1 + scale) + shift
