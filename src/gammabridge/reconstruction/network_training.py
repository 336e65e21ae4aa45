"""From staged events to a network's model file."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Truth
from gammabridge.core.progress import note
from gammabridge.datasets.batches import TrainingData
from gammabridge.datasets.split import point_differently, require_both_classes
from gammabridge.datasets.store import EventStore
from gammabridge.datasets.tuning import darkest_sky, spread_rows, tuning_to
from gammabridge.image.added_noise import AddedNoise
from gammabridge.image.noise import typical_noise
from gammabridge.image.tuning import Tuning
from gammabridge.image.views import log_airmass
from gammabridge.instrument.lattice import same_telescope
from gammabridge.instrument.pedestals import in_camera
from gammabridge.reconstruction.model_file import ModelFile, new_model, write_model
from gammabridge.reconstruction.network_torch import network_arrays, weights_of
from gammabridge.reconstruction.reference import GAMMAS, PROTONS, with_reference
from gammabridge.reconstruction.validity import SAMPLE_EVENTS, Validity
from gammabridge.training.config import Recipe
from gammabridge.training.loop import Trained, fit


def train_network(
    recipe: Recipe,
    data: TrainingData,
    checkpoint: Path,
    out: Path,
    provenance: dict[str, Any],
    start: ModelFile | None = None,
    is_diagnosable: bool = True,
) -> None:
    """`data` brings any plain or matched noise; the tuning that the recipe asks for is added."""
    source = data.source.header
    recipe = with_particles(recipe, source.labels())
    config = recipe.model_options
    require_fit_source(recipe, data, start)
    target_events = len(data.target or ())
    data, fitted = _with_tuning(recipe, data)
    trained = fit(
        recipe, data, checkpoint, f"Training {out.stem}", weights_of(start) if start else None
    )
    samples = as_trained(data.source.sample(SAMPLE_EVENTS), data.changes)
    if data.target is not None:
        samples.append(data.target.sample(SAMPLE_EVENTS))
    tuning = data.changes if isinstance(data.changes, Tuning) else None
    further = math.log(tuning.optics.airmass_ratio) if tuning else 0.0
    if further:  # the labels are those of showers seen through that much more air
        sine = np.exp(-log_airmass(source.pointing_alt_rad) - further)
        source = replace(source, pointing_alt_rad=np.arcsin(np.minimum(sine, 1)))
        low, high = trained.airmass_range
        trained = replace(trained, airmass_range=(low + further, high + further))
    header = network_header(
        recipe,
        trained,
        provenance,
        source_events=len(data.source),
        target_events=target_events,
        added_noise=data.changes.describe() if data.changes and not tuning else None,
        tuning=tuning and fitted | tuning.describe(),
    )
    header["validity"] = asdict(Validity.of_training(source, samples))
    model = new_model(out, header, source.camera, network_arrays(trained.network, config))
    write_model(diagnosable(model, data.source, samples, tuning) if is_diagnosable else model)


def network_header(
    recipe: Recipe, trained: Trained, provenance: dict[str, Any], **training: Any
) -> dict[str, Any]:
    config = recipe.model_options
    return {
        "kind": "stereo_network" if config.is_stereo else "network",
        "recipe": recipe.model_dump(),
        "inputs": {
            "view": config.full_view,
            "log_airmass": list(trained.airmass_range),
            "batch": config.inference_batch,
        },
        "training": {
            **training,
            "steps": trained.steps,
            "chosen_step": trained.chosen_step,
            "parameters": sum(weights.numel() for weights in trained.network.parameters()),
        },
        "history": trained.history,
        "provenance": provenance,
    }


def as_trained(sample: EventBatch, changes: AddedNoise | Tuning | None) -> list[EventBatch]:
    """The sample under the skies that the model has learned."""
    samples = [changes.apply(sample) if changes else sample]
    if isinstance(changes, Tuning):  # few events get the darkest sky
        darkest = min(changes.skies, key=lambda sky: typical_noise(sky).std_pe)
        samples.append(replace(changes, skies=(darkest,)).apply(sample))
    return samples


def diagnosable(
    model: ModelFile, source: EventStore, samples: list[EventBatch], tuning: Tuning | None
) -> ModelFile:
    seen = (in_camera(sample, source.header.camera).known_skies().in_use() for sample in samples)
    skies = [sky for some in seen for sky in some.known]
    return with_reference(
        model, _reference_events(source), skies, tuning.optics if tuning else None
    )


def for_every_night(changes: AddedNoise | Tuning | None, source: EventStore, most: float) -> Tuning:
    """Adds skies from the source's darkest to `most` times that."""
    darkest = darkest_sky(source)
    tonight = changes if isinstance(changes, Tuning) else Tuning((darkest,))
    return tonight.for_every_night(typical_noise(darkest), most)


def with_particles(recipe: Recipe, truth: Truth) -> Recipe:
    others = np.unique(truth.particle[~truth.is_gamma]).tolist()
    return recipe.changed(model=recipe.model | {"particles": others * (len(others) > 1)})


def _reference_events(source: EventStore) -> Iterator[EventBatch]:
    is_gamma = source.header.labels().is_gamma
    for is_member, most in ((~is_gamma, PROTONS), (is_gamma, GAMMAS)):
        rows = spread_rows(np.flatnonzero(is_member), most)
        yield from map(source.take, np.array_split(rows, -(-len(rows) // 512)))


def require_fit_source(recipe: Recipe, data: TrainingData, start: ModelFile | None) -> None:
    source = data.source.header
    require_both_classes(source.labels())
    if start is not None and not same_telescope(source.camera, start.camera):
        raise GammabridgeError(
            f"{start.path} is for {start.camera}, and the source is from {source.camera}. "
            "Give simulations of the model's telescope."
        )
    is_gamma, altitude = source.labels().is_gamma, source.pointing_alt_rad[:, None]
    if recipe.model_options.sees_pointing and point_differently(altitude, is_gamma):
        raise GammabridgeError(
            "The source's gammas and protons are at different zenith angles, so a backbone that "
            "sees the pointing would give the class away. Simulate both at each zenith angle, or "
            "use compact, at most with condition_on: [noise, pedestal]."
        )


def _with_tuning(recipe: Recipe, data: TrainingData) -> tuple[TrainingData, dict[str, Any]]:
    """The data as training sees it, and what the fit of the optics says of itself."""
    stand_in, changes, fitted = None, data.changes, {}
    if data.target is not None and recipe.fits_optics:
        stand_in, found = tuning_to(data.source, data.target, recipe.light_scale)
        fitted = asdict(found)
    if recipe.tune and stand_in is not None:
        changes, told = stand_in, stand_in.describe()
        note(
            f"Tuned to the target: light × {found.light_scale:.2f} ± {found.light_scale_error:.2f},"
            f" {found.spill:.0%} of it spilled, airmass × {told['airmass_ratio']:.2f}, noise "
            f"{told['noise_std_pe'][1]:.2f} p.e., {told['dead_pixels']} dead and "
            f"{told['noisy_pixels']} noisy pixels."
        )
    if (most := recipe.brightest_sky or 1) > 1:
        changes = for_every_night(changes, data.source, most)
    real = data.target if recipe.pretrain_steps and recipe.pretrain_on_target is not False else None
    adapted_to = data.target if recipe.adapt else None
    return TrainingData(data.source, adapted_to, changes, stand_in, real), fitted
