"""Each event's error bars, as quantiles that a small head learns from the network's own misses."""

import math

import torch
from torch import Tensor, nn

from gammabridge.core import tasks

_KNOTS = -2.0, -1.0, 0.0, 1.0, 2.0  # of the calibration, in log10 of the found energy in TeV
_UNITS = 64
_SMALLEST_MISS = 1e-3


def log_misses(outputs: Tensor, labels: Tensor) -> Tensor:
    """(event, ERRORS): how far off each event is, in the unit of each error bar."""
    apart = outputs[:, : tasks.N_OUTPUTS] - labels[:, : tasks.N_OUTPUTS]
    energy = math.log(10) * apart[:, tasks.ENERGY].abs()
    direction = apart[:, tasks.DIRECTION].norm(dim=1, keepdim=True)
    return torch.cat([energy, energy, direction, direction], dim=1).clamp(min=_SMALLEST_MISS).log()


def quantile_loss(log_errors: Tensor, misses: Tensor, is_gamma: Tensor) -> Tensor:
    beyond = misses - log_errors
    pinball = beyond * (beyond.new_tensor(tasks.COVERAGES) - (beyond < 0).to(beyond.dtype))
    return (pinball * is_gamma).sum() / is_gamma.sum().clamp(min=1)


def calibration_terms(outputs: Tensor, context: Tensor) -> Tensor:
    """(event, term): weights that interpolate between the knots, then two of the intensity.

    A network half remembers the rare bright images, so its misses in training understate theirs.
    """
    place = outputs[:, tasks.ENERGY].clamp(_KNOTS[0], _KNOTS[-1])
    knots = (1 - (place - place.new_tensor(_KNOTS)).abs()).clamp(min=0)
    light = (context[:, tasks.INTENSITY : tasks.INTENSITY + 1] / 2).clamp(-1.5, 3)
    return torch.cat([knots, light, light.relu().square() / 2], dim=1)


class ErrorHead(nn.Module):
    """No gradient goes back from it, so it cannot trade accuracy for predictability."""

    offsets: Tensor
    logit_line: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(n_features + 3 * tasks.N_OUTPUTS + tasks.N_CONTEXT - 1, _UNITS),
            nn.SiLU(),
            nn.Linear(_UNITS, _UNITS),
            nn.SiLU(),
            nn.Linear(_UNITS, len(tasks.ERRORS)),
        )
        self.register_buffer("offsets", torch.zeros(len(_KNOTS) + 2, len(tasks.ERRORS)))
        self.register_buffer("logit_line", torch.tensor([1.0, 0.0]))

    def forward(self, features: Tensor, context: Tensor, opinions: Tensor) -> Tensor:
        """The logarithms of the errors, before calibration."""
        outputs = opinions.mean(dim=0)
        disagreement = (opinions - outputs).abs().mean(dim=0)
        bounded = 3 * torch.tanh(outputs / 3)
        known = features, context[:, 1 : tasks.N_CONTEXT], bounded, bounded.abs(), 5 * disagreement
        energy, wider, direction, further = self.layers(torch.cat(known, 1).detach()).split(1, 1)
        energy, direction, more = energy - 1.3, direction - 1.3, nn.functional.softplus
        return torch.cat([energy, energy + more(wider), direction, direction + more(further)], 1)

    def calibrated(self, outputs: Tensor, context: Tensor, log_errors: Tensor) -> Tensor:
        """The outputs, and then the errors."""
        errors = (log_errors + calibration_terms(outputs, context) @ self.offsets).exp()
        energy, wider, direction, further = errors.split(1, dim=1)
        logit = self.logit_line[0] * outputs[:, tasks.CLASS] + self.logit_line[1]
        nested = energy, wider.maximum(energy), direction, further.maximum(direction)
        return torch.cat([outputs[:, : tasks.CLASS.start], logit, *nested], dim=1)
