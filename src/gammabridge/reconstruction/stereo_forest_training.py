"""From labelled array events to a stereo forest's model file."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.config import within
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, EventBatch, Truth
from gammabridge.core.parallel import ordered_map
from gammabridge.core.progress import note, progress_bar
from gammabridge.datasets.split import held_out_showers, point_differently, require_both_classes
from gammabridge.image.array_changes import ArrayChanges
from gammabridge.instrument import frames
from gammabridge.instrument.lattice import same_telescope
from gammabridge.instrument.pedestals import in_camera
from gammabridge.reconstruction.forest import POINTING
from gammabridge.reconstruction.forest_training import (
    MAX_EVENTS,
    Forest,
    grow_forest,
    raised_above_noise,
)
from gammabridge.reconstruction.model_file import write_model
from gammabridge.reconstruction.stereo import new_stereo_model
from gammabridge.reconstruction.stereo_forest import (
    OWN,
    SIZES,
    Images,
    disp_direction,
    parametrised,
    usable_images,
)
from gammabridge.reconstruction.trees import Trees
from gammabridge.reconstruction.validity import Validity
from gammabridge.training.config import Recipe

_OPENINGS_DEG = 0, 5, 10, 15, 20, 25, 30, 40, 50
_HELD_OUT = 0.2  # of the gamma showers, on which the opening angle is chosen
_SAMPLE_IMAGES, _MAX_SAMPLES = 64, 32


class StereoForest(Forest):
    is_stereo = True

    min_intensity_pe: Annotated[float, within(0, 100_000)] = 25.0
    # Below it, the images' own directions replace their crossing. None: the best in validation.
    min_opening_deg: Annotated[float, within(0, 90)] | None = None

    def train(self, *arguments: Any, **options: Any) -> None:
        train_stereo_forest(*arguments, **options)


def train_stereo_forest(
    recipe: Recipe,
    arrays: Iterable[ArrayBatch],
    noise: ArrayChanges,
    out: Path,
    provenance: dict[str, Any],
) -> None:
    config: StereoForest = recipe.model_options
    stream = iter(arrays)
    first = list(islice(stream, 1))
    if not first:
        raise GammabridgeError("The files hold no shower events to train on. Give other files.")
    for sample in noise.apply(first[0]).images:
        if sample.charge_pe is not None and len(sample) >= _SAMPLE_IMAGES:
            config = raised_above_noise(config, sample)
    images, header, samples = _parametrise(chain(first, stream), config, noise)
    truth = header.labels()[images.rows]
    require_both_classes(truth)
    features, is_gamma = images.features, truth.is_gamma
    source_deg = frames.sky_to_field(truth.alt_rad, truth.az_rad, *images.pointing_rad.T)
    along = ((source_deg - images.centroid_deg) * images.axis).sum(axis=1)
    is_held_out = header.labels().is_gamma & held_out_showers(header.labels(), _HELD_OUT)
    learned = is_gamma & ~is_held_out[images.rows]
    classified = features.copy()
    if point_differently(features[:, POINTING], is_gamma):
        note("Gammas and protons point differently, so gammaness does not use the pointing.")
        classified[:, POINTING] = 0
    lessons = {
        "disp": (features[learned, OWN], np.abs(along[learned])),
        "sign": (features[learned, OWN], along[learned] > 0),
        "energy": (features[is_gamma], np.log10(truth.energy_tev[is_gamma])),
        "gammaness": (classified, is_gamma),
    }
    forests = {}
    with progress_bar(f"Training {out.stem}", len(SIZES)) as advance:
        for name, lesson in lessons.items():
            forests[name] = grow_forest(*lesson, config, recipe.seed, name == "gammaness")
            advance(1)
    options = {"name": recipe.model["name"], **config.model_dump()}
    if config.min_opening_deg is None:
        options["min_opening_deg"] = _best_opening(forests, images, header.labels(), is_held_out)
    recipe = recipe.changed(model=options)
    described = {
        "kind": "stereo_forest",
        "recipe": recipe.model_dump(include={"model", "match_noise", "poisson_pe", "seed"}),
        "training": {"source_events": len(header), "added_noise": noise.describe() or None},
        "provenance": provenance,
    }
    cameras = sorted(samples, key=lambda camera: -camera.mirror_area_m2)
    types = [(camera, Validity.of_training(header, samples[camera])) for camera in cameras]
    nodes = {f"{n}.{key}": a for n, trees in forests.items() for key, a in vars(trees).items()}
    write_model(new_stereo_model(out, described, types, nodes))


def _best_opening(
    forests: Mapping[str, Trees], images: Images, truth: Truth, is_held_out: np.ndarray
) -> float:
    """By the mean logarithm of the miss, in which all energies count alike."""
    fallback = disp_direction(forests, images)
    is_judged = is_held_out & np.isfinite(fallback[:, 0])

    def log_miss(opening_deg: float) -> float:
        found = np.where(images.opening_deg[:, None] > opening_deg, images.crossing, fallback)
        miss = frames.separation_deg(*frames.alt_az(found), truth.alt_rad, truth.az_rad)
        return float(np.log(miss[is_judged] + 0.01).sum())

    return min(_OPENINGS_DEG, key=log_miss)


def _parametrise(
    arrays: Iterable[ArrayBatch], config: StereoForest, noise: ArrayChanges
) -> tuple[Images, EventBatch, dict[Camera, list[EventBatch]]]:
    """The usable images, the array events, and some images of each type if there are any."""

    def reduce(array: ArrayBatch) -> tuple[Images, EventBatch, list[EventBatch]]:
        array = noise.apply(array)
        reduced = parametrised(array, config.picture_pe, config.boundary_pe)
        firsts = [own[np.arange(min(len(own), _SAMPLE_IMAGES))] for own in array.images if len(own)]
        return usable_images(reduced, config.min_intensity_pe), array.events(), firsts

    parts: list[Images] = []
    headers: list[EventBatch] = []
    samples: dict[Camera, list[EventBatch]] = {}
    n_events = n_images = 0
    for images, header, firsts in ordered_map(reduce, arrays):
        parts.append(images._replace(rows=images.rows + n_events))
        headers.append(replace(header, skies=None))
        n_events, n_images = n_events + len(header), n_images + len(images.rows)
        if n_images > MAX_EVENTS:
            raise GammabridgeError(
                f"A forest trains on {MAX_EVENTS:,} images at most. Give fewer files."
            )
        for sample in firsts:
            kind = next((c for c in samples if same_telescope(sample.camera, c)), sample.camera)
            kept = samples.setdefault(kind, [])
            if sample.charge_pe is not None:
                kept.append(in_camera(sample, kind))
            if len(kept) > _MAX_SAMPLES:  # a random one goes, so that early files stay too
                del kept[np.random.default_rng(n_images).integers(len(kept))]
    joined = Images(*map(np.concatenate, zip(*parts, strict=True)))
    return joined, EventBatch.concatenate(headers), samples
