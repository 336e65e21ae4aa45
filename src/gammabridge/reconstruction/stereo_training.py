"""From staged array events to a stereo network's model file."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch
from gammabridge.core.progress import note
from gammabridge.datasets.array_batches import ArrayBatches
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.datasets.array_tuning import array_tuning
from gammabridge.datasets.batches import TrainingData
from gammabridge.datasets.store import EventStore
from gammabridge.datasets.tuning import darkest_sky
from gammabridge.image.array_changes import ArrayChanges
from gammabridge.image.noise import typical_noise
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.lattice import same_telescope
from gammabridge.instrument.pedestals import in_camera
from gammabridge.nets.array_network import ENCODER
from gammabridge.nets.assembly import build_network
from gammabridge.reconstruction.model_file import ModelFile, write_model
from gammabridge.reconstruction.network_torch import network_arrays, weights_of
from gammabridge.reconstruction.network_training import (
    reference_events,
    require_fit_source,
    with_particles,
)
from gammabridge.reconstruction.reference import with_reference
from gammabridge.reconstruction.stereo import new_stereo_model
from gammabridge.reconstruction.validity import SAMPLE_EVENTS, Validity
from gammabridge.training.config import Recipe
from gammabridge.training.loop import fit


def train_stereo(
    recipe: Recipe,
    source: ArrayStore,
    target: ArrayStore | None,
    noise: ArrayChanges,
    checkpoint: Path,
    out: Path,
    provenance: dict[str, Any],
    start: ModelFile | None = None,
    is_diagnosable: bool = True,
) -> None:
    """`noise` is any plain or matched noise; the tuning that the recipe asks for is added."""
    recipe = with_particles(recipe, source.header.labels())
    config, main = recipe.model_options, source.types[0]
    require_fit_source(recipe, TrainingData(main), start)
    changes, stand_in, fitted = _with_tuning(recipe, source, target, noise)
    adapted_to = target if recipe.adapt else None
    parts: Any = source, adapted_to, changes, stand_in
    data = TrainingData(*parts)
    batches = ArrayBatches(
        data, config.full_view, recipe.batch_size, recipe.validation_fraction, recipe.seed
    )
    weights = first_weights(recipe, start) if start else None
    trained = fit(recipe, data, checkpoint, f"Training {out.stem}", weights, batches)

    samples = [_as_seen(kind, source, adapted_to, changes) for kind in source.types]
    types = [
        (kind.header.camera, Validity.of_training(source.header, seen))
        for kind, seen in zip(source.types, samples, strict=True)
    ]
    # `diagnose` looks at the telescope with the most images.
    stations = (target or source).stations
    busiest = max(stations, key=lambda tel_id: len(stations[tel_id].rows))
    tuning = changes.by_telescope.get(busiest)
    tuning = tuning if isinstance(tuning, Tuning) else None
    tuned = {n: fitted.get(n, {}) | told for n, told in changes.describe().items()}
    header = {
        "kind": "stereo_network",
        "recipe": recipe.model_dump(),
        "inputs": {
            "view": config.full_view,
            "log_airmass": list(trained.airmass_range),
            "batch": config.inference_batch,
        },
        "training": {
            "source_events": len(source),
            "target_events": len(target or ()),
            "telescopes": list(source.stations),
            "added_noise": noise.describe() or None,
            "tuning": tuning and tuned[str(busiest)] | {"telescopes": tuned},
            "steps": trained.steps,
            "chosen_step": trained.chosen_step,
            "parameters": sum(weights.numel() for weights in trained.network.parameters()),
        },
        "history": trained.history,
        "provenance": provenance,
    }
    model = new_stereo_model(out, header, types, network_arrays(trained.network, config))
    if is_diagnosable:
        known = (in_camera(s, main.header.camera).known_skies().in_use().known for s in samples[0])
        skies = [sky for some in known for sky in some]
        model = with_reference(
            model, reference_events(main), skies, tuning.optics if tuning else None
        )
    write_model(model)


def _with_tuning(
    recipe: Recipe, source: ArrayStore, target: ArrayStore | None, noise: ArrayChanges
) -> tuple[ArrayChanges, ArrayChanges | None, dict[str, Any]]:
    """What training does to the source, the target's stand-in, and what each fit says of itself."""
    changes, stand_in, fitted = dict(noise.by_telescope), None, {}
    if target is not None and recipe.fits_optics:
        tunings, fits = array_tuning(source, target, recipe.light_scale)
        stand_in = ArrayChanges(dict(tunings))
        fitted = {str(tel_id): asdict(found) for tel_id, found in fits.items()}
        for tel_id, tuning in tunings.items() if recipe.tune else ():
            changes[tel_id], told = tuning, tuning.describe()
            note(
                f"Telescope {tel_id} is tuned to the target: light × {told['light_scale']:.2f}, "
                f"{told['spill']:.0%} of it spilled, noise {told['noise_std_pe'][1]:.2f} p.e., "
                f"{told['dead_pixels']} dead and {told['noisy_pixels']} noisy pixels."
            )
    for tel_id, station in source.stations.items() if (recipe.brightest_sky or 1) > 1 else ():
        darkest, own = darkest_sky(station.images), changes.get(tel_id)
        tonight = own if isinstance(own, Tuning) else Tuning((darkest,))
        changes[tel_id] = tonight.for_every_night(typical_noise(darkest), recipe.brightest_sky or 1)
    return ArrayChanges(changes), stand_in, fitted


def _as_seen(
    kind: EventStore, source: ArrayStore, target: ArrayStore | None, changes: ArrayChanges
) -> list[EventBatch]:
    """Samples of one type's images, as training saw them."""
    samples, size = [], SAMPLE_EVENTS // 2
    for store in (source, *[target] * (target is not None)):
        for tel_id, station in store.stations.items() if store else ():
            if not same_telescope(station.images.header.camera, kind.header.camera):
                continue
            seen, tuning = station.images.sample(size), changes.by_telescope.get(tel_id)
            samples.append(changes.apply_to(tel_id, seen) if store is source else seen)
            if store is source and isinstance(tuning, Tuning):  # few events get the darkest sky
                darkest = min(tuning.skies, key=lambda sky: typical_noise(sky).std_pe)
                samples.append(replace(tuning, skies=(darkest,)).apply(seen))
    return samples


def first_weights(recipe: Recipe, start: ModelFile) -> dict[str, torch.Tensor]:
    """A single-telescope model starts the image backbone, and the rest is new."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        fresh = build_network(recipe.model).state_dict()
    given = weights_of(start)
    if start.header["kind"] == "network":
        own = (key for key in given if key.startswith("backbone."))
        given = {ENCODER + key.removeprefix("backbone."): given[key] for key in own}
        if any(key not in fresh or fresh[key].shape != given[key].shape for key in given):
            raise GammabridgeError(
                f"{start.path} cannot start the image backbone of {recipe.model['name']}. Give a "
                "compact model with the same channels and features, or leave out --from."
            )
    return fresh | {k: v for k, v in given.items() if k in fresh and fresh[k].shape == v.shape}
