"""TRN (Miener et al. 2021): a thin ResNet of its own for each task, which shares nothing."""

from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from gammabridge.core.config import within
from gammabridge.core.tasks import TASKS
from gammabridge.nets.network import Network, NetworkConfig
from gammabridge.nets.physnet import compressed

_WIDTHS, _BLOCKS, _HEAD_UNITS = (48, 96, 128, 256), (2, 3, 3, 3), (512, 256)
_EXPANSION, _SQUEEZE_RATIO = 4, 16
_LEARNED = ("energy", "direction", "class")


class Trn(NetworkConfig):
    """With `image: aligned` and `scale: 0.125` it trains on two cores."""

    learning_rate = 2e-3
    inference_batch = 16
    fine_tuning_steps = 100

    scale: Annotated[float, within(0.04, 2)] = 1.0  # of all widths
    image: Literal["grid", "aligned"] = "grid"
    shared: bool = False  # one ResNet for all tasks, impact too: what multi-task learning buys

    @property
    def view(self) -> str:  # type: ignore[override]
        return self.image

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        widths = [max(round(self.scale * width), 2) for width in _WIDTHS]
        backbone = _Backbone(image_shape[0], widths, self)
        heads = _Heads(_EXPANSION * widths[-1], self)
        n_features = len(backbone.nets) * _EXPANSION * widths[-1]
        return Network(backbone, heads, n_features, backbone.gain)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = _EXPANSION * width
        squeezed = max(outputs // _SQUEEZE_RATIO, 2)
        self.body = nn.Sequential(
            *_convolution(inputs, width, 1),
            nn.ReLU(),
            *_convolution(width, width, 3, stride),
            nn.ReLU(),
            *_convolution(width, outputs, 1),
        )
        nn.init.constant_(self.body.get_parameter("7.weight"), 0.2)  # starts near its shortcut
        self.excite = nn.Sequential(
            nn.Linear(outputs, squeezed), nn.ReLU(), nn.Linear(squeezed, outputs), nn.Sigmoid()
        )
        is_same = inputs == outputs and stride == 1
        self.shortcut = nn.Sequential(
            *([] if is_same else _convolution(inputs, outputs, 1, stride))
        )

    def forward(self, maps: Tensor) -> Tensor:
        change = self.body(maps)
        change = change * self.excite(change.mean(dim=(2, 3)))[..., None, None]
        return torch.relu(self.shortcut(maps) + change)


def _resnet(channels: int, widths: list[int]) -> nn.Sequential:
    layers, inputs = [*_convolution(channels, widths[0], 3, 2), nn.ReLU()], widths[0]
    for stage, (width, blocks) in enumerate(zip(widths, _BLOCKS, strict=True)):
        for block in range(blocks):
            layers.append(_Bottleneck(inputs, width, 2 if stage and not block else 1))
            inputs = _EXPANSION * width
    return nn.Sequential(*layers)


class _Backbone(nn.Module):
    def __init__(self, channels: int, widths: list[int], config: Trn) -> None:
        super().__init__()
        self._is_raw = config.image == "grid"
        n_nets = 1 if config.shared else len(_LEARNED)
        self.nets = nn.ModuleList(_resnet(channels, widths) for _ in range(n_nets))
        # GradNorm needs weights that every loss passes through. Each task uses its own of these.
        self.gain = nn.Parameter(torch.ones(n_nets * _EXPANSION * widths[-1]))

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        images = compressed(images) if self._is_raw else images
        return torch.cat([net(images).mean(dim=(2, 3)) for net in self.nets], dim=1) * self.gain


class _Heads(nn.Module):
    def __init__(self, features: int, config: Trn) -> None:
        super().__init__()
        first, second = (max(round(config.scale * units), 16) for units in _HEAD_UNITS)
        self._is_shared = config.shared
        self.each = nn.ModuleDict(
            {
                f"{task}_head": nn.Sequential(
                    nn.Linear(features + (task != "class"), first),
                    nn.ReLU(),
                    nn.Linear(first, second),
                    nn.ReLU(),
                    nn.Linear(second, columns.stop - columns.start),
                )
                for task, columns in TASKS.items()
            }
        )

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        own = dict.fromkeys(TASKS, features)
        if not self._is_shared:
            own = dict(zip(_LEARNED, features.chunk(len(_LEARNED), dim=1), strict=True))
            own["impact"] = 0 * own["direction"]  # no network learns it
        inputs = {
            t: own[t] if t == "class" else torch.cat([own[t], context[:, :1]], 1) for t in TASKS
        }
        return torch.cat([self.each[f"{task}_head"](inputs[task]) for task in TASKS], dim=1)
