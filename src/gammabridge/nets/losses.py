"""The task losses: absolute errors on gammas, and cross-entropy on all events."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from gammabridge.core.tasks import CLASS, TASKS


def task_losses(outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
    is_gamma = labels[:, CLASS]
    errors = ((outputs - labels).abs() * is_gamma).sum(dim=0) / is_gamma.sum().clamp(min=1)
    losses = {task: errors[columns].mean() for task, columns in TASKS.items() if columns != CLASS}
    return losses | {"class": binary_cross_entropy_with_logits(outputs[:, CLASS], is_gamma)}
