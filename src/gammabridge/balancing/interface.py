"""What a balancer is given, and what it must provide."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gammabridge.core.config import Config


@dataclass(frozen=True)
class Training:
    max_weights: dict[str, float]  # for every task, in the order of the losses
    steps: int
    last_shared: Tensor


class Balancer(nn.Module):
    """Weights the losses. Its parameters learn by plain gradient descent at `learning_rate`."""

    learning_rate = 0.0
    weight_decay = 0.0
    max_weights: Tensor

    def __init__(self, training: Training) -> None:
        super().__init__()
        self.register_buffer("max_weights", torch.tensor(list(training.max_weights.values())))

    def combine(self, losses: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    def weights(self) -> Tensor:
        """What each loss is multiplied by at present."""
        raise NotImplementedError

    @torch.no_grad()
    def update(self) -> None:
        for parameter in self.parameters():
            if parameter.grad is not None:
                slope = parameter.grad.clamp(-10, 10) + self.weight_decay * parameter
                parameter.sub_(self.learning_rate * slope)
                parameter.grad = None
        self.constrain()

    def constrain(self) -> None:
        """Called without gradients after each update."""


class BalancerConfig(Config):
    def build(self, training: Training) -> Balancer:
        raise NotImplementedError
