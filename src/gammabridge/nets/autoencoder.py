"""An autoencoder of the whole camera's picture. What it cannot redraw is no shower."""

import torch
from torch import Tensor, nn

from gammabridge.core.tasks import OVERVIEW

_UNITS, _CODE = 128, 24


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        cells = OVERVIEW**2
        # The code is bounded, so a picture unlike any in training cannot be reached by scaling up.
        self.encode = nn.Sequential(
            nn.Linear(cells, _UNITS), nn.SiLU(), nn.Linear(_UNITS, _CODE), nn.Tanh()
        )
        self.decode = nn.Sequential(nn.Linear(_CODE, _UNITS), nn.SiLU(), nn.Linear(_UNITS, cells))

    def loss(self, overview: Tensor) -> Tensor:
        return torch.sqrt(self._missed(overview).square().mean(dim=1) + 1e-8).mean()

    def forward(self, overview: Tensor) -> Tensor:
        """(event, 1): the median miss. A large shower is missed in places, a flash everywhere."""
        return self._missed(overview).abs().topk(OVERVIEW**2 // 2, dim=1).values[:, -1:]

    def _missed(self, overview: Tensor) -> Tensor:
        missed: Tensor = self.decode(self.encode(overview)) - overview
        return missed
