"""One Lightning module for every network, adaptation method and balancer."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from gammabridge.adaptation.interface import Source, Target, source_weights, spectrum_matched
from gammabridge.balancing.interface import Training
from gammabridge.core.config import method_config
from gammabridge.core.methods import ADAPTATIONS, BALANCERS
from gammabridge.core.tasks import CLASS, DOMAIN, INTENSITY, OVERVIEW, TASKS
from gammabridge.nets.assembly import build_network
from gammabridge.nets.conditioning import normalisations
from gammabridge.nets.errors import log_misses, quantile_loss
from gammabridge.nets.losses import kind_loss, precision_weights, task_losses
from gammabridge.training.config import Recipe

Tensors = tuple[Tensor, Tensor, Tensor]  # a `datasets.batches.Batch` on the device

PRETRAINING = "pretraining"

_MAX_TASK_WEIGHT = 100.0
_MIN_FREE_STEPS = 50  # until then the running statistics remember their arbitrary start
_WARM_UP = 0.05  # of the run
_DIVERGED = 1e4  # times a loss's first value, or one if that is more


class DivergedError(Exception):
    """Its argument is the task's name."""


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
        self._peak_rate = recipe.learning_rate or recipe.model_options.learning_rate
        self._focus = recipe.model_options.focus
        self.optimizer_state: dict[str, Any] | None = None  # of the run that this one resumes

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Backbone and heads must fit. The parts around them may be new, and then start afresh."""
        own, kept = self.network.state_dict(), dict(weights)
        for part in ("conditioning.", "errors.", "kinds.", "autoencoder."):
            ours, theirs = ({k: v for k, v in w.items() if k.startswith(part)} for w in (own, kept))
            if [v.shape for _, v in sorted(ours.items())] != [
                v.shape for _, v in sorted(theirs.items())
            ]:
                kept = {key: v for key, v in kept.items() if key not in theirs} | ours
        self.network.load_state_dict(kept)

    def losses(self, batch: Tensors) -> dict[str, Tensor]:
        return self._all_losses(batch)[0]

    def _all_losses(self, batch: Tensors) -> tuple[dict[str, Tensor], Tensor | float]:
        """The tasks' losses, and that of the layers which serve no task and need no balance."""
        (images, context, labels), network = batch, self.network
        images, n_source = images.contiguous(memory_format=torch.channels_last), len(labels)
        # Both domains share one pass. In two, batch normalisation would adapt by itself.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bf16):
            features = network.features(images, context).float()
        opinions = network.opinions(features, context)
        outputs, own = opinions.mean(dim=0), opinions[:, :n_source]
        aside: Tensor | float = 0.0
        focus = None
        if network.errors is not None:
            errors = network.errors(features[:n_source], context[:n_source], own)
            misses = log_misses(outputs[:n_source].detach(), labels)
            aside = quantile_loss(errors, misses, labels[:, CLASS])
            focus = precision_weights(errors, labels, self._focus)
        if network.autoencoder is not None:
            aside = aside + network.autoencoder.loss(context[:, -OVERVIEW:])
        losses = task_losses(own, labels, focus)
        if network.kinds is not None:
            losses["class"] = losses["class"] + kind_loss(
                network.kinds(features[:n_source]), labels
            )
        if self._adapt is not None and len(images) > n_source:
            is_gamma = labels[:, CLASS.start]
            weights = source_weights(is_gamma, self._gamma_fraction, self._adapt.gamma_fraction)
            if self._adapt.match_intensity:
                light = context[:, INTENSITY]
                weights = spectrum_matched(weights, light[:n_source], light[n_source:])
            losses[DOMAIN] = self.adaptation.loss(
                Source(features[:n_source], labels, weights),
                Target(features[n_source:], outputs[n_source:]),
                self._progress(self.step),
            )
        return losses, aside

    def training_step(self, batch: Tensors) -> dict[str, Tensor]:
        if self.step < self.recipe.pretrain_steps:
            total = self._pretraining_loss(batch)
            values = self._shared(total[None])
            if not values.isfinite().all():
                raise DivergedError(PRETRAINING)
        else:
            self._settle_statistics()
            losses, aside = self._all_losses(batch)
            values = self._shared(torch.stack(list(losses.values())))
            self._require_sane(values)
            total = self.balancer.combine(losses) + aside
        optimizer = self.trainer.optimizers[0]
        for group in optimizer.param_groups:
            group["lr"] = self._peak_rate * self._schedule()
        self.manual_backward(total)
        optimizer.step()
        optimizer.zero_grad()
        self.balancer.update()
        self.step += 1
        return {"losses": values}

    def _pretraining_loss(self, batch: Tensors) -> Tensor:
        backbone: Any = self.network.backbone
        seed = np.random.SeedSequence([self.recipe.seed, self.step, self.global_rank])
        draws = torch.Generator().manual_seed(int(seed.generate_state(1)[0]))
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bf16):
            loss: Tensor = backbone.pretraining_loss(*batch[:2], draws)
        return loss

    def _shared(self, losses: Tensor) -> Tensor:
        """The mean over the processes, so that all of them stop together."""
        return torch.as_tensor(self.trainer.strategy.reduce(losses.detach().clone()))

    def _progress(self, step: float) -> float:
        """Pre-training and the rest each go from zero to one."""
        first = self.recipe.pretrain_steps
        return step / first if step < first else (step - first) / (self.steps - first)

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
        progress = self._progress(self.step + 0.5)
        return min(progress / _WARM_UP, 0.5 + 0.5 * math.cos(math.pi * progress))

    def _require_sane(self, values: Tensor) -> None:
        if self.step == self.recipe.pretrain_steps:
            self.first_losses.copy_(values.abs().clamp(min=1))
        is_sane = (values.abs() < _DIVERGED * self.first_losses).tolist()
        if not all(is_sane):
            raise DivergedError(self.tasks[is_sane.index(False)])
