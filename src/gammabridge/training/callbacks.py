"""Learning curves and checkpoints."""

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import atomic_output
from gammabridge.core.tasks import overall_loss
from gammabridge.training.module import PRETRAINING, Learner, Tensors

CHECKPOINT_FORMAT = 1
CHECKPOINT_SECONDS = 20.0
ESTIMATE = "estimate"  # of the losses on the target, from its stand-in

_TRAINING_POINTS, _VALIDATION_POINTS = 100, 10


class Curves(Callback):
    """Records losses and task weights. All labels that it sees are the source's."""

    def __init__(
        self, learner: Learner, held_out: dict[str, list[Tensors]], advance: Callable[[int], None]
    ) -> None:
        self._learner, self._held_out, self._advance = learner, held_out, advance
        self.history: dict[str, list[dict[str, float]]] = {
            name: [] for name in ("training", "weights", "validation", *held_out)
        }
        self.best: dict[str, Any] | None = None  # the checkpoint with the best estimate so far
        self.window: list[Tensor] = []

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self._advance(1)
        self.window.append(outputs["losses"])
        if (left := self._learner.recipe.pretrain_steps - self._learner.step) >= 0:
            if not left or self._passed_one_of(_TRAINING_POINTS):
                point = {
                    "step": self._learner.step,
                    PRETRAINING: torch.cat(self.window).mean().item(),
                }
                self.history.setdefault(PRETRAINING, []).append(point)
                self.window = []
            return
        if self._passed_one_of(_TRAINING_POINTS):
            self._record("training", torch.stack([v.cpu() for v in self.window]).mean(dim=0))
            self._record("weights", self._learner.balancer.weights())
            self.window = []
        if self._held_out and self._passed_one_of(self._validation_points()):
            for name, batches in self._held_out.items():
                self._record(name, self._losses_on(batches))
            if ESTIMATE in self._held_out and self._learner.recipe.select == ESTIMATE:
                self._keep_if_best()

    def _keep_if_best(self) -> None:
        *earlier, latest = map(overall_loss, self.history[ESTIMATE])
        if latest < min(earlier, default=math.inf):
            weights = copy.deepcopy(self._learner.network.state_dict())
            self.best = {"step": self._learner.step, "weights": weights}

    def _validation_points(self) -> int:
        """Few enough that validation costs a short run only a few per cent."""
        return min(
            self._learner.steps // (5 * len(self._held_out["validation"])) + 1, _VALIDATION_POINTS
        )

    def _passed_one_of(self, points: int) -> bool:
        step, steps = self._learner.step, self._learner.steps
        return step * points // steps > (step - 1) * points // steps

    def _record(self, curve: str, values: Tensor) -> None:
        by_task = zip(self._learner.tasks, values.tolist(), strict=False)
        self.history[curve].append({"step": self._learner.step, **dict(by_task)})

    @torch.no_grad()
    def _losses_on(self, held_out: list[Tensors]) -> Tensor:
        learner = self._learner.eval()
        batches = ([part.to(learner.device) for part in batch] for batch in held_out)
        losses = [learner.losses((images, context, labels)) for images, context, labels in batches]
        learner.train()
        return torch.stack([torch.stack(list(loss.values())) for loss in losses]).mean(dim=0)


class Checkpoints(Callback):
    """Saves a state only after the step that starts from it has had sane losses."""

    def __init__(self, path: Path, learner: Learner, curves: Curves) -> None:
        self._path, self._learner, self._curves = path, learner, curves
        self._candidate: dict[str, Any] | None = None
        self._due = 0.0

    def restore(self) -> None:
        if not self._path.exists():
            return
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
            self._learner.load_state_dict(state["learner"])
        except Exception as error:
            raise GammabridgeError(
                f"The checkpoint {self._path} is damaged. Delete it to train from the start."
            ) from error
        self._learner.step, self._learner.optimizer_state = state["step"], state["optimizer"]
        self._curves.history, self._curves.window = state["history"], state["window"]
        self._curves.best = state.get("best")

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if time.monotonic() >= self._due:
            state = {
                "format": CHECKPOINT_FORMAT,
                "step": self._learner.step,
                "learner": self._learner.state_dict(),
                "optimizer": trainer.optimizers[0].state_dict(),
                "history": self._curves.history,
                "window": self._curves.window,
                "best": self._curves.best,
            }
            self._candidate = copy.deepcopy(state)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self._candidate is not None:
            with atomic_output(self._path) as partial, partial.open("wb") as file:
                torch.save(self._candidate, file)
            self._candidate, self._due = None, time.monotonic() + CHECKPOINT_SECONDS
