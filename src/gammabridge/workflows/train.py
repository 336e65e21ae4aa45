"""`train`: from DL1 files to one model file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gammabridge.core.config import paths_beside, read_yaml
from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.files import (
    PathLike,
    Paths,
    claim_output,
    existing_file,
    list_files,
    locked_folder,
)
from gammabridge.core.provenance import describe_file, digest_of, provenance
from gammabridge.reconstruction.forest_training import train_forest
from gammabridge.reconstruction.model_file import read_model
from gammabridge.training.config import Recipe
from gammabridge.workflows.matching import added_noise_for, noise_of_files
from gammabridge.workflows.sources import FileSet

MIN_TARGET_EVENTS = 1000  # with fewer, a domain loss learns the events and not the domain

_OWN_FILES = ("source-*", "target-*", "checkpoint-*", ".checkpoint-*", ".lock")


def train(
    config: PathLike | None = None,
    *,
    out: PathLike,
    source: Paths | None = None,
    target: Paths | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Train a model and return its file. After a kill, the same call resumes.

    `options` are the keys of a recipe, such as `model`, `adapt` and `epochs`. They override
    those of the YAML file `config`, which may also name `source` and `target`.
    """
    recipe, sources, targets = _settle(config, source, target, options)
    is_forest = recipe.model["name"] == "forest"
    path = claim_output(
        out, overwrite, [*sources, *targets, *([existing_file(config)] if config else [])]
    )
    adds_noise = bool(recipe.match_noise or recipe.poisson_pe)
    source_set = FileSet(sources, role="source", needs_images=not is_forest or adds_noise)
    target_set = None
    if targets:
        target_set = FileSet(
            targets, role="target", needs_images=bool(recipe.adapt), camera=source_set.camera
        )
    if target_set and recipe.adapt and target_set.n_events < MIN_TARGET_EVENTS:
        too_few = (
            f"The target ({targets[0].name}) holds {target_set.n_events} shower events, and "
            f"adaptation needs {MIN_TARGET_EVENTS:,}."
        )
        if not recipe.match_noise:
            raise GammabridgeError(f"{too_few} Give more files, or pass --match-noise.")
        warn(f"{too_few} Only its noise is matched.")
        recipe = recipe.changed(adapt=None)
    noises = []
    if target_set and recipe.match_noise:
        noises = [
            noise_of_files(source_set, "images"),
            noise_of_files(target_set, recipe.match_noise),
        ]
    added_noise = added_noise_for(recipe, noises)
    inputs = {"source": [*map(describe_file, sources)], "target": [*map(describe_file, targets)]}
    record = provenance("train", **inputs)
    if is_forest:
        train_forest(recipe, source_set.batches(), added_noise, path, record)
        return path

    # A forest does without torch, which takes seconds to import.
    from gammabridge.datasets.batches import TrainingData
    from gammabridge.datasets.store import EventStore
    from gammabridge.reconstruction.network_training import train_network
    from gammabridge.reports.learning import write_learning_curves

    curves = claim_output(path.with_name(f"{path.stem}.curves.png"), overwrite=True)
    names = {role: f"{role}-{digest_of(files)}" for role, files in inputs.items()}
    names["checkpoint"] = f"checkpoint-{digest_of([inputs, recipe.model_dump()])}.pt"
    with _work_folder(path, set(names.values())) as work:
        labelled = EventStore.stage(work / names["source"], source_set.batches(), labelled=True)
        unlabelled = None
        if target_set and recipe.adapt:
            unlabelled = EventStore.stage(
                work / names["target"], target_set.batches(), labelled=False
            )
        data = TrainingData(labelled, unlabelled, added_noise)
        train_network(recipe, data, work / names["checkpoint"], path, record)
    write_learning_curves(curves, read_model(path).header["history"])
    return path


def _settle(
    config: PathLike | None, source: Paths | None, target: Paths | None, options: dict[str, Any]
) -> tuple[Recipe, list[Path], list[Path]]:
    """Merge the config with the arguments, and decide what the target is for."""
    values = read_yaml(config) if config else {}
    files = {"source": source, "target": target}
    for role in files:
        listed = values.pop(role, None)
        if config and listed and not files[role]:
            files[role] = paths_beside(existing_file(config), listed)
    Recipe.parse(values, str(config))
    for key, choice in options.items():
        # Naming the method that the config already chose keeps the config's options for it.
        if not (isinstance(values.get(key), dict) and values[key].get("name") == choice):
            values[key] = choice
    if not files["source"]:
        raise GammabridgeError(
            "Nothing to train on. Name simulated gammas and protons with --source."
        )
    sources = list_files(files["source"])
    targets = list_files(files["target"]) if files["target"] else []
    return for_target(Recipe.parse(values), bool(targets)), sources, targets


def for_target(recipe: Recipe, has_target: bool) -> Recipe:
    """Fill in `adapt: auto`, and refuse a recipe that lacks a target or would ignore one."""
    is_forest = recipe.model["name"] == "forest"
    # Alone, a domain loss aligns the protons at the gammas' cost. Matched noise anchors the gammas.
    has_default = is_forest or recipe.adapt == "auto"
    if (
        has_target
        and has_default
        and not recipe.poisson_pe
        and "match_noise" not in recipe.model_fields_set
    ):
        recipe = recipe.changed(match_noise="auto")
    if recipe.adapt == "auto":
        recipe = recipe.changed(adapt="cdann" if has_target and not is_forest else None)
    if is_forest and recipe.adapt:
        raise GammabridgeError(
            "A forest cannot adapt. Leave out --adapt: it matches the target's noise."
        )
    if has_target and not (recipe.adapt or recipe.match_noise):
        warn("The target is not used, because the recipe neither adapts nor matches its noise.")
    if recipe.match_noise and recipe.poisson_pe:
        raise GammabridgeError("Choose one of matching the target's noise and --poisson-pe.")
    if (recipe.adapt or recipe.match_noise) and not has_target:
        raise GammabridgeError(
            "Adapting and matching noise need a target. Name its files with --target."
        )
    return recipe


@contextmanager
def _work_folder(model: Path, wanted: set[str]) -> Iterator[Path]:
    """A folder beside the model that outlasts a failure, and only a failure."""
    with locked_folder(model.with_name(f"{model.name}.work")) as work:
        _remove_own_files(work, wanted | {".lock"})
        yield work
        _remove_own_files(work, set())
        with suppress(OSError):  # the user has put something there
            work.rmdir()


def _remove_own_files(work: Path, kept: set[str]) -> None:
    for path in [path for own in _OWN_FILES for path in work.glob(own) if path.name not in kept]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
