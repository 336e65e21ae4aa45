"""The task losses: absolute errors on gammas, and cross-entropy on all events."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from gammabridge.core.tasks import CLASS, KIND, N_OUTPUTS, TASKS


def task_losses(
    outputs: Tensor, labels: Tensor, weights: Tensor | None = None
) -> dict[str, Tensor]:
    """`outputs` may have a first axis of members. `weights` change only the gradients."""
    is_gamma, misses = labels[:, CLASS], (outputs - labels[:, :N_OUTPUTS]).abs()
    if weights is not None:
        misses = misses.detach() + weights * (misses - misses.detach())
    errors = (misses * is_gamma).sum(dim=-2) / is_gamma.sum().clamp(min=1)
    losses = {task: errors[..., part].mean() for task, part in TASKS.items() if part != CLASS}
    logits = outputs[..., CLASS]
    return losses | {"class": binary_cross_entropy_with_logits(logits, is_gamma.expand_as(logits))}


def precision_weights(log_errors: Tensor, labels: Tensor, power: float) -> Tensor:
    """(event, output). An event that can be measured well should be, so it counts for more."""
    is_gamma = labels[:, CLASS]
    weights = torch.exp(-power * log_errors.detach().clamp(-4, 1))
    weights = weights * is_gamma.sum() / (weights * is_gamma).sum(dim=0).clamp(min=1e-6)
    return weights[:, [0, 2, 2, 0, 0, 0]]


def kind_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """With the class's loss, this is the cross-entropy over all the particles."""
    each = cross_entropy(logits, labels[:, KIND].long(), reduction="none")
    return (each * (1 - labels[:, CLASS.start])).mean()
