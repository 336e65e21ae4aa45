"""A run's cosmic rays beside a model's simulated ones, at equal intensity."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gammabridge.analysis.merit import FIXED_CUT
from gammabridge.core.events import Rows
from gammabridge.datasets.moments import TooFewShowersError
from gammabridge.datasets.optics_fit import OpticsFit, compare_optics
from gammabridge.reconstruction.reference import Reference

_SHAPE = slice(1, 5)  # of the shapes' columns: not the trigger's light, nor the place
_MIN_JUDGED = 150
_WAVES = 40


@dataclass(frozen=True)
class Described(Rows):
    """Events of a run. All but `raw_shapes` are under the reference's sky, if that is brighter."""

    intensity_pe: np.ndarray
    raw_shapes: np.ndarray
    shapes: np.ndarray
    gammaness: np.ndarray  # NaN where not judged, as are the features
    features: np.ndarray
    anomaly: np.ndarray  # NaN also without an autoencoder


class Pair(NamedTuple):
    data: np.ndarray
    simulated: np.ndarray
    weights: np.ndarray  # of the simulated events


@dataclass(frozen=True)
class Beside:
    optics: OpticsFit  # the data's, over those that the model learned
    shapes: Pair
    gammaness: Pair | None
    features: Pair | None
    auc_before: float  # on image parameters, against the source as it was
    auc_after: float  # on learned features, or for a forest on parameters, as trained


def set_beside(data: Described, reference: Reference) -> Beside | None:
    """None if too few bright showers are common to both."""
    labels = reference.energy_tev, reference.is_gamma
    try:
        optics, weights, is_usable = compare_optics(data.shapes, reference.shapes, *labels)
    except TooFewShowersError:
        return None
    # The same events and weights, although unadapted their intensities differ a little.
    raw = Pair(data.raw_shapes[is_usable, _SHAPE], reference.raw_shapes[:, _SHAPE], weights)
    shapes = Pair(data.shapes[is_usable, _SHAPE], reference.shapes[0][:, _SHAPE], weights)
    judged, weights = data[is_usable & np.isfinite(data.gammaness)], weights[reference.judged]
    weights = np.where(np.isfinite(reference.gammaness), weights, 0)
    gammaness = features = None
    if min(len(judged), int(np.count_nonzero(weights))) >= _MIN_JUDGED:
        gammaness = Pair(judged.gammaness, np.nan_to_num(reference.gammaness), weights)
        if reference.features.shape[1]:
            features = Pair(judged.features, reference.features, weights)
    return Beside(
        optics, shapes, gammaness, features, domain_auc(raw), domain_auc(features or shapes)
    )


def domain_auc(pair: Pair) -> float:
    """How well a classifier tells the two apart, on events that it was not fitted to."""
    has_weight = pair.weights > 0
    points = np.concatenate([pair.data, pair.simulated[has_weight]]).astype(float)
    is_data = np.arange(len(points)) < len(pair.data)
    weights = np.append(
        np.full(len(pair.data), 1 / len(pair.data)), pair.weights[has_weight] / pair.weights.sum()
    )
    points = ((points - points.mean(axis=0)) / (points.std(axis=0) + 1e-9)).clip(-5, 5)
    rng = np.random.default_rng(0)
    waves = points @ rng.normal(size=(points.shape[1], _WAVES)) / np.sqrt(points.shape[1])
    design = np.column_stack(
        [np.ones(len(points)), points, np.cos(waves + rng.uniform(0, 7, _WAVES))]
    )
    scores, is_first = np.zeros(len(points)), rng.random(len(points)) < 0.5
    for fitted in (is_first, ~is_first):
        weighted = design[fitted] * weights[fitted, None]
        ridge = 1e-3 * np.eye(design.shape[1])
        solved = np.linalg.solve(
            weighted.T @ design[fitted] + ridge, weighted.T @ (is_data[fitted] - 0.5)
        )
        scores[~fitted] = design[~fitted] @ solved
    order = np.argsort(scores)
    return float((weights * is_data)[order] @ (weights * ~is_data)[order].cumsum())


def gamma_like_share(gammaness: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.average(gammaness > FIXED_CUT, weights=weights))
