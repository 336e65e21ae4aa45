"""The gradient layer: the identity forward, a factor backward."""

import math

from torch import Tensor


def ramp(progress: float) -> float:
    """From 0 at the start of training to nearly 1 halfway (Ganin and Lempitsky 2015)."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def gradient_layer(values: Tensor, factor: float) -> Tensor:
    """A negative `factor` reverses the gradient."""
    return values.detach() + factor * (values - values.detach())
