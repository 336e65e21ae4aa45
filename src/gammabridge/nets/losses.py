"""The task losses: absolute errors on gammas, and cross-entropy on all events."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from gammabridge.core.tasks import CLASS, KIND, TASKS


def task_losses(
    outputs: Tensor, labels: Tensor, weights: Tensor | None = None
) -> dict[str, Tensor]:
    """`outputs` may have a first axis of members. `weights` change only the gradients."""
    is_gamma, logits = labels[:, CLASS], outputs[..., CLASS]
    entropy = binary_cross_entropy_with_logits(logits, is_gamma.expand_as(logits), reduction="none")
    misses = (outputs[..., : CLASS.start] - labels[:, : CLASS.start]).abs()
    each = torch.cat([misses * is_gamma / is_gamma.mean().clamp(min=1e-9), entropy], dim=-1)
    if weights is not None:
        each = each.detach() + weights * (each - each.detach())
    return {task: each[..., columns].mean() for task, columns in TASKS.items()}


def precision_weights(log_errors: Tensor, labels: Tensor, power: float) -> Tensor:
    """(event, output). An event that can be measured well should be, so it counts for more.

    The weights depend on the image alone, so the best answer for an image stays the same.
    """
    is_gamma = labels[:, CLASS]
    weights = torch.exp(-power * log_errors.detach().clamp(-4, 1))
    weights = weights * is_gamma.sum() / (weights * is_gamma).sum(dim=0).clamp(min=1e-6)
    return torch.cat([weights[:, [0, 2, 2, 0, 0]], torch.ones_like(is_gamma)], dim=1)


def kind_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """With the class's loss, this is the cross-entropy over all the particles."""
    each = cross_entropy(logits, labels[:, KIND].long(), reduction="none")
    return (each * (1 - labels[:, CLASS.start])).mean()
