"""`gnn`: message passing (Gilmer et al. 2017) on the graph of the triggered telescopes."""

import torch
from torch import Tensor, nn

from gammabridge.nets.array_geometry import N_EDGE
from gammabridge.nets.array_network import ArrayConfig, perceptron


class Gnn(ArrayConfig):
    def exchange(self) -> nn.Module:
        return _Messages(self.width)


class _Messages(nn.Module):
    """Their mean and not their sum, so that a larger array than in training does no harm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width
        self.normalise, self.ends = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.edge = nn.Linear(N_EDGE, width, bias=False)
        self.update = perceptron(2 * width, width, width)

    def forward(self, states: Tensor, edges: Tensor, present: Tensor) -> Tensor:
        states = self.normalise(states)
        receiver, sender = self.ends(states).split(self._width, dim=-1)
        messages = nn.functional.silu(receiver[:, :, None] + sender[:, None] + self.edge(edges))
        shares = present / present.sum(dim=1, keepdim=True)
        received = (shares[:, None].to(messages.dtype) * messages).sum(dim=2)
        change: Tensor = self.update(torch.cat([states, received.float()], dim=-1))
        return change
