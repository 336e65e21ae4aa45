"""`train`: from DL1 files to one model file."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gammabridge.core.arrays import images_of
from gammabridge.core.config import method_config, paths_beside, read_yaml
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import (
    PathLike,
    Paths,
    claim_output,
    existing_file,
    list_files,
    locked_folder,
)
from gammabridge.core.methods import MODELS
from gammabridge.core.parallel import launched_rank
from gammabridge.core.provenance import describe_file, digest_of, provenance
from gammabridge.reconstruction.model_file import ModelFile, read_model
from gammabridge.reconstruction.stereo import cameras_of
from gammabridge.simulation.config import Production
from gammabridge.training.config import Recipe
from gammabridge.workflows.array_sources import ArraySet
from gammabridge.workflows.array_training import array_noise_for, require_array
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

    @property
    def reads_images(self) -> bool:
        """Of the source."""
        recipe = self.recipe
        return bool(recipe.model_options.needs_images or recipe.match_noise or recipe.poisson_pe)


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
    if launched_rank():  # one of several processes, of which the first does all but the steps
        from gammabridge.training.loop import follow

        follow()
        return Path(out)
    asked = _settle(config, source, target, from_model, options)
    recipe, start = asked.recipe, asked.start
    others = [existing_file(file) for file in (config, start and start.path) if file]
    path = claim_output(out, overwrite, [*asked.files, *asked.targets, *others])
    if recipe.match_noise and not asked.files:
        raise GammabridgeError("Matching noise needs the source's files. Give --source.")
    simulations = [production.model_dump(mode="json") for production in asked.productions]
    record = provenance(
        "train",
        source=[*map(located, asked.files), *simulations],
        target=[*map(describe_file, asked.targets)],
        **({"from": {"name": start.path.name, "sha256": start.checksum}} if start else {}),
    )
    is_quick = start is not None and recipe.steps == _quick_steps(recipe)
    run = _train_on_arrays if recipe.model_options.is_stereo else _train_on_images
    run(asked, _FINE_TUNING_EVENTS if is_quick else None, path, record)
    return path


def _train_on_images(asked: _Request, most: int | None, path: Path, record: dict[str, Any]) -> None:
    recipe, start = asked.recipe, asked.start
    camera, source, target = start.camera if start else None, None, None
    if asked.files:
        source = FileSet(asked.files, role="source", needs_images=asked.reads_images, camera=camera)
        camera = source.camera
    if asked.targets and recipe.uses_target:
        needs_images = recipe.model_options.needs_images
        target = FileSet(asked.targets, role="target", needs_images=needs_images, camera=camera)
        require_target_events(recipe, target.n_events, asked.targets[0].name)
    noises = []
    if source and target and recipe.match_noise:
        noises = [noise_of_files(source, "images"), noise_of_files(target, recipe.match_noise)]
    noise = added_noise_for(recipe, noises)
    batches = (
        source.batches(most) if source else images_of(simulated_again(asked.productions, most))
    )
    if not recipe.is_network:
        assert source is not None  # only a network goes on from a model
        files = source
        recipe.model_options.train(
            recipe,
            batches,
            noise,
            path,
            record,
            lambda share: files.batches(round(share * files.n_events)),
        )
        return
    # A forest does without torch, which takes seconds to import.
    from gammabridge.datasets.batches import TrainingData
    from gammabridge.datasets.store import EventStore
    from gammabridge.reconstruction.network_training import train_network

    with _staged(
        asked, EventStore, batches, target.batches if target else None, path, record
    ) as staged:
        labelled, unlabelled, checkpoint = staged
        data = TrainingData(labelled, unlabelled, noise)
        train_network(recipe, data, checkpoint, path, record, start)


def _train_on_arrays(asked: _Request, most: int | None, path: Path, record: dict[str, Any]) -> None:
    recipe, start = asked.recipe, asked.start
    cameras = cameras_of(start) if start else None
    source = target = None
    if asked.files:
        own = cameras if start and start.header["kind"] == "stereo_network" else None
        source = ArraySet(asked.files, own, role="source", needs_images=asked.reads_images)
        cameras, simulated = list(source.cameras), list(source.paths_of)
    else:
        simulated = list(range(1, min(part.telescopes for part in asked.productions) + 1))
    require_array(recipe, simulated, asked.files[0].name if asked.files else "of the model")
    if asked.targets and recipe.uses_target:
        needs_images = recipe.model_options.needs_images
        target = ArraySet(asked.targets, cameras, role="target", needs_images=needs_images)
        require_target_events(recipe, target.n_array_events, asked.targets[0].name)
    routes = (source, "images"), (target, str(recipe.match_noise))
    noise = array_noise_for(
        recipe,
        simulated,
        target.paths_of if target else (),
        lambda tel_id: [noise_of_files(s.telescope(tel_id), route) for s, route in routes if s],
    )
    arrays = source.arrays(most) if source else simulated_again(asked.productions, most)
    if not recipe.is_network:
        recipe.model_options.train(recipe, arrays, noise, path, record)
        return
    from gammabridge.datasets.array_store import ArrayStore
    from gammabridge.reconstruction.stereo_training import train_stereo

    with _staged(
        asked, ArrayStore, arrays, target.arrays if target else None, path, record
    ) as staged:
        labelled, unlabelled, checkpoint = staged
        train_stereo(recipe, labelled, unlabelled, noise, checkpoint, path, record, start)


def _quick_steps(recipe: Recipe) -> int:
    steps: int = method_config(MODELS, recipe.model).fine_tuning_steps
    return steps


@contextmanager
def _staged(
    asked: _Request,
    store: Any,
    source: Iterable[Any],
    target: Callable[[int | None], Iterable[Any]] | None,
    path: Path,
    record: dict[str, Any],
) -> Iterator[tuple[Any, Any, Path]]:
    """The source and the target in stores, and the checkpoint, for the block that trains."""
    from gammabridge.reports.learning import write_learning_curves

    recipe = asked.recipe
    curves = claim_output(path.with_name(f"{path.stem}.curves.png"), overwrite=True)
    inputs = [record.get(key) for key in ("source", "target", "from")]
    sampling = [bool(recipe.adapt), asked.start and recipe.steps, store.__name__]
    names = {role: f"{role}-{digest_of([record[role], sampling])}" for role in ("source", "target")}
    names["checkpoint"] = f"checkpoint-{digest_of([inputs, recipe.model_dump()])}.pt"
    with _work_folder(path, set(names.values())) as work:
        unlabelled = None
        if target and recipe.needs_target_events:
            most = recipe.steps and recipe.steps * recipe.batch_size if recipe.adapt else 1
            batches = target(most and max(most, _TUNING_EVENTS))
            unlabelled = store.stage(work / names["target"], batches, labelled=False)
        labelled = store.stage(work / names["source"], source, labelled=True)
        yield labelled, unlabelled, work / names["checkpoint"]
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
