"""γ-PhysNet (Jacquemont et al., VISAPP 2021): a ResNet with dual attention and four heads."""

import torch
from torch import Tensor, nn

from gammabridge.nets.conditioning import ALL_CONDITIONS, Condition
from gammabridge.nets.network import Network, NetworkConfig

_WIDTHS, _LAYERS_PER_STAGE, _SQUEEZE_RATIO, _HEAD_UNITS = (16, 32, 64), 3, 16, 256


class PhysNet(NetworkConfig):
    view = "grid"
    learning_rate = 1e-3
    inference_batch = 16
    fine_tuning_steps = 100

    # With raw charges one bright event sets a batch's normalisation, and a short run's stored
    # statistics then fit no batch. The paper's long training gets by without this.
    compress: bool = True

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        channels, size, _ = image_shape
        backbone = _Backbone(channels, self.compress)
        cells = (-(-size // 4)) ** 2
        heads = _Heads(_WIDTHS[-1], cells)
        return Network(backbone, heads, _WIDTHS[-1] * cells, backbone.last_convolution.weight)


class PhysNetCbn(PhysNet):
    """γ-PhysNet-CBN."""

    condition_on: tuple[Condition, ...] = ALL_CONDITIONS


def compressed(images: Tensor) -> Tensor:
    """The grid view's charges as a signed logarithm, and its times near one."""
    charge, time = images.split(1, dim=1)
    charge = 2 * charge.sign() * torch.log(1 + charge.abs() / 4)
    return torch.cat([charge, time / 20], dim=1).contiguous(memory_format=torch.channels_last)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else None

    def forward(self, maps: Tensor) -> Tensor:
        active = self.activate(maps)
        return self.body(active) + (maps if self.shortcut is None else self.shortcut(active))


class _DualAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = channels // _SQUEEZE_RATIO
        self.excite = nn.Sequential(
            nn.Linear(channels, squeezed), nn.ReLU(), nn.Linear(squeezed, channels), nn.Sigmoid()
        )
        self.locate = nn.Sequential(
            nn.Linear(channels, channels // 2), nn.Linear(channels // 2, 1), nn.Sigmoid()
        )

    def forward(self, maps: Tensor) -> Tensor:
        # With channels last here too, gradients keep the layout that the fast kernels need.
        cells = maps.permute(0, 2, 3, 1)
        scale = self.excite(cells.mean(dim=(1, 2), keepdim=True)) * (1 + self.locate(cells))
        weighted: Tensor = (cells * scale).permute(0, 3, 1, 2)
        return weighted


class _Backbone(nn.Module):
    def __init__(self, channels: int, compress: bool) -> None:
        super().__init__()
        self.compress = compress
        layers: list[nn.Module] = [nn.Conv2d(channels, _WIDTHS[0], 3, padding=1, bias=False)]
        inputs = _WIDTHS[0]
        for width in _WIDTHS:
            for _ in range(_LAYERS_PER_STAGE):
                layers.append(_Residual(inputs, width, width // inputs))
                inputs = width
            layers.append(_DualAttention(width))
        self.layers = nn.Sequential(*layers, nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))

    @property
    def last_convolution(self) -> nn.Conv2d:
        return [layer for layer in self.modules() if isinstance(layer, nn.Conv2d)][-1]

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        images = compressed(images) if self.compress else images
        return self.layers(images).permute(0, 2, 3, 1).flatten(1)


class _Heads(nn.Module):
    def __init__(self, channels: int, cells: int) -> None:
        super().__init__()
        self.channels, self.cells = channels, cells
        # The extra input is the airmass: zero when, as in the paper, there is one pointing.
        self.energy = nn.Sequential(
            nn.Linear(channels + 1, _HEAD_UNITS), nn.ReLU(), nn.Linear(_HEAD_UNITS, 1)
        )
        self.geometry = nn.Sequential(
            nn.Linear(channels * cells, _HEAD_UNITS), nn.ReLU(), nn.Linear(_HEAD_UNITS, 4)
        )
        self.particle = nn.Linear(channels * cells, 1)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        pooled = features.reshape(-1, self.cells, self.channels).mean(dim=1)
        energy = self.energy(torch.cat([pooled, context[:, :1]], dim=1))
        return torch.cat([energy, self.geometry(features), self.particle(features)], dim=1)
