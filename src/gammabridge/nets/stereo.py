"""`stereo`: attention across the telescopes, which knows their positions and pointings."""

from typing import Annotated, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from gammabridge.core.config import within
from gammabridge.nets.array_geometry import N_EDGE
from gammabridge.nets.array_network import ABSENT, ArrayConfig


class Stereo(ArrayConfig):
    heads: Annotated[int, within(1, 32)] = 4

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads.")
        return self

    def exchange(self) -> nn.Module:
        return _Attention(self.width, self.heads)


class _Attention(nn.Module):
    """Additive attention (Brody et al. 2022). A pair's geometry enters its weight and its value."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._width = width
        self.normalise, self.ends = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.edge, self.logits = (
            nn.Linear(N_EDGE, width, bias=False),
            nn.Linear(width, heads, False),
        )
        self.out = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, states: Tensor, edges: Tensor, present: Tensor) -> Tensor:
        states = self.normalise(states)
        own, other = self.ends(states).split(self._width, dim=-1)
        pairs = nn.functional.silu(own[:, :, None] + other[:, None] + self.edge(edges))
        shares = (self.logits(pairs).float() + ABSENT * (1 - present[:, None])).softmax(dim=2)
        by_head = pairs.reshape(*shares.shape, -1)
        heard = (shares[..., None].to(pairs.dtype) * by_head).sum(dim=2).flatten(2)
        change: Tensor = self.out(torch.cat([states, heard.float()], dim=-1))
        return change
