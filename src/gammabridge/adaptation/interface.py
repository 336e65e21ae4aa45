"""What an adaptation method is given, and what it must provide."""

from typing import Annotated, NamedTuple, Protocol

import torch
from torch import Tensor

from gammabridge.adaptation.gradient_layer import ramp
from gammabridge.core.config import Config, within

REAL_GAMMA_FRACTION = 1e-4

_KERNEL_WIDTH, _KERNEL_ROUNDS = 0.2, 3  # a tenth of a decade, in the context's units


class Source(NamedTuple):
    features: Tensor
    labels: Tensor  # columns as in `core.tasks`
    weights: Tensor  # each event's share of the source's distribution; they sum to one


class Target(NamedTuple):
    """The target has no field for labels."""

    features: Tensor
    outputs: Tensor


class Adaptation(Protocol):
    """If it is also a `torch.nn.Module`, its parameters train with the network's."""

    def loss(self, source: Source, target: Target, progress: float) -> Tensor: ...


class AdaptationConfig(Config):
    gamma_fraction: Annotated[float, within(0, 1)] | None = None  # None: the same as the source's
    match_intensity: bool = False  # weight the source to the target's spectrum of intensities
    max_weight: Annotated[float, within(1e-6, 1e6)] = 10.0  # the most that a balancer may give
    ramp: bool = True  # False gives the paper's constant K = 1
    strength: Annotated[float, within(0, 1e3)] = 1.0  # on the gradient, unseen by the balancer

    def build(self, n_features: int) -> Adaptation:
        raise NotImplementedError

    def gradient_factor(self, progress: float) -> float:
        return self.strength * (ramp(progress) if self.ramp else 1)


class ForRealData(AdaptationConfig):
    """Conditioning for label shift. Real data holds next to no gammas, so it is compared with
    protons only, and with protons as bright as its own.
    """

    gamma_fraction: Annotated[float, within(0, 1)] | None = REAL_GAMMA_FRACTION
    match_intensity: bool = True


def source_weights(is_gamma: Tensor, in_source: float, in_target: float | None) -> Tensor:
    """P_target(class) / P_source(class) for each event, normalised."""
    if in_target is None:
        return torch.full_like(is_gamma, 1 / len(is_gamma))
    weights = torch.lerp(
        is_gamma.new_tensor((1 - in_target) / (1 - in_source)),
        is_gamma.new_tensor(in_target / in_source),
        is_gamma,
    ).clamp(min=1e-12)
    return weights / weights.sum()


def spectrum_matched(weights: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Reweight the source until its log intensities are distributed as the target's.

    Simulations are thrown with harder spectra than the sky's, and trigger at other thresholds.
    A domain loss would answer that by distorting the energy scale.
    """

    def kernel(others: Tensor) -> Tensor:
        return torch.exp(-0.5 * ((source[:, None] - others) / _KERNEL_WIDTH) ** 2)

    wanted, near = kernel(target).mean(dim=1), kernel(source)
    for _ in range(_KERNEL_ROUNDS):
        # The floor keeps a lone event of a class that should not count from filling a gap.
        weights = (weights * wanted / (near @ weights + 0.1 / len(target))).clamp(min=1e-12)
        weights = weights / weights.sum()
    return weights
