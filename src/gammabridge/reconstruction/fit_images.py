"""Fitting single images: the forest's seeds, both ends of the axis, and what a fit tells."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from gammabridge.core.events import EventBatch, Rows
from gammabridge.image import hillas
from gammabridge.likelihood.cutouts import Cutouts, cut_out
from gammabridge.likelihood.minimise import Minima, minimise
from gammabridge.likelihood.objective import (
    STEP_LIMITS,
    Geometry,
    Objective,
    Problems,
    Weights,
)
from gammabridge.likelihood.pixel_model import PixelModel
from gammabridge.likelihood.trends import Trends
from gammabridge.reconstruction.forest import ellipses
from gammabridge.reconstruction.trees import Trees

SEEDS = ("log_energy", "disp_deg", "impact_m")

_SHOWER_RINGS = 1  # the rings beyond should hold little but noise
_MIN_PIXELS = 7  # one more than the parameters


@dataclass(frozen=True)
class Images(Rows):
    """The events that are bright enough to fit."""

    rows: np.ndarray  # in their batch
    features: np.ndarray  # the forest's
    centroid_deg: np.ndarray
    cutouts: Cutouts

    @classmethod
    def of(cls, events: EventBatch, options: Mapping[str, Any]) -> Self:
        cleaning = options["picture_pe"], options["boundary_pe"]
        parameters = hillas.image_parameters(events, *cleaning)
        found = ellipses(events, parameters, options["min_intensity_pe"])
        cutouts = cut_out(events[found.rows], found.axis, *cleaning)
        images = cls(found.rows, found.features, found.centroid_deg, cutouts)
        return images[
            (cutouts.count >= _MIN_PIXELS) & np.isfinite(cutouts.timing_error).all(axis=1)
        ]

    @property
    def log_intensity(self) -> np.ndarray:
        return self.features[:, 0]


@dataclass(frozen=True)
class Fits(Rows):
    minima: Minima
    lead: np.ndarray  # in cost, over the fit from the other end of the axis
    time_pull: np.ndarray
    surprise: np.ndarray  # (image, [shower, noise]): the pixels' summed surprise over √count


@dataclass(frozen=True)
class Fitter:
    model: PixelModel
    trends: Trends
    weights: Weights
    seed_forests: Mapping[str, Trees]

    def seeds(self, images: Images) -> np.ndarray:
        """(image, end of the axis, parameter)."""
        log_energy, disp, impact = (self.seed_forests[n].predict(images.features) for n in SEEDS)
        away = images.cutouts.axis[:, None] * [[-1], [1]]
        seeds = np.zeros((len(images), 2, 6))
        seeds[..., :2] = images.centroid_deg[:, None] - disp[:, None, None] * away
        seeds[..., 2:4], seeds[..., 4] = impact[:, None, None] * away, log_energy[:, None]
        return seeds

    def objective(self, cutouts: Cutouts) -> Objective:
        return Objective(self.model, self.trends, self.weights, cutouts)

    def fit(self, images: Images, seeds: np.ndarray | None = None) -> Fits:
        """Each image's best fit from its `seeds`, which are the forest's unless given."""
        seeds = self.seeds(images) if seeds is None else seeds
        n_images, n_seeds = seeds.shape[:2]
        objective, each = self.objective(images.cutouts.packed()), np.arange(n_images)
        origins = np.zeros((n_images, 2))
        problems = Problems(each.repeat(n_seeds), np.ones(n_images * n_seeds, np.int64), origins)
        minima = minimise(partial(objective, problems), seeds.reshape(-1, 6), STEP_LIMITS)
        costs = minima.cost.reshape(n_images, n_seeds)
        best = minima[each * n_seeds + costs.argmin(axis=1)]

        geometry = Geometry.of(best.parameters, origins, self.trends)
        lead = np.ptp(costs.clip(max=1e30), axis=1)
        pull, _ = geometry.time_pull(objective.cutouts)
        return Fits(best, lead, pull, surprise_of(objective, geometry))


def surprise_of(objective: Objective, geometry: Geometry) -> np.ndarray:
    """(image, [shower, noise])."""
    cutouts = objective.cutouts
    placed = geometry.place(cutouts)
    part = 2 * cutouts.owners() + (cutouts.pixels.ring[placed.places] > _SHOWER_RINGS)
    total = np.bincount(part, objective.judge.surprise(placed), 2 * len(cutouts))
    return (total / np.sqrt(np.bincount(part, minlength=len(total)).clip(1))).reshape(-1, 2)
