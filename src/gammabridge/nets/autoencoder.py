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

    def forward(self, overview: Tensor) -> Tensor:
        """(event, 1): the root mean square of what it misses."""
        missed = self.decode(self.encode(overview)) - overview
        return torch.sqrt(missed.square().mean(dim=1, keepdim=True) + 1e-8)
