"""`train`: from DL1 files to one model file."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gammabridge.core.config import method_config, paths_beside, read_yaml
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch
from gammabridge.core.files import (
    PathLike,
    Paths,
    claim_output,
    existing_file,
    list_files,
    locked_folder,
)
from gammabridge.core.methods import MODELS
from gammabridge.core.provenance import describe_file, digest_of, provenance
from gammabridge.image.added_noise import AddedNoise
from gammabridge.reconstruction.model_file import ModelFile, read_model
from gammabridge.simulation.config import Production
from gammabridge.training.config import Recipe
from gammabridge.workflows.matching import added_noise_for, noise_of_files
from gammabridge.workflows.origins import located, simulated_again, source_of
from gammabridge.workflows.recipes import fine_tuning_defaults, for_target, require_target_events
from gammabridge.workflows.sources import FileSet

_OWN_FILES = ("source-*", "target-*", "checkpoint-*", ".checkpoint-*", ".lock")
_TUNING_EVENTS = 40_000  # of the target, a few more than the fit takes
_FINE_TUNING_EVENTS = 150_000  # of the source


@dataclass(frozen=True)
class _Request:
    recipe: Recipe
    files: list[Path]  # the source is either these or the productions
    productions: list[Production]
    targets: list[Path]
    start: ModelFile | None


def train(
    config: PathLike | None = None,
    *,
    out: PathLike,
    source: Paths | None = None,
    target: Paths | None = None,
    from_model: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Train a model and return its file. After a kill, the same call resumes.

    `options` are the keys of a recipe, such as `model`, `adapt` and `epochs`. They override
    those of the YAML file `config`, which may also name `source`, `target` and `from`.
    `from_model` goes on from a trained network, by default on the source that it learned from.
    """
    asked = _settle(config, source, target, from_model, options)
    recipe, start = asked.recipe, asked.start
    others = [existing_file(file) for file in (config, start and start.path) if file]
    path = claim_output(out, overwrite, [*asked.files, *asked.targets, *others])
    model = recipe.model_options
    needs_images = model.needs_images or bool(recipe.match_noise or recipe.poisson_pe)
    camera, source_set, target_set = start.camera if start else None, None, None
    if asked.files:
        source_set = FileSet(asked.files, role="source", needs_images=needs_images, camera=camera)
        camera = source_set.camera
    if asked.targets and recipe.uses_target:
        target_set = FileSet(
            asked.targets, role="target", needs_images=model.needs_images, camera=camera
        )
        require_target_events(recipe, target_set.n_events, asked.targets[0].name)
    noises = []
    if target_set and recipe.match_noise:
        if source_set is None:
            raise GammabridgeError("Matching noise needs the source's files. Give --source.")
        noises = [
            noise_of_files(source_set, "images"),
            noise_of_files(target_set, recipe.match_noise),
        ]
    added_noise = added_noise_for(recipe, noises)
    simulations = [production.model_dump(mode="json") for production in asked.productions]
    record = provenance(
        "train",
        source=[*map(located, asked.files), *simulations],
        target=[*map(describe_file, asked.targets)],
        **({"from": {"name": start.path.name, "sha256": start.checksum}} if start else {}),
    )
    is_quick = start is not None and recipe.steps == _quick_steps(recipe)
    most = _FINE_TUNING_EVENTS if is_quick else None
    batches = source_set.batches(most) if source_set else simulated_again(asked.productions, most)
    if not recipe.is_network:
        assert source_set is not None  # only a network goes on from a model
        files = source_set
        model.train(
            recipe,
            batches,
            added_noise,
            path,
            record,
            lambda share: files.batches(round(share * files.n_events)),
        )
    else:
        _train_network(asked, batches, target_set, added_noise, path, record)
    return path


def _quick_steps(recipe: Recipe) -> int:
    steps: int = method_config(MODELS, recipe.model).fine_tuning_steps
    return steps


def _train_network(
    asked: _Request,
    source: Iterable[EventBatch],
    target: FileSet | None,
    added_noise: AddedNoise | None,
    path: Path,
    record: dict[str, Any],
) -> None:
    # A forest does without torch, which takes seconds to import.
    from gammabridge.datasets.batches import TrainingData
    from gammabridge.datasets.store import EventStore
    from gammabridge.reconstruction.network_training import train_network
    from gammabridge.reports.learning import write_learning_curves

    recipe = asked.recipe
    curves = claim_output(path.with_name(f"{path.stem}.curves.png"), overwrite=True)
    inputs = [record.get(key) for key in ("source", "target", "from")]
    sampling = [bool(recipe.adapt), asked.start and recipe.steps]
    names = {role: f"{role}-{digest_of([record[role], sampling])}" for role in ("source", "target")}
    names["checkpoint"] = f"checkpoint-{digest_of([inputs, recipe.model_dump()])}.pt"
    with _work_folder(path, set(names.values())) as work:
        unlabelled = None
        if target and recipe.needs_target_events:
            most = recipe.steps and recipe.steps * recipe.batch_size if recipe.adapt else 1
            batches = target.batches(most and max(most, _TUNING_EVENTS))
            unlabelled = EventStore.stage(work / names["target"], batches, labelled=False)
        labelled = EventStore.stage(work / names["source"], source, labelled=True)
        data = TrainingData(labelled, unlabelled, added_noise)
        train_network(recipe, data, work / names["checkpoint"], path, record, asked.start)
    write_learning_curves(curves, read_model(path).header["history"])


def _settle(
    config: PathLike | None,
    source: Paths | None,
    target: Paths | None,
    from_model: PathLike | None,
    options: dict[str, Any],
) -> _Request:
    """Merge the config with the arguments, and decide what the target is for."""
    values = read_yaml(config) if config else {}
    files: dict[str, Any] = {
        "source": source,
        "target": target,
        "from": from_model and [from_model],
    }
    for role in files:
        listed = values.pop(role, None)
        if config and listed and not files[role]:
            files[role] = paths_beside(existing_file(config), listed)
    Recipe.parse(values, str(config))
    for key, choice in options.items():
        # Naming the method that the config already chose keeps the config's options for it.
        if not (isinstance(values.get(key), dict) and values[key].get("name") == choice):
            values[key] = choice
    if "epochs" in options and "steps" not in options:
        values.pop("steps", None)
    start = read_model(files["from"][0]) if files["from"] else None
    if start is not None:
        defaults = fine_tuning_defaults(start, values.pop("model", None))
        values = defaults | ({"steps": None} if "epochs" in values else {}) | values
    elif not files["source"]:
        raise GammabridgeError(
            "Nothing to train on. Name simulated gammas and protons with --source."
        )
    targets = list_files(files["target"]) if files["target"] else []
    recipe = for_target(Recipe.parse(values), bool(targets))
    parts = source_of(start) if start and not files["source"] else list_files(files["source"])
    productions = [part for part in parts if isinstance(part, Production)]
    return _Request(recipe, [p for p in parts if isinstance(p, Path)], productions, targets, start)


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
