"""DeepCORAL (Sun and Saenko 2016): features with the same covariance in both domains."""

from typing import Annotated

import torch
from torch import Tensor

from gammabridge.adaptation.gradient_layer import gradient_layer
from gammabridge.adaptation.interface import (
    Adaptation,
    AdaptationConfig,
    ForRealData,
    Source,
    Target,
)
from gammabridge.core.config import within

_MAX_WEIGHT = 1000.0


class DeepCoral(AdaptationConfig):
    max_weight: Annotated[float, within(1e-6, 1e6)] = _MAX_WEIGHT
    mean_cost: Annotated[float, within(0, 1e3)] = 0.1  # covariances alone leave an energy bias

    def build(self, n_features: int) -> Adaptation:
        return self

    def loss(self, source: Source, target: Target, progress: float) -> Tensor:
        distance = coral_loss(source.features, target.features, source.weights)
        shift = source.weights @ source.features - target.features.mean(dim=0)
        distance = distance + self.mean_cost * shift.square().mean()
        return gradient_layer(distance, self.gradient_factor(progress))


class ConditionalDeepCoral(ForRealData, DeepCoral):
    max_weight: Annotated[float, within(1e-6, 1e6)] = _MAX_WEIGHT


def coral_loss(source: Tensor, target: Tensor, source_weights: Tensor) -> Tensor:
    """‖C_s − C_t‖²_F / (4d²), through whichever of the d×d and n×n matrices is smaller."""
    n_features = source.shape[1]
    s = _deviations(source, source_weights)
    t = _deviations(target, torch.full_like(target[:, 0], 1 / len(target)))
    if n_features <= len(source) + len(target):
        distance = (s.T @ s - t.T @ t).square().sum()
    else:
        distance = (
            (s @ s.T).square().sum() + (t @ t.T).square().sum() - 2 * (s @ t.T).square().sum()
        )
    return distance / (4 * n_features**2)


def _deviations(features: Tensor, weights: Tensor) -> Tensor:
    """The matrix D whose DᵀD is the unbiased weighted covariance."""
    scale = weights / (1 - weights.square().sum()).clamp(min=1e-3)
    return (features - weights @ features) * scale.sqrt()[:, None]
