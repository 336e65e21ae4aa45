"""From labelled events to a forest's model file."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import model_validator

from gammabridge.core.config import method_config, within
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, EventBatch
from gammabridge.core.methods import MODELS
from gammabridge.core.parallel import ordered_map, usable_cores
from gammabridge.core.progress import note, progress_bar
from gammabridge.datasets.split import held_out_showers, point_differently, require_both_classes
from gammabridge.image.added_noise import AddedNoise
from gammabridge.image.cleaning import BOUNDARY_PE, PEDESTAL_SIGMAS, PICTURE_PE
from gammabridge.image.hillas import image_parameters
from gammabridge.image.noise import is_volume_reduced, noise_beside_showers
from gammabridge.instrument import frames
from gammabridge.instrument.pedestals import in_camera
from gammabridge.reconstruction.classical import ClassicalConfig
from gammabridge.reconstruction.forest import POINTING, REGRESSIONS, ellipses, with_regressions
from gammabridge.reconstruction.model_file import new_model, write_model
from gammabridge.reconstruction.reference import GAMMAS, PROTONS, with_reference
from gammabridge.reconstruction.trees import Trees
from gammabridge.reconstruction.validity import SAMPLE_EVENTS, Validity
from gammabridge.training.config import Recipe

MAX_EVENTS = 5_000_000  # beyond this the trees outgrow the limit on model files

_NOISE_EVENTS = 200


class TailCuts(ClassicalConfig):
    """The options of every model that starts from a cleaned image."""

    picture_pe: Annotated[float, within(1, 1000)] = PICTURE_PE
    boundary_pe: Annotated[float, within(0.5, 1000)] = BOUNDARY_PE
    min_intensity_pe: Annotated[float, within(0, 100_000)] = 50.0

    @model_validator(mode="after")
    def _check_thresholds(self) -> Self:
        if self.boundary_pe > self.picture_pe:
            raise ValueError("boundary_pe must not be above picture_pe.")
        return self


Cleaning = TypeVar("Cleaning", bound=TailCuts)


class Forest(TailCuts):
    needs_images = False

    trees: Annotated[int, within(1, 1000)] = 50  # for regressions; classifiers get twice as many
    depth: Annotated[int, within(1, 100)] = 30
    leaf: Annotated[int, within(1, 10_000)] = 10

    def train(self, *arguments: Any, **options: Any) -> None:
        train_forest(*arguments, **options)


def train_forest(
    recipe: Recipe,
    batches: Iterable[EventBatch],
    added_noise: AddedNoise | None,
    out: Path,
    provenance: dict[str, Any],
    sampler: Callable[[float], Iterable[EventBatch]] | None = None,
) -> None:
    """`sampler` reads that share of the events again, for what `diagnose` compares with."""
    config: Forest = method_config(MODELS, recipe.model)
    stream = iter(batches)
    first = list(islice(stream, 1))
    if not first:
        raise GammabridgeError("The files hold no shower events to train on. Give other files.")
    if first[0].charge_pe is not None:
        sample = first[0][:_NOISE_EVENTS]
        config = raised_above_noise(config, added_noise.apply(sample) if added_noise else sample)
        recipe = recipe.changed(model={"name": "forest", **config.model_dump()})
    events, samples = _parametrise(chain(first, stream), first[0].camera, config, added_noise)
    found = ellipses(events, image_parameters(events), config.min_intensity_pe)
    events, features = events[found.rows], found.features
    truth = events.labels()
    require_both_classes(truth)
    is_gamma = truth.is_gamma
    pointing = events.pointing_alt_rad, events.pointing_az_rad
    to_source = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing) - found.centroid_deg
    along = (to_source * found.axis).sum(axis=1)
    labels = {"energy": np.log10(truth.energy_tev), "disp": np.abs(along), "sign": along > 0}

    with progress_bar(f"Training {out.stem}", 2 * len(REGRESSIONS) + 1) as advance:

        def grow(table: np.ndarray, answers: np.ndarray, balanced: bool = False) -> Trees:
            trees = grow_forest(table, answers, config, recipe.seed, balanced)
            advance(1)
            return trees

        def regressions(rows: np.ndarray) -> dict[str, Trees]:
            return {name: grow(features[rows], labels[name][rows]) for name in REGRESSIONS}

        # The classifier learns from regressions on showers that those never saw.
        is_unseen = held_out_showers(truth, 0.5) | ~is_gamma
        table = with_regressions(regressions(~is_unseen), features[is_unseen])
        if point_differently(features[:, POINTING], is_gamma):
            note("Gammas and protons point differently, so gammaness does not use the pointing.")
            table[:, POINTING] = 0
        forests = regressions(is_gamma) | {"gammaness": grow(table, is_gamma[is_unseen], True)}

    header = {
        "kind": "forest",
        "recipe": recipe.model_dump(include={"model", "match_noise", "poisson_pe", "seed"}),
        "validity": asdict(Validity.of_training(events, samples)),
        "training": {
            "source_events": len(events),
            "added_noise": added_noise and asdict(added_noise),
        },
        "provenance": provenance,
    }
    arrays = {f"{n}.{key}": a for n, trees in forests.items() for key, a in vars(trees).items()}
    model = new_model(out, header, events.camera, arrays)
    if sampler is not None and samples:
        share = min(max(PROTONS / (~is_gamma).sum(), GAMMAS / is_gamma.sum()), 1)
        skies = [sky for sample in samples if sample.skies for sky in sample.skies.in_use().known]
        model = with_reference(model, sampler(share), skies, None)
    write_model(model)


def raised_above_noise(config: Cleaning, sample: EventBatch) -> Cleaning:
    """Under a bright sky the standard tail cuts would keep noise all over the camera."""
    if is_volume_reduced(sample):
        return config
    noise = noise_beside_showers(sample)
    factor = (noise.mean_pe + PEDESTAL_SIGMAS * noise.std_pe) / config.picture_pe
    if not factor > 1:
        return config
    picture, boundary = (round(factor * pe, 1) for pe in (config.picture_pe, config.boundary_pe))
    note(f"The noise raises the tail cuts to {picture:g}/{boundary:g} p.e.")
    return config.model_copy(update={"picture_pe": picture, "boundary_pe": boundary})


def _parametrise(
    batches: Iterable[EventBatch], camera: Camera, config: Forest, added_noise: AddedNoise | None
) -> tuple[EventBatch, list[EventBatch]]:
    """All events as parameters, and a sample of them as images if they have any."""

    def reduce(events: EventBatch) -> tuple[EventBatch, EventBatch]:
        events = added_noise.apply(events) if added_noise else events
        parameters = image_parameters(events, config.picture_pe, config.boundary_pe)
        first = replace(events[np.arange(min(len(events), 16))], parameters=None)
        first = in_camera(first, camera) if first.charge_pe is not None else first
        return replace(events.without_images(), parameters=parameters, skies=None), first

    parts: list[EventBatch] = []
    firsts: list[EventBatch] = []
    n_events, stride = 0, 1
    for index, (part, first) in enumerate(ordered_map(reduce, batches)):
        parts.append(part)
        n_events += len(part)
        if n_events > MAX_EVENTS:
            raise GammabridgeError(
                f"A forest trains on {MAX_EVENTS:,} events at most. Give fewer files."
            )
        if first.charge_pe is not None and index % stride == 0:
            firsts.append(first)
        if 8 * len(firsts) > SAMPLE_EVENTS:
            firsts, stride = firsts[::2], 2 * stride
    return EventBatch.concatenate(parts), [EventBatch.concatenate(firsts)] if firsts else []


def grow_forest(
    table: np.ndarray, answers: np.ndarray, config: Forest, seed: int, balanced: bool
) -> Trees:
    # Imported here, because reading a recipe imports this module.
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    shared = {"max_depth": config.depth, "min_samples_leaf": config.leaf, "random_state": seed}
    shared["n_jobs"] = usable_cores()
    if answers.dtype == bool and answers.any() and not answers.all():
        weights = "balanced" if balanced else None
        forest = RandomForestClassifier(2 * config.trees, class_weight=weights, **shared)
    else:
        forest = RandomForestRegressor(config.trees, max_features=0.5, **shared)
    return Trees.from_sklearn(forest.fit(table, answers))
