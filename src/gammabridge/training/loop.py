"""The training loop: seeded, resumable, on any number of GPUs or processes."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.parallel import ordered_map
from gammabridge.core.progress import note, progress_bar
from gammabridge.datasets.batches import Batch, Batches, TrainingData
from gammabridge.nets.network import Network
from gammabridge.training.calibration import CALIBRATION_EVENTS, calibrate
from gammabridge.training.callbacks import ESTIMATE, Checkpoints, Curves
from gammabridge.training.config import Recipe, register_methods
from gammabridge.training.module import DivergedError, Learner, Tensors
from gammabridge.training.processor import has_fast_bf16, keep_freed_memory
from gammabridge.training.team import Team, joining, leading


@dataclass(frozen=True)
class Trained:
    network: Network
    history: dict[str, Any]
    airmass_range: tuple[float, float]
    steps: int
    chosen_step: int


class _Job(NamedTuple):
    recipe: Recipe
    batches: Batches
    steps: int
    checkpoint: Path
    start: dict[str, torch.Tensor] | None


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
    if batches is None:
        view = recipe.model_options.full_view
        batches = Batches(data, view, recipe.batch_size, recipe.validation_fraction, recipe.seed)
    batches.keep_labels(recipe.labelled_share)
    batches.favour_bright(recipe.model_options.bright)
    batches.particles = recipe.model_options.particles
    steps = recipe.steps or max(round(recipe.epochs * batches.steps_per_epoch), 1)
    job = _Job(recipe, batches, steps + recipe.pretrain_steps, checkpoint.absolute(), start)
    held_out = {"validation": batches.validation(data.changes)}
    if data.stand_in is not None:
        held_out[ESTIMATE] = batches.validation(data.stand_in)
    on_device = {name: [*map(_tensors, parts)] for name, parts in held_out.items() if parts}
    with leading(recipe.devices) as team, progress_bar(label, job.steps) as advance:
        if batches.size < 2 * team.size:
            raise GammabridgeError(
                f"{team.size} processes cannot share batches of {batches.size}. Raise batch_size."
            )
        # The classes travel too: another process has not run the script that registered them.
        team.exchange((job, recipe.methods()))
        learner, curves = _run(job, team, on_device, advance)
    if curves.best is not None:
        learner.network.load_state_dict(curves.best["weights"])
    chosen = job.steps if curves.best is None else curves.best["step"]
    network = learner.network.cpu().eval()
    if network.errors is not None:
        calibrate(network, map(_tensors, batches.held_out(data.changes, CALIBRATION_EVENTS)))
    return Trained(network, curves.history, batches.airmass_range, job.steps, chosen)


def follow(*place: str) -> None:
    """Take part in the training that the first process leads, which also reports its errors."""
    try:
        with joining(*place) as team:
            job, methods = team.exchange()
            register_methods(methods)
            _run(job, team, {}, lambda steps: None)
    except GammabridgeError:
        sys.exit(1)


def _run(
    job: _Job, team: Team, held_out: dict[str, list[Tensors]], advance: Callable[[int], None]
) -> tuple[Learner, Curves]:
    keep_freed_memory()
    recipe, batches, steps, checkpoint, start = job
    batches.share = team.rank, team.size
    on_gpu = torch.cuda.is_available()
    in_bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and has_fast_bf16(on_gpu))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        learner = Learner(recipe, steps, batches.gamma_fraction, in_bf16)
    if start is not None:
        learner.start_from(start)
    curves = Curves(learner, held_out, advance)
    checkpoints = Checkpoints(checkpoint, learner, curves)
    checkpoints.restore()
    if learner.step and not team.rank:
        note(f"Resuming at step {learner.step} of {steps}.")
        advance(learner.step)

    def load(step: int) -> Batch:
        if step < recipe.pretrain_steps:
            return batches.unlabelled(step)
        return batches.training(step - recipe.pretrain_steps)

    remaining = range(learner.step, steps)
    # A CPU's cores are all busy with the network; only a GPU leaves them free to load ahead.
    loaded = ordered_map(load, remaining) if on_gpu else (load(step) for step in remaining)
    with _quiet_lightning(), closing(loaded):
        trainer = Trainer(
            accelerator="cuda" if on_gpu else "cpu",
            callbacks=[curves] if team.rank else [curves, checkpoints],
            max_epochs=1,
            benchmark=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **team.trainer_options(recipe.model_options.can_pretrain),
        )
        try:
            with torch.backends.cudnn.flags(enabled=True, deterministic=True):
                trainer.fit(learner, map(_tensors, loaded))
        except DivergedError as error:
            kept = f" The last good checkpoint is {checkpoint}." if checkpoint.exists() else ""
            raise GammabridgeError(
                f"The {error} loss diverged at step {learner.step + 1} of {steps}.{kept} "
                "Lower learning_rate, or that task's weight."
            ) from None
    if learner.step < steps:  # Lightning returns quietly when it is told to stop
        raise KeyboardInterrupt
    team.require_same(learner)
    return learner, curves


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
