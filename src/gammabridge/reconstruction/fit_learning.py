"""From a sample of gammas to the parts of a fitter."""

from typing import TYPE_CHECKING

import numpy as np

from gammabridge.likelihood.objective import Geometry
from gammabridge.likelihood.trends import Trends, with_depths
from gammabridge.reconstruction.fit_images import SEEDS
from gammabridge.reconstruction.fit_sample import Labelled
from gammabridge.reconstruction.forest_training import Forest, grow_forest
from gammabridge.reconstruction.trees import Trees

if TYPE_CHECKING:
    from gammabridge.likelihood.learning import Examples

_SEED_FOREST, _SEED_EVENTS = Forest(trees=10, depth=16), 20_000


def seed_forests(gammas: Labelled, seed: int) -> dict[str, Trees]:
    """A seed need only lie in the right valley, so these forests are small."""
    gammas = gammas[:_SEED_EVENTS]
    labels = gammas.log_energy, np.abs(gammas.centre_deg), gammas.impact_m
    return {
        name: grow_forest(gammas.images.features, answers, _SEED_FOREST, seed, False)
        for name, answers in zip(SEEDS, labels, strict=True)
    }


def trends_and_examples(gammas: Labelled) -> tuple[Trends, "Examples"]:
    from gammabridge.likelihood.learning import Examples

    showers = with_depths(gammas.log_energy, gammas.impact_m, gammas.centre_deg)
    cutouts = gammas.images.cutouts
    timing = cutouts.timing_along(gammas.axis)
    trends = Trends.learn(showers, gammas.centre_deg, timing, cutouts.timing_error)
    geometry = Geometry(gammas.source_deg, gammas.axis, gammas.impact_m, showers, trends(showers))
    placed = geometry.place(gammas.examples)
    coordinates = np.empty((len(placed.places), 5), np.float32)
    coordinates[:, :2] = placed.positions
    coordinates[:, 2:] = showers.astype(np.float32).repeat(gammas.examples.count, axis=0)
    return trends, Examples(coordinates, gammas.examples.pixels.take(placed.places))
