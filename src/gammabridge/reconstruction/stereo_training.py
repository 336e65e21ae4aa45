"""From staged array events to a stereo network's model file."""

from dataclasses import asdict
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
from gammabridge.image.array_changes import ArrayChanges
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.lattice import same_telescope
from gammabridge.nets.array_network import ENCODER
from gammabridge.nets.assembly import build_network
from gammabridge.reconstruction.model_file import ModelFile, write_model
from gammabridge.reconstruction.network_torch import network_arrays, weights_of
from gammabridge.reconstruction.network_training import (
    as_trained,
    diagnosable,
    for_every_night,
    network_header,
    require_fit_source,
    with_particles,
)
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
    header = network_header(
        recipe,
        trained,
        provenance,
        source_events=len(source),
        target_events=len(target or ()),
        telescopes=list(source.stations),
        added_noise=noise.describe() or None,
        tuning=tuning and tuned[str(busiest)] | {"telescopes": tuned},
    )
    model = new_stereo_model(out, header, types, network_arrays(trained.network, config))
    write_model(diagnosable(model, main, samples[0], tuning) if is_diagnosable else model)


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
    if (most := recipe.brightest_sky or 1) > 1:
        for tel_id, station in source.stations.items():
            changes[tel_id] = for_every_night(changes.get(tel_id), station.images, most)
    return ArrayChanges(changes), stand_in, fitted


def _as_seen(
    kind: EventStore, source: ArrayStore, target: ArrayStore | None, changes: ArrayChanges
) -> list[EventBatch]:
    """Samples of one type's images, as training saw them."""
    samples = []
    for store, own in ((source, changes.by_telescope), (target, {})):
        for tel_id, station in store.stations.items() if store else ():
            if same_telescope(station.images.header.camera, kind.header.camera):
                samples += as_trained(station.images.sample(SAMPLE_EVENTS // 2), own.get(tel_id))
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
