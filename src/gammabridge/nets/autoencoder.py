"""An autoencoder of how light is spread over the camera. What it cannot redraw is no shower."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from gammabridge.core.tasks import OVERVIEW_PICTURES

_RANKS = 0, 1, 2, 4, 8, 16, 32, 64, 100  # edges of groups of cells; the last group is the sky
_UNITS, _CODE = 64, 3


def profile(overview: Tensor) -> Tensor:
    """From the brightest cells to the sky: their light, graininess and agreement in time.

    Sorting leaves out where a shower lies, which would take up most of the code.
    """
    pictures = overview.reshape(overview.shape[0], OVERVIEW_PICTURES, -1)
    order = pictures[:, :1].topk(_RANKS[-1], dim=2).indices.repeat(1, OVERVIEW_PICTURES, 1)
    mean, square, light, cos, sin = pictures.gather(2, order).unbind(dim=1)
    cells = torch.stack([mean, (square - mean * mean).relu(), light, _length(cos, sin), cos, sin])
    groups = torch.stack([cells[..., a:b].mean(dim=2) for a, b in pairwise(_RANKS)], dim=2)
    mean, variance, light, in_step, cos, sin = groups.unbind(dim=0)
    above_sky, graininess = (mean[:, :-1] - mean[:, -1:]).relu(), variance.log1p() / 2
    within, between = (3 * agreed / (light + 1e-3) for agreed in (in_step, _length(cos, sin)))
    parts = above_sky.log1p(), graininess[:, :-1] - graininess[:, -1:], within, between[:, 1:]
    return torch.cat(parts, dim=1)


def _length(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).sqrt()


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        size = 4 * (len(_RANKS) - 1) - 3
        # The code is bounded, so a profile unlike any in training cannot be reached by scaling up.
        self.encode = nn.Sequential(
            nn.Linear(size, _UNITS), nn.SiLU(), nn.Linear(_UNITS, _CODE), nn.Tanh()
        )
        self.decode = nn.Sequential(nn.Linear(_CODE, _UNITS), nn.SiLU(), nn.Linear(_UNITS, size))

    def loss(self, overview: Tensor) -> Tensor:
        """Absolute, so that a few strange events in a target do not become usual."""
        return self._missed(overview).abs().mean()

    def forward(self, overview: Tensor) -> Tensor:
        """(event, 1): the root mean square of the misses."""
        return self._missed(overview).square().mean(dim=1, keepdim=True).sqrt()

    def _missed(self, overview: Tensor) -> Tensor:
        seen = profile(overview)
        missed: Tensor = self.decode(self.encode(seen)) - seen
        return missed
