"""Task weights that the user sets."""

from typing import Annotated

import torch
from torch import Tensor

from gammabridge.balancing.interface import Balancer, BalancerConfig, Training
from gammabridge.core.config import within

Weight = Annotated[float, within(0, 1e6)]


class Fixed(BalancerConfig):
    energy: Weight = 1.0
    direction: Weight = 1.0
    impact: Weight = 1.0
    particle: Weight = 1.0
    domain: Weight = 1.0

    def build(self, training: Training) -> Balancer:
        weights = self.model_dump() | {"class": self.particle}
        return _Constants(training, [weights[task] for task in training.max_weights])


class _Constants(Balancer):
    constants: Tensor

    def __init__(self, training: Training, weights: list[float]) -> None:
        super().__init__(training)
        self.register_buffer("constants", torch.tensor(weights))

    def combine(self, losses: dict[str, Tensor]) -> Tensor:
        return self.constants @ torch.stack(list(losses.values()))

    def weights(self) -> Tensor:
        return self.constants
