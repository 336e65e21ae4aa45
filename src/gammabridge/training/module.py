"""One Lightning module for every network, adaptation method and balancer."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from gammabridge.adaptation.interface import Source, Target, source_weights, spectrum_matched
from gammabridge.balancing.interface import Training
from gammabridge.core.config import method_config
from gammabridge.core.methods import ADAPTATIONS, BALANCERS, MODELS
from gammabridge.core.tasks import CLASS, DOMAIN, INTENSITY, TASKS
from gammabridge.nets.conditioning import Conditioning, normalisations
from gammabridge.nets.losses import task_losses
from gammabridge.nets.network import Network
from gammabridge.training.config import Recipe

Tensors = tuple[Tensor, Tensor, Tensor]  # a `datasets.batches.Batch` on the device

_MAX_TASK_WEIGHT = 100.0
_MIN_FREE_STEPS = 50  # until then the running statistics remember their arbitrary start
_WARM_UP = 0.05  # of the run
_DIVERGED = 1e4  # times a loss's first value, or one if that is more


class DivergedError(Exception):
    """Its argument is the task's name."""


def build_network(model: dict[str, Any]) -> Network:
    config = method_config(MODELS, model)
    (channels, rows, columns), n_context = config.inputs()
    shape = channels - ("pedestal" in config.condition_on), rows, columns
    network: Network = config.build(shape, n_context)
    if config.condition_on:
        network.conditioning = Conditioning(network.backbone, config.condition_on, shape)
    return network


class Learner(LightningModule):
    first_losses: Tensor

    def __init__(self, recipe: Recipe, steps: int, gamma_fraction: float, in_bf16: bool) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.recipe, self.steps, self.step = recipe, steps, 0
        self._gamma_fraction, self._in_bf16 = gamma_fraction, in_bf16
        self.network = build_network(recipe.model)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._normalisations = normalisations(self.network)
        max_weights = dict.fromkeys(TASKS, _MAX_TASK_WEIGHT)
        self._adapt = method_config(ADAPTATIONS, recipe.adapt) if recipe.adapt else None
        if self._adapt is not None:
            self.adaptation = self._adapt.build(self.network.n_features)
            max_weights[DOMAIN] = self._adapt.max_weight
        self.tasks = list(max_weights)
        training = Training(max_weights, steps, self.network.last_shared)
        self.balancer = method_config(BALANCERS, recipe.balance).build(training)
        self.register_buffer("first_losses", torch.zeros(len(self.tasks)))
        self._peak_rate = recipe.learning_rate or method_config(MODELS, recipe.model).learning_rate
        self.optimizer_state: dict[str, Any] | None = None  # of the run that this one resumes

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Only a conditioning may be new to the network: it starts without any effect."""
        own = self.network.state_dict()
        is_new = not any(key.startswith("conditioning.") for key in weights)
        fresh = {key: v for key, v in own.items() if is_new and key.startswith("conditioning.")}
        self.network.load_state_dict(weights | fresh)

    def losses(self, batch: Tensors) -> dict[str, Tensor]:
        images, context, labels = batch
        images = images.contiguous(memory_format=torch.channels_last)
        # Both domains share one pass. In two, batch normalisation would adapt by itself.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bf16):
            features = self.network.backbone(images, context).float()
        outputs = self.network.heads(features, context)
        n_source = len(labels)
        losses = task_losses(outputs[:n_source], labels)
        if self._adapt is not None and len(images) > n_source:
            is_gamma = labels[:, CLASS.start]
            weights = source_weights(is_gamma, self._gamma_fraction, self._adapt.gamma_fraction)
            if self._adapt.match_intensity:
                light = context[:, INTENSITY]
                weights = spectrum_matched(weights, light[:n_source], light[n_source:])
            losses[DOMAIN] = self.adaptation.loss(
                Source(features[:n_source], labels, weights),
                Target(features[n_source:], outputs[n_source:]),
                self.step / self.steps,
            )
        return losses

    def training_step(self, batch: Tensors) -> dict[str, Tensor]:
        self._settle_statistics()
        losses = self.losses(batch)
        values = torch.stack(list(losses.values())).detach()
        self._require_sane(values)
        optimizer = self.trainer.optimizers[0]
        for group in optimizer.param_groups:
            group["lr"] = self._peak_rate * self._schedule()
        self.manual_backward(self.balancer.combine(losses))
        optimizer.step()
        optimizer.zero_grad()
        self.balancer.update()
        self.step += 1
        return {"losses": values}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        learned = [p for name, p in self.named_parameters() if not name.startswith("balancer.")]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in learned if p.ndim > 1]},
            {"params": [p for p in learned if p.ndim <= 1], "weight_decay": 0.0},
        ]
        kind = torch.optim.AdamW if self.recipe.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(groups, weight_decay=self.recipe.weight_decay, fused=True)
        if self.optimizer_state is not None:
            optimizer.load_state_dict(self.optimizer_state)
        return optimizer

    def _settle_statistics(self) -> None:
        """The statistics of the last few batches would shift all energies by some per cent.

        So batch normalisation's are fixed towards the end, and the weights adjust to them.
        """
        if self.step >= (1 - self.recipe.settle) * self.steps and self.step >= _MIN_FREE_STEPS:
            for layer in self._normalisations:
                layer.eval()

    def _schedule(self) -> float:
        if self.recipe.schedule == "constant":
            return 1.0
        progress = (self.step + 0.5) / self.steps
        return min(progress / _WARM_UP, 0.5 + 0.5 * math.cos(math.pi * progress))

    def _require_sane(self, values: Tensor) -> None:
        if self.step == 0:
            self.first_losses.copy_(values.abs().clamp(min=1))
        is_sane = (values.abs() < _DIVERGED * self.first_losses).tolist()
        if not all(is_sane):
            raise DivergedError(self.tasks[is_sane.index(False)])
