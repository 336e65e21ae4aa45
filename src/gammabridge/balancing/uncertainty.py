"""Uncertainty weighting (Kendall, Gal and Cipolla 2018): Σ ½·exp(−s)·L + s."""

from typing import Annotated

import torch
from torch import Tensor, nn

from gammabridge.balancing.interface import Balancer, BalancerConfig, Training
from gammabridge.core.config import within

_PAPER_RATE, _PAPER_STEPS, _MAX_RATE = 1e-4, 290_000, 0.05


class Uncertainty(BalancerConfig):
    # None scales the paper's rate to the run, so that the weights settle in short runs too.
    learning_rate: Annotated[float, within(0, 1)] | None = None

    def build(self, training: Training) -> Balancer:
        scaled = min(_PAPER_RATE * _PAPER_STEPS / training.steps, _MAX_RATE)
        return _LogVariances(training, scaled if self.learning_rate is None else self.learning_rate)


class _LogVariances(Balancer):
    weight_decay = 1e-4

    def __init__(self, training: Training, learning_rate: float) -> None:
        super().__init__(training)
        self.learning_rate = learning_rate
        self.log_variances = nn.Parameter(self._lowest().clamp(min=0))

    def combine(self, losses: dict[str, Tensor]) -> Tensor:
        return (self.weights() * torch.stack(list(losses.values())) + self.log_variances).sum()

    def weights(self) -> Tensor:
        return 0.5 * torch.exp(-self.log_variances)

    def constrain(self) -> None:
        # A weight settles at 1/L, which has no end for a distance that training shrinks.
        self.log_variances.clamp_(min=self._lowest())

    def _lowest(self) -> Tensor:
        return -torch.log(2 * self.max_weights)
