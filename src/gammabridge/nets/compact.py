"""`compact`: a small network on the aligned view, which has done the geometry for it."""

from typing import Annotated

import torch
from torch import Tensor, nn

from gammabridge.core import tasks
from gammabridge.core.config import within
from gammabridge.nets.conditioning import ALL_CONDITIONS, Condition
from gammabridge.nets.network import Network, NetworkConfig


class Compact(NetworkConfig):
    view = "aligned"
    learning_rate = 4e-3
    inference_batch = 128
    fine_tuning_steps = 1500

    errors: bool = True
    focus: Annotated[float, within(0, 1)] = 0.6
    bright: Annotated[float, within(0, 1)] = 0.4
    channels: Annotated[int, within(4, 256)] = 32
    features: Annotated[int, within(16, 2048)] = 192

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        backbone = _Backbone(image_shape, n_context, self.channels, self.features)
        return Network(backbone, _Heads(self.features), self.features, backbone.last.weight)


class CompactCbn(Compact):
    condition_on: tuple[Condition, ...] = ALL_CONDITIONS


class CompactWithAutoencoder(Compact):
    anomaly: bool = True


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]


class _Backbone(nn.Module):
    def __init__(
        self, image_shape: tuple[int, int, int], n_context: int, channels: int, features: int
    ) -> None:
        super().__init__()
        inputs, rows, columns = image_shape
        wide = channels * 3 // 2
        self.image = nn.Sequential(
            *_convolution(inputs, channels, 4, 2),
            *_convolution(channels, wide, 3, 2),
            *_convolution(wide, wide, 3, 1),
            nn.Flatten(),
            nn.Linear(wide * (rows // 4) * (columns // 4), features, bias=False),
            nn.BatchNorm1d(features),
        )
        self.moments = nn.Sequential(
            nn.Linear(n_context - 1, features), nn.SiLU(), nn.Linear(features, features)
        )
        self.mix = nn.Linear(features, features)
        self.last = nn.Linear(features, features, bias=False)
        # Without a learned scale, a domain loss cannot be lowered by shrinking the features.
        self.normalise = nn.BatchNorm1d(features, affine=False)

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        silu = nn.functional.silu
        joined = silu(self.image(images) + self.moments(context[:, 1:]))
        return silu(self.normalise(self.last(joined + silu(self.mix(joined)))))


class _Heads(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.regression = nn.Sequential(
            nn.Linear(features + 1, features), nn.SiLU(), nn.Linear(features, tasks.N_OUTPUTS - 1)
        )
        self.particle = nn.Linear(features, 1)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        regressed = self.regression(torch.cat([features, context[:, :1]], dim=1))
        return torch.cat([regressed, self.particle(features)], dim=1)
