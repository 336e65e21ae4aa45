"""From a model's options to its whole network."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gammabridge.core.config import method_config
from gammabridge.core.methods import MODELS
from gammabridge.core.tasks import OVERVIEW
from gammabridge.nets.autoencoder import Autoencoder
from gammabridge.nets.conditioning import Conditioning
from gammabridge.nets.errors import ErrorHead
from gammabridge.nets.network import Network, NetworkConfig

_KIND_UNITS = 64


def build_network(model: dict[str, Any]) -> Network:
    config: NetworkConfig = method_config(MODELS, model)
    (channels, rows, columns), n_context = config.inputs()
    shape = channels - ("pedestal" in config.condition_on), rows, columns
    n_context -= config.anomaly * OVERVIEW
    members = [config.build(shape, n_context) for _ in range(config.members)]
    network = members[0] if len(members) == 1 else _ensemble(members)
    if config.condition_on and not config.is_stereo:  # those condition each image's encoder
        network.conditioning = Conditioning(network.backbone, config.condition_on, shape)
    if config.errors:
        network.errors = ErrorHead(network.n_features)
    if config.particles:
        network.kinds = nn.Sequential(
            nn.Linear(network.n_features, _KIND_UNITS),
            nn.SiLU(),
            nn.Linear(_KIND_UNITS, len(config.particles)),
        )
    if config.anomaly:
        network.autoencoder = Autoencoder()
    return network


def _ensemble(members: Sequence[Network]) -> Network:
    """A deep ensemble (Lakshminarayanan et al. 2017). Each member has its own start and loss."""
    backbones, heads = _Backbones(m.backbone for m in members), _Heads(m.heads for m in members)
    return Network(backbones, heads, len(members) * members[0].n_features, members[0].last_shared)


class _Backbones(nn.ModuleList):
    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        return torch.cat([backbone(images, context) for backbone in self], dim=1)

    def pretraining_loss(self, *arguments: Any) -> Tensor:
        members: list[Any] = list(self)
        return torch.stack([member.pretraining_loss(*arguments) for member in members]).mean()


class _Heads(nn.ModuleList):
    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        parts = zip(self, features.chunk(len(self), dim=1), strict=True)
        return torch.stack([heads(own, context) for heads, own in parts])
