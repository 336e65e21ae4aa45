"""DeepJDOT (Damodaran et al. 2018): optimal transport of features and labels together."""

from typing import Annotated

import numpy as np
import ot
import torch
from torch import Tensor
from torch.nn.functional import softplus

from gammabridge.adaptation.gradient_layer import gradient_layer
from gammabridge.adaptation.interface import (
    Adaptation,
    AdaptationConfig,
    ForRealData,
    Source,
    Target,
)
from gammabridge.core.config import within
from gammabridge.core.tasks import CLASS, TASKS


class DeepJdot(AdaptationConfig):
    feature_cost: Annotated[float, within(0, 1e3)] = 1e-3  # α
    label_cost: Annotated[float, within(0, 1e3)] = 1e-4  # λ

    def build(self, n_features: int) -> Adaptation:
        return self

    def loss(self, source: Source, target: Target, progress: float) -> Tensor:
        cost = self.feature_cost * squared_distances(source.features, target.features)
        cost = cost + self.label_cost * label_losses(source.labels, target.outputs)
        distance = transport_loss(cost, source.weights)
        return gradient_layer(distance, self.gradient_factor(progress))


class ConditionalDeepJdot(ForRealData, DeepJdot):
    pass


def squared_distances(source: Tensor, target: Tensor) -> Tensor:
    return source.square().sum(dim=1)[:, None] + target.square().sum(dim=1) - 2 * source @ target.T


def label_losses(labels: Tensor, outputs: Tensor) -> Tensor:
    """(source, target): the task losses if a target event had a source event's labels."""
    is_gamma, logit = labels[:, CLASS], outputs[:, CLASS].T
    errors = sum(
        (labels[:, column, None] - outputs[:, column]).abs() / (task.stop - task.start)
        for task in TASKS.values()
        if task != CLASS
        for column in range(task.start, task.stop)
    )
    return softplus(logit) + is_gamma * (errors - logit)


def transport_loss(cost: Tensor, source_weights: Tensor) -> Tensor:
    """Σ π·cost for the exact optimal plan π, which the gradient treats as constant."""
    solved = cost.detach().double().cpu().numpy()
    if not np.isfinite(solved).all():
        return cost.mean()  # not finite either, which the training loop reports by name
    supply = source_weights.double().cpu().numpy()
    plan = ot.emd(supply / supply.sum(), ot.unif(cost.shape[1]), solved, numItermax=10**7)
    return (torch.from_numpy(plan).to(cost) * cost).sum()
