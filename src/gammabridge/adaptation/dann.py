"""DANN (Ganin and Lempitsky 2015): features that a domain classifier cannot tell apart."""

from typing import Annotated

import torch
from torch import Tensor, nn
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


class Dann(AdaptationConfig):
    units: Annotated[int, within(1, 4096)] = 100

    def build(self, n_features: int) -> Adaptation:
        return DomainClassifier(n_features, self)


class ConditionalDann(ForRealData, Dann):
    pass


def dann_loss(source_logits: Tensor, target_logits: Tensor, source_weights: Tensor) -> Tensor:
    """Cross-entropy with the source as class 0, the two domains counting equally."""
    return (softplus(source_logits) @ source_weights + softplus(-target_logits).mean()) / 2


class DomainClassifier(nn.Module):
    def __init__(self, n_features: int, config: Dann) -> None:
        super().__init__()
        self.config, units = config, config.units
        self.layers = nn.Sequential(
            nn.Linear(n_features, units),
            nn.ReLU(),
            nn.Linear(units, units),
            nn.ReLU(),
            nn.Linear(units, 1),
        )

    def loss(self, source: Source, target: Target, progress: float) -> Tensor:
        features = torch.cat([source.features, target.features])
        logits = self.layers(gradient_layer(features, -self.config.gradient_factor(progress)))
        n_source = len(source.features)
        return dann_loss(logits[:n_source, 0], logits[n_source:, 0], source.weights)
