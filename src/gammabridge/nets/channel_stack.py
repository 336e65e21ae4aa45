"""`channel-stack`: the telescopes' images as the channels of one input."""

from typing import Annotated, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from gammabridge.core.config import within
from gammabridge.core.tasks import N_CONTEXT
from gammabridge.image.array_view import N_SLOT
from gammabridge.image.views import image_shape
from gammabridge.nets.array_geometry import Slots
from gammabridge.nets.array_network import ArrayConfig, Encoder, perceptron
from gammabridge.nets.compact import Compact


class ChannelStack(ArrayConfig):
    telescopes: Annotated[int, within(2, 32)] = 4  # an event with more keeps its brightest
    channels: Annotated[int, within(4, 256)] = 64  # about the work of a backbone for each image
    features: Annotated[int, within(16, 2048)] = 256

    @model_validator(mode="after")
    def _refuse_conditioning(self) -> Self:
        if self.condition_on:
            raise ValueError("condition_on needs a backbone for each image, as stereo has.")
        return self

    def encoder(self) -> Encoder:
        return _Stacked(self)

    def exchange(self) -> nn.Module:
        return _Dense(self.telescopes, self.width)


class _Stacked(Encoder):
    def __init__(self, config: ChannelStack) -> None:
        super().__init__()
        channels, rows, columns = image_shape(config.full_view)
        self._slots, self._channels = config.telescopes, config.telescopes * channels
        single = Compact(channels=config.channels, features=config.features)
        n_moments = config.telescopes * (N_CONTEXT - 1) + 1
        self.stacked = single.build((self._channels, rows, columns), n_moments).backbone
        self.split = nn.Linear(config.features, config.telescopes * config.width)
        self.own = perceptron(N_CONTEXT - 1, config.width, config.width)

    def admit(self, images: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Exactly as many slots as it has channels for."""
        width = self._slots * N_SLOT
        return (
            nn.functional.pad(images, (0, 0, 0, 0, 0, self._channels))[:, : self._channels],
            nn.functional.pad(context, (0, width))[:, :width],
        )

    def forward(self, images: Tensor, slots: Slots) -> Tensor:
        moments = slots.moments[..., 1:]  # without the pointing
        context = torch.cat([slots.moments[:, 0, :1], moments.flatten(1)], dim=1)
        joint = self.stacked(images.contiguous(memory_format=torch.channels_last), context)
        states: Tensor = self.split(joint).reshape(joint.shape[0], self._slots, -1)
        return states + self.own(moments)


class _Dense(nn.Module):
    def __init__(self, slots: int, width: int) -> None:
        super().__init__()
        self.normalise = nn.LayerNorm(width)
        self.layers = perceptron(slots * width, 2 * width, slots * width)

    def forward(self, states: Tensor, edges: Tensor, present: Tensor) -> Tensor:
        change: Tensor = self.layers((self.normalise(states) * present).flatten(1))
        return change.reshape_as(states)
