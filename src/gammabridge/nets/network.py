"""A backbone and its task heads."""

from typing import Annotated, ClassVar

import torch
from torch import Tensor, nn

from gammabridge.core.config import Config, within
from gammabridge.core.tasks import N_CONTEXT, OVERVIEW
from gammabridge.image.views import image_shape
from gammabridge.nets.autoencoder import Autoencoder
from gammabridge.nets.conditioning import Condition
from gammabridge.nets.errors import ErrorHead


class Network(nn.Module):
    """`backbone(images, context)` gives flat features; `heads(features, context)` the outputs.

    Pointing should reach only the regression heads. In the features it tells the domains apart
    for free, and in the class head it gives away labels simulated at other pointings.
    """

    def __init__(
        self, backbone: nn.Module, heads: nn.Module, n_features: int, last_shared: Tensor
    ) -> None:
        super().__init__()
        self.backbone, self.heads, self.n_features = backbone, heads, n_features
        self._last_shared = (last_shared,)  # in a tuple, or it would be stored twice
        self.errors: ErrorHead | None = None
        self.kinds: nn.Module | None = None  # logits of the particles other than gammas
        self.autoencoder: Autoencoder | None = None

    @property
    def last_shared(self) -> Tensor:
        """The weights of the last layer that all tasks share."""
        return self._last_shared[0]

    def features(self, images: Tensor, context: Tensor) -> Tensor:
        own = context if self.autoencoder is None else context[:, :-OVERVIEW]
        features: Tensor = self.backbone(images, own)
        return features

    def opinions(self, features: Tensor, context: Tensor) -> Tensor:
        """(member, event, output). Only an ensemble has several."""
        outputs: Tensor = self.heads(features, context)
        return outputs if outputs.ndim == 3 else outputs[None]

    def results(self, features: Tensor, context: Tensor) -> Tensor:
        """The outputs, then any errors, other particles' shares and anomaly score."""
        opinions = self.opinions(features, context)
        parts = [opinions.mean(dim=0)]
        if self.errors is not None:
            log_errors = self.errors(features, context, opinions)
            parts = [self.errors.calibrated(parts[0], context, log_errors)]
        if self.kinds is not None:
            parts.append(self.kinds(features).softmax(dim=1))
        if self.autoencoder is not None:
            parts.append(self.autoencoder(context[:, -OVERVIEW:]))
        return torch.cat(parts, dim=1)

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        return self.results(self.features(images, context), context)


class NetworkConfig(Config):
    is_network: ClassVar[bool] = True
    is_stereo: ClassVar[bool] = False
    needs_images: ClassVar[bool] = True
    can_pretrain: ClassVar[bool] = False  # its backbone has `pretraining_loss`

    view: ClassVar[str]  # see `image.views`
    learning_rate: ClassVar[float]
    inference_batch: ClassVar[int]  # as many events as keep the activations in a core's cache

    fine_tuning_steps: ClassVar[int] = 300  # what `train --from` can afford in three minutes

    condition_on: tuple[Condition, ...] = ()  # for conditional batch normalisation
    cleaned: bool = False  # see only the pixels that survive the standard cleaning
    errors: bool = False  # error bars, and a calibrated gammaness
    focus: Annotated[float, within(0, 1)] = 0.0  # the power of 1/error that weights each event
    bright: Annotated[float, within(0, 1)] = 0.0  # that of its intensity, by which it is drawn
    members: Annotated[int, within(1, 32)] = 1  # of an ensemble
    anomaly: bool = False  # an autoencoder's score
    particles: tuple[int, ...] = ()  # the ids of two or more others than gammas; from the labels

    @property
    def full_view(self) -> str:
        pedestal = "+pedestal" * ("pedestal" in self.condition_on)
        return self.view + "+cleaned" * self.cleaned + pedestal + "+overview" * self.anomaly

    @property
    def sees_pointing(self) -> bool:
        """Whether the backbone does, and so the class head."""
        return "pointing" in self.condition_on

    def inputs(self) -> tuple[tuple[int, int, int], int]:
        """The shape of an event's images, and the length of its context."""
        return image_shape(self.full_view), N_CONTEXT + self.anomaly * OVERVIEW

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        raise NotImplementedError
