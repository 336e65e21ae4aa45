"""The training loop: seeded, resumable, on a GPU if there is one."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.parallel import ordered_map
from gammabridge.core.progress import note, progress_bar
from gammabridge.datasets.batches import Batch, Batches, TrainingData
from gammabridge.nets.network import Network
from gammabridge.training.callbacks import ESTIMATE, Checkpoints, Curves
from gammabridge.training.config import Recipe
from gammabridge.training.module import DivergedError, Learner, Tensors
from gammabridge.training.processor import has_fast_bf16, keep_freed_memory


@dataclass(frozen=True)
class Trained:
    network: Network
    history: dict[str, Any]
    airmass_range: tuple[float, float]
    steps: int
    chosen_step: int


def fit(
    recipe: Recipe,
    data: TrainingData,
    checkpoint: Path,
    label: str = "Training",
    start: dict[str, torch.Tensor] | None = None,
    batches: Batches | None = None,
) -> Trained:
    """Train from `checkpoint` if it exists, else from the weights `start` or from scratch.

    The caller names the checkpoint after the recipe and the data. `batches` replaces the usual
    way from the data to the network's inputs.
    """
    keep_freed_memory()
    if batches is None:
        view = recipe.model_options.full_view
        batches = Batches(data, view, recipe.batch_size, recipe.validation_fraction, recipe.seed)
    steps = recipe.steps or max(round(recipe.epochs * batches.steps_per_epoch), 1)
    on_gpu = torch.cuda.is_available()
    in_bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and has_fast_bf16(on_gpu))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        learner = Learner(recipe, steps, batches.gamma_fraction, in_bf16)
    if start is not None:
        learner.start_from(start)
    held_out = {"validation": batches.validation(data.changes)}
    if data.stand_in is not None:
        held_out[ESTIMATE] = batches.validation(data.stand_in)
    on_device = {name: [*map(_tensors, parts)] for name, parts in held_out.items() if parts}

    with progress_bar(label, steps) as advance, _quiet_lightning():
        curves = Curves(learner, on_device, advance)
        checkpoints = Checkpoints(checkpoint, learner, curves)
        checkpoints.restore()
        if learner.step:
            note(f"Resuming at step {learner.step} of {steps}.")
            advance(learner.step)
        trainer = Trainer(
            accelerator="cuda" if on_gpu else "cpu",
            devices=1,
            plugins=[LightningEnvironment()],  # one process, also inside a SLURM job
            callbacks=[curves, checkpoints],
            max_epochs=1,
            benchmark=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        remaining = range(learner.step, steps)
        # A CPU's cores are all busy with the network; only a GPU leaves them free to load ahead.
        loaded = (
            ordered_map(batches.training, remaining)
            if on_gpu
            else (batches.training(s) for s in remaining)
        )
        try:
            with closing(loaded), torch.backends.cudnn.flags(enabled=True, deterministic=True):
                trainer.fit(learner, map(_tensors, loaded))
        except DivergedError as error:
            kept = f" The last good checkpoint is {checkpoint}." if checkpoint.exists() else ""
            raise GammabridgeError(
                f"The {error} loss diverged at step {learner.step + 1} of {steps}.{kept} "
                "Lower learning_rate, or that task's weight."
            ) from None
    if learner.step < steps:  # Lightning returns quietly when it is told to stop
        raise KeyboardInterrupt
    if curves.best is not None:
        learner.network.load_state_dict(curves.best["weights"])
    chosen = steps if curves.best is None else curves.best["step"]
    network = learner.network.cpu().eval()
    return Trained(network, curves.history, batches.airmass_range, steps, chosen)


def _tensors(batch: Batch) -> Tensors:
    images, context, labels = map(torch.from_numpy, batch)
    return images, context, labels


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its banners and tips are about choices that the user did not make."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
