"""γ-PhysNet-Prime: a transformer on seven-pixel patches, pre-trained as a masked autoencoder."""

from typing import Annotated, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from gammabridge.core import tasks
from gammabridge.core.config import within
from gammabridge.image.tokens import ABSENT, CHARGES, PLACE, TIMES
from gammabridge.nets.network import Network, NetworkConfig

KEPT_SHARE = 0.25  # of the patches, in pre-training

_DECODER_BLOCKS = 2
_N_TASKS = len(tasks.TASKS)


class Prime(NetworkConfig):
    """Small enough for two cores."""

    learning_rate = 3e-3
    inference_batch = 64
    fine_tuning_steps = 800
    can_pretrain = True

    errors: bool = True
    focus: Annotated[float, within(0, 1)] = 0.6
    bright: Annotated[float, within(0, 1)] = 0.4
    patches: Annotated[int, within(4, 4096)] = 20  # the brightest, and those nearest to them
    blocks: Annotated[int, within(1, 48)] = 3
    width: Annotated[int, within(8, 2048)] = 48
    heads: Annotated[int, within(1, 64)] = 3
    expansion: Annotated[int, within(1, 8)] = 2

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads.")
        if self.condition_on:
            raise ValueError("a transformer has no batch normalisation for condition_on.")
        return self

    @property
    def view(self) -> str:  # type: ignore[override]
        return f"patches{self.patches}"

    @property
    def sees_pointing(self) -> bool:
        return True

    def build(self, image_shape: tuple[int, int, int], n_context: int) -> Network:
        backbone = Transformer(self)
        shared = backbone.blocks[-1].get_parameter("mix.3.weight")
        return Network(backbone, _Heads(self.width), _N_TASKS * self.width, shared)


class PublishedPrime(Prime):
    """The size in the thesis, on all of an LST's modules. It needs a GPU."""

    learning_rate = 3e-4
    inference_batch = 4
    fine_tuning_steps = 100

    patches: Annotated[int, within(4, 4096)] = 265
    blocks: Annotated[int, within(1, 48)] = 8
    width: Annotated[int, within(8, 2048)] = 512
    heads: Annotated[int, within(1, 64)] = 16
    expansion: Annotated[int, within(1, 8)] = 4


class Block(nn.Module):
    def __init__(self, config: Prime) -> None:
        super().__init__()
        width, wide = config.width, config.expansion * config.width
        self._heads = config.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, wide), nn.ReLU(), nn.Linear(wide, width)
        )

    def attention(self, tokens: Tensor) -> Tensor:
        """(event, from, to), as a mean over the heads."""
        return self._shares(*self._split(tokens)[:2]).mean(dim=1)

    def _shares(self, queries: Tensor, keys: Tensor) -> Tensor:
        # For so few tokens, torch's fused attention takes a CPU twice as long.
        return ((queries * keys.shape[-1] ** -0.5) @ keys.transpose(2, 3)).softmax(dim=-1)

    def forward(self, tokens: Tensor, wanted: int | None = None) -> Tensor:
        """Only the first `wanted` tokens go on."""
        queries, keys, values = self._split(tokens)
        heard = self._shares(queries[:, :, :wanted], keys) @ values
        tokens = tokens[:, :wanted] + self.join(heard.transpose(1, 2).flatten(2))
        mixed: Tensor = tokens + self.mix(tokens)
        return mixed

    def _split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        parts = self.project(tokens).chunk(3, dim=2)
        return tuple(part.unflatten(2, (self._heads, -1)).transpose(1, 2) for part in parts)


def _embedding(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))


class Transformer(nn.Module):
    """Tokens: one for each task, one for the pointing, then the patches."""

    def __init__(self, config: Prime) -> None:
        super().__init__()
        width = config.width
        self.tasks = nn.Parameter(0.2 * torch.randn(1, _N_TASKS, width))
        self.pointing = nn.Linear(1, width)
        self.embed = _embedding(PLACE.stop, width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.normalise = nn.LayerNorm(width, elementwise_affine=False)
        self.hidden_patch = _embedding(PLACE.stop - ABSENT.start, width)
        self.decoder = nn.ModuleList(Block(config) for _ in range(_DECODER_BLOCKS))
        self.paint = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, TIMES.stop))

    def forward(self, images: Tensor, context: Tensor) -> Tensor:
        tokens = self._tokens(images[..., 0].transpose(-1, -2), context)
        for block in self.blocks[:-1]:
            tokens = block(tokens)
        features: Tensor = self.normalise(self.blocks[-1](tokens, _N_TASKS)).flatten(1)
        return features

    def task_attention(self, images: Tensor, context: Tensor) -> Tensor:
        """(event, task, patch): attention rolled out over the blocks (Abnar and Zuidema 2020)."""
        tokens = self._tokens(images[..., 0].transpose(-1, -2), context)
        reach = stay = torch.eye(tokens.shape[1])
        for block in self.blocks:
            assert isinstance(block, Block)
            reach, tokens = (block.attention(tokens) + stay) / 2 @ reach, block(tokens)
        return reach[:, :_N_TASKS, _N_TASKS + 1 :]

    def inpaint(
        self, images: Tensor, context: Tensor, draws: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Which patches were hidden, their tokens, and their charges and times as guessed."""
        patches = images[..., 0].transpose(-1, -2)
        order = torch.rand(patches.shape[:2], generator=draws).argsort(dim=1).to(images.device)
        n_kept = max(round(KEPT_SHARE * patches.shape[1]), 1)
        patches = patches.take_along_dim(order[..., None], dim=1)
        tokens, hidden = self._tokens(patches[:, :n_kept], context), patches[:, n_kept:]
        for block in self.blocks:
            tokens = block(tokens)
        asked = self.hidden_patch(hidden[..., ABSENT.start :])
        tokens = torch.cat([asked, self.normalise(tokens).to(asked.dtype)], dim=1)
        for block in self.decoder:
            tokens = block(tokens)
        return order[:, n_kept:], hidden, self.paint(tokens[:, : hidden.shape[1]]).float()

    def pretraining_loss(self, images: Tensor, context: Tensor, draws: torch.Generator) -> Tensor:
        _, hidden, painted = self.inpaint(images, context, draws)
        missed, is_there = (painted - hidden[..., : TIMES.stop]).square(), 1 - hidden[..., ABSENT]
        return ((missed[..., CHARGES] + missed[..., TIMES] / 4) * is_there).mean()

    def _tokens(self, patches: Tensor, context: Tensor) -> Tensor:
        pointing = self.pointing(context[:, None, tasks.AIRMASS : tasks.AIRMASS + 1])
        own = self.tasks.to(pointing.dtype).expand(patches.shape[0], -1, -1)
        return torch.cat([own, pointing, self.embed(patches)], dim=1)


class _Heads(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.each = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, c.stop - c.start))
            for c in tasks.TASKS.values()
        )

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        parts = zip(self.each, features.chunk(_N_TASKS, dim=1), strict=True)
        return torch.cat([head(token) for head, token in parts], dim=1)
