"""A backbone and its task heads."""

from typing import ClassVar

from torch import Tensor, nn

from gammabridge.core.config import Config
from gammabridge.core.tasks import N_CONTEXT
from gammabridge.image.views import IMAGE_SHAPES
from gammabridge.nets.conditioning import Condition


class Network(nn.Module):
    """`backbone(images, context)` gives flat features; `heads(features, context)` the outputs.

    Pointing reaches only the regression heads. In the features it would tell the domains apart
    for free, and in the class head it would give away labels simulated at other pointings.
    """

    def __init__(
        self, backbone: nn.Module, heads: nn.Module, n_features: int, last_shared: Tensor
    ) -> None:
        super().__init__()
        self.backbone, self.heads, self.n_features = backbone, heads, n_features
        self._last_shared = (last_shared,)  # in a tuple, or it would be stored twice

    @property
    def last_shared(self) -> Tensor:
        """The weights of the last layer that all tasks share."""
        return self._last_shared[0]

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        outputs: Tensor = self.heads(self.backbone(images, context), context)
        return outputs


class NetworkConfig(Config):
    is_network: ClassVar[bool] = True
    is_stereo: ClassVar[bool] = False
    needs_images: ClassVar[bool] = True

    view: ClassVar[str]  # a key of `image.views.IMAGE_SHAPES`
    learning_rate: ClassVar[float]
    inference_batch: ClassVar[int]  # as many events as keep the activations in a core's cache

    fine_tuning_steps: ClassVar[int] = 300  # what `train --from` can afford in three minutes

    condition_on: tuple[Condition, ...] = ()  # for conditional batch normalisation
    cleaned: bool = False  # see only the pixels that survive the standard cleaning

    @property
    def full_view(self) -> str:
        return (
            self.view + "+cleaned" * self.cleaned + "+pedestal" * ("pedestal" in self.condition_on)
        )

    def inputs(self) -> tuple[tuple[int, int, int], int]:
        """The shape of an event's images, and the length of its context."""
        return IMAGE_SHAPES[self.full_view], N_CONTEXT

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        raise NotImplementedError
