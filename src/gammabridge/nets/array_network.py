"""What the array networks share. They differ in how the telescopes exchange what they saw."""

from collections.abc import Sequence
from typing import Annotated, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from gammabridge.core.config import within
from gammabridge.core.tasks import INTENSITY, N_CONTEXT
from gammabridge.image.array_view import N_SLOT
from gammabridge.image.views import image_shape
from gammabridge.nets.array_geometry import N_OPINION, N_PLACE, N_SEEN, Slots, triangulate
from gammabridge.nets.compact import Compact
from gammabridge.nets.conditioning import Conditioning
from gammabridge.nets.network import Network, NetworkConfig

ENCODER = "backbone.encoder.shared."  # the weights that a trained `compact` can start
ABSENT = -1e4  # added to a logit, it takes an empty slot out of a softmax

_TRACED_SLOTS = 3  # any number runs
_N_ESTIMATES = 5
_TYPICAL = 1.3
# The estimates reach the heads among the features, so faint that no domain loss bends them.
_FAINT = 2.0**-10


class ArrayConfig(NetworkConfig):
    is_stereo = True
    view = "aligned"
    learning_rate = 4e-3
    inference_batch = 48
    fine_tuning_steps = 1000

    errors: bool = True
    channels: Annotated[int, within(4, 256)] = 32  # these two are the image backbone's
    features: Annotated[int, within(16, 2048)] = 192
    width: Annotated[int, within(8, 1024)] = 96  # of each telescope's state
    rounds: Annotated[int, within(1, 8)] = 2  # of exchange between the telescopes

    @model_validator(mode="after")
    def _refuse_autoencoder(self) -> Self:
        if self.anomaly:
            raise ValueError("anomaly scores are for single images. Train an autoencoder model.")
        return self

    def inputs(self) -> tuple[tuple[int, int, int], int]:
        channels, rows, columns = image_shape(self.full_view)
        return (_TRACED_SLOTS * channels, rows, columns), _TRACED_SLOTS * N_SLOT

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        exchanges = [self.exchange() for _ in range(self.rounds)]
        backbone = ArrayBackbone(self.encoder(), exchanges, self.width)
        n_features = 2 * self.width + _N_ESTIMATES
        return Network(backbone, _Heads(2 * self.width), n_features, backbone.last_shared)

    def encoder(self) -> "Encoder":
        return SharedEncoder(self)

    def exchange(self) -> nn.Module:
        """`(states, edges, present)` gives the change of each slot's state."""
        raise NotImplementedError


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class Encoder(nn.Module):
    """`(images, slots)` gives each slot's first state."""

    def admit(self, images: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return images, context


class SharedEncoder(Encoder):
    """`compact`'s backbone on each image. Empty slots cost nothing."""

    def __init__(self, config: ArrayConfig, sees_moments: bool = True) -> None:
        super().__init__()
        self._shape, self._sees_moments = image_shape(config.full_view), sees_moments
        shape = image_shape(config.view)
        single = Compact(channels=config.channels, features=config.features)
        self.shared = single.build(shape, N_CONTEXT).backbone
        self.narrow = nn.Linear(config.features, config.width)
        if config.condition_on:
            self.conditioning = Conditioning(self.shared, config.condition_on, shape)

    def forward(self, images: Tensor, slots: Slots) -> Tensor:
        present = slots.present.flatten()
        filled = present.nonzero()[:, 0]
        images = images.reshape(-1, *self._shape).index_select(0, filled)
        moments = slots.moments.flatten(0, 1).index_select(0, filled)
        if not self._sees_moments:
            moments = moments * (torch.arange(N_CONTEXT, device=moments.device) < 2)
        states = self.narrow(
            self.shared(images.contiguous(memory_format=torch.channels_last), moments)
        )
        # An empty slot repeats its neighbour's state, which every sum then leaves out.
        spread = states.index_select(0, present.long().cumsum(0) - 1)
        return spread.reshape(slots.present.shape[0], -1, self.narrow.out_features)


class ArrayBackbone(nn.Module):
    """Triangulates from the images alone, and again after each exchange."""

    def __init__(self, encoder: Encoder, exchanges: Sequence[nn.Module], width: int) -> None:
        super().__init__()
        self.encoder, self.exchanges = encoder, nn.ModuleList(exchanges)
        self.placed = nn.Linear(N_PLACE, width)
        self.informed = nn.ModuleList(_Informed(width) for _ in exchanges)
        self.opinions = nn.ModuleList(nn.Linear(width, N_OPINION) for _ in exchanges)
        self.last = perceptron(width, 2 * width, N_OPINION + 3)
        for layer in (*self.opinions, self.last[-1]):  # so that training starts at the intersection
            for weights in layer.parameters():
                nn.init.zeros_(weights)
        self.pooled = nn.Linear(2 * width, 2 * width, bias=False)
        # Without a learned scale, a domain loss cannot be lowered by shrinking the features.
        self.normalise = nn.BatchNorm1d(2 * width, affine=False)

    @property
    def last_shared(self) -> Tensor:
        return list(self.informed.parameters())[-2]

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        images, context = self.encoder.admit(images, context)
        slots = Slots.of(context)
        states, edges, estimate = self.encoder(images, slots).float(), slots.edges(), None
        placed = self.placed(slots.places())
        for index, exchange in enumerate(self.exchanges):
            estimate = triangulate(self.opinions[index](states).float(), slots, estimate)
            states = states + self.informed[index](states + placed, estimate.seen_by(slots))
            states = states + exchange(states, edges, slots.present)
        last = self.last(states).float()
        points = triangulate(last[..., :N_OPINION], slots, estimate)
        absent = ABSENT * (1 - slots.present)
        shares = (last[..., N_OPINION + 1 :] + absent).softmax(dim=1)
        # To first order the energy is the light, which falls off beyond the light pool's edge.
        guess = 0.5 * slots.moments[..., INTENSITY, None] + points.fall_off(slots) - _TYPICAL
        energy = (shares[..., :1] * (guess + 0.5 * last[..., N_OPINION, None])).sum(dim=1)
        summaries = (shares[..., 1:] * states).sum(dim=1), (states + absent).amax(dim=1)
        features = nn.functional.silu(self.normalise(self.pooled(torch.cat(summaries, dim=1))))
        return torch.cat(
            [features.float(), _FAINT * energy, _FAINT * points.points.flatten(1)], dim=1
        )


class _Informed(nn.Module):
    """A slot's second thoughts, given where the array places the shower."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normalise, self.seen = nn.LayerNorm(width), nn.Linear(N_SEEN, 2 * width, bias=False)
        self.own, self.out = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, states: Tensor, seen: Tensor) -> Tensor:
        change: Tensor = self.out(
            nn.functional.silu(self.own(self.normalise(states)) + self.seen(seen))
        )
        return change


class _Heads(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self._features = features
        self.energy = perceptron(features + 1, features // 2, 1)
        self.particle = nn.Linear(features, 1)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        features, estimates = features[:, : self._features], features[:, self._features :] / _FAINT
        energy = estimates[:, :1] + 0.1 * self.energy(torch.cat([features, context[:, :1]], dim=1))
        return torch.cat([energy, estimates[:, 1:], self.particle(features)], dim=1)
