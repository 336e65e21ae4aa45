"""Background matching: measuring a target's noise, and finding what the source lacks."""

from dataclasses import replace

import numpy as np

from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import EventBatch
from gammabridge.core.progress import note
from gammabridge.image.added_noise import AddedNoise
from gammabridge.image.noise import (
    Noise,
    is_volume_reduced,
    noise_beside_showers,
    noise_of_monitoring,
    noise_of_pedestals,
)
from gammabridge.io.dl1 import open_dl1
from gammabridge.io.stream import TelescopeStream
from gammabridge.training.config import Recipe
from gammabridge.workflows.sources import FileSet

# The most direct first: monitoring tables integrate in another window than images do.
ROUTES = ("pedestal", "images", "monitoring")
SAMPLE_EVENTS = 400

_MAX_FILES = 16
_QUIETER = 0.95
_NEEDS = {
    "pedestal": "interleaved pedestal events",
    "monitoring": "usable pedestal monitoring table",
    "images": "whole shower images",
}


def measure_noise(stream: TelescopeStream, route: str) -> Noise | None:
    """None if the file lacks what `route` needs."""
    if route == "monitoring":
        runs = np.unique(stream.header.obs_id)[:_MAX_FILES].tolist()
        found = [noise_of_monitoring(p) for p in map(stream.monitored, runs) if p]
        return Noise(*np.mean(found, axis=0).tolist()) if found else None
    if route == "pedestal":
        return noise_of_pedestals(stream.pedestal_events) if stream.pedestal_events else None
    sample = stream.sample(SAMPLE_EVENTS)
    sample = sample[sample.is_shower]
    is_usable = stream.has_images and len(sample) and not is_volume_reduced(sample)
    return noise_beside_showers(sample) if is_usable else None


def noise_of_images(events: EventBatch) -> Noise:
    if is_volume_reduced(events):
        raise GammabridgeError("Volume-reduced images show no noise to match. Give whole images.")
    return noise_beside_showers(events)


def noise_of_files(files: FileSet, route: str) -> Noise:
    """The mean over files spread through the set, each by the best route that it allows."""
    routes = ROUTES if route == "auto" else (route,)
    found, used = [], set()
    for path in files.paths[:: -(-len(files.paths) // _MAX_FILES)]:
        with open_dl1(path) as dl1:
            stream = max(files.streams_of(dl1), key=len)
            measured = ((name, measure_noise(stream, name)) for name in routes)
            name, noise = next(((n, noise) for n, noise in measured if noise), (routes[-1], None))
        if noise is None:
            raise GammabridgeError(
                f"{path} has no {_NEEDS[name]} to measure its noise from. "
                "Choose another --noise-route, or leave the file out."
            )
        found.append((noise.mean_pe, noise.std_pe**2))
        used.add(name)
    mean, variance = np.mean(found, axis=0).tolist()
    note(
        f"Noise of {files.paths[0].name}{', ...' * (len(files.paths) > 1)}: "
        f"{mean:.2f} ± {variance**0.5:.2f} p.e., from {' and '.join(sorted(used))}."
    )
    return Noise(mean, variance**0.5)


def added_noise_for(recipe: Recipe, noises: list[Noise]) -> AddedNoise | None:
    """`noises` are the source's and the target's, if the recipe matches them."""
    if not recipe.match_noise:
        return (
            AddedNoise(recipe.poisson_pe, share=recipe.noisy_share) if recipe.poisson_pe else None
        )
    source, target = noises
    if target.std_pe < _QUIETER * source.std_pe:
        warn(
            f"The target ({target.std_pe:.2f} p.e. of noise) is quieter than the source "
            f"({source.std_pe:.2f}), so only its mean is matched. Simulate a darker sky."
        )
    return replace(AddedNoise.matching(source, target), share=recipe.noisy_share)
