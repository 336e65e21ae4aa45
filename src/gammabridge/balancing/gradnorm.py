"""GradNorm (Chen et al. 2018): weights that even out the tasks' gradients."""

from typing import Annotated

import torch
from torch import Tensor, nn

from gammabridge.balancing.interface import Balancer, BalancerConfig, Training
from gammabridge.core.config import within

_MIN_WEIGHT = 0.01
_TINY = 1e-12


class GradNorm(BalancerConfig):
    alpha: Annotated[float, within(0, 5)] = 0.5  # how much more the slow tasks get
    learning_rate: Annotated[float, within(0, 1)] = 0.01

    def build(self, training: Training) -> Balancer:
        return _NormBalancer(training, self)


def gradnorm_loss(weights: Tensor, norms: Tensor, loss_ratios: Tensor, alpha: float) -> Tensor:
    """Σ|G − target| with the target held constant. `norms` are those of the unweighted losses."""
    weighted = weights * norms
    target = weighted.mean() * (loss_ratios / loss_ratios.mean()) ** alpha
    return (weighted - target.detach()).abs().sum()


class _NormBalancer(Balancer):
    first_losses: Tensor

    def __init__(self, training: Training, config: GradNorm) -> None:
        super().__init__(training)
        self.learning_rate, self._alpha = config.learning_rate, config.alpha
        self._training = training
        # In logarithms, weights stay positive and small ones move as readily as large ones.
        self.log_weights = nn.Parameter(self.max_weights.clamp(max=1).log())
        self.register_buffer("first_losses", torch.zeros_like(self.max_weights))

    def combine(self, losses: dict[str, Tensor]) -> Tensor:
        values, weights = torch.stack(list(losses.values())), self.weights()
        shared = self._training.last_shared
        gradients = (
            torch.autograd.grad(loss, shared, retain_graph=True) for loss in losses.values()
        )
        norms = torch.stack([gradient.norm() for (gradient,) in gradients])
        self.first_losses = torch.where(self.first_losses > 0, self.first_losses, values.detach())
        ratios = values.detach().clamp(min=_TINY) / self.first_losses.clamp(min=_TINY)
        # Dividing by the mean norm makes the update independent of the losses' scale.
        norms = norms / (weights.detach() * norms).mean().clamp(min=_TINY)
        imbalance = gradnorm_loss(weights, norms, ratios, self._alpha)
        return weights.detach() @ values + imbalance - imbalance.detach()

    def weights(self) -> Tensor:
        return self.log_weights.exp()

    def constrain(self) -> None:
        weights = self.weights().clamp(min=_MIN_WEIGHT).minimum(self.max_weights)
        self.log_weights.copy_((weights * len(weights) / weights.sum()).log())
