"""What simulations say of a fit's outputs: gammaness, honest errors, and what is left to mend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gammabridge.core.events import Rows
from gammabridge.datasets.split import held_out_showers, point_differently
from gammabridge.likelihood.objective import CORE, LOG_ENERGY, SHOWER_DEPTH, SOURCE
from gammabridge.reconstruction.fit_images import Fits, Images
from gammabridge.reconstruction.fit_sample import Labelled
from gammabridge.reconstruction.forest import N_FEATURES, POINTING
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.trees import Trees

COVERAGES = 0.68, 0.95

_N_INPUTS = N_FEATURES + 27
_JUDGES = ("gammaness", "energy_error", "direction_error")
_CORRECTIONS = ("energy", "along")
_FAR_MISS = 3.0  # in median misses: beyond this a fit has gone astray, and teaches nothing
_UNSEEN_SHARE = 0.15  # of the showers, which set the errors' scale


@dataclass(frozen=True)
class Results(Rows):
    log_energy: np.ndarray
    source_deg: np.ndarray
    gammaness: np.ndarray
    errors: np.ndarray  # (event, [ln E, direction in degrees], COVERAGES)
    goodness: np.ndarray  # (event, [shower, noise])


class Calibration(NamedTuple):
    trees: Mapping[str, Trees]  # without corrections, the fit's own values stand
    error_factors: np.ndarray  # (2, COVERAGES)
    usual_surprise: np.ndarray  # ([mean, width], power of log intensity, [shower, noise])

    def results(self, images: Images, fits: Fits) -> Results:
        table = _inputs(images, fits)
        logit, *log_errors = (self.trees[name].predict(table) for name in _JUDGES)
        errors = np.exp(np.column_stack(log_errors))[..., None] * self.error_factors
        gammaness = 0.5 + 0.5 * np.tanh(logit / 2)
        goodness = self.goodness(images, fits.surprise)
        return Results(*_corrected(self.trees, table, fits), gammaness, errors, goodness)

    def goodness(self, images: Images, surprise: np.ndarray) -> np.ndarray:
        """Scaled so that gammas of any intensity have a mean of zero and a width of one."""
        mean, width = (
            (_powers(images)[:, None, :, None] * self.usual_surprise).sum(2).swapaxes(0, 1)
        )
        return (surprise - mean) / width.clip(0.1)

    def arrays(self) -> dict[str, np.ndarray]:
        nodes = {f"{n}.{k}": a for n, trees in self.trees.items() for k, a in vars(trees).items()}
        return nodes | {"error_factors": self.error_factors, "usual_surprise": self.usual_surprise}

    @classmethod
    def read(cls, file: ModelFile, prefix: str, corrects: bool) -> Self:
        names = _JUDGES + _CORRECTIONS * corrects
        trees = {n: Trees.from_arrays(file.section(f"{prefix}{n}."), _N_INPUTS) for n in names}
        own = file.section(prefix)
        return cls(
            trees, own["error_factors"].reshape(2, 2), own["usual_surprise"].reshape(2, 3, 2)
        )

    @classmethod
    def learn(cls, sample: Labelled, fits: Fits, corrects: bool, seed: int) -> Self:
        """From converged fits of gammas and protons."""
        table, truth = _inputs(sample.images, fits), sample.events.labels()
        is_gamma, fair = truth.is_gamma, table.copy()
        if point_differently(table[:, POINTING], is_gamma):
            fair[:, POINTING] = 0
        trees = {"gammaness": boost(fair, is_gamma, seed)}
        sample, fits, table = sample[is_gamma], fits[is_gamma], table[is_gamma]
        is_unseen = held_out_showers(truth[is_gamma], _UNSEEN_SHARE)

        def grow(answers: np.ndarray) -> Trees:
            return boost(table[~is_unseen], answers[~is_unseen], seed)

        if corrects:
            found = fits.minima.parameters
            along = ((sample.source_deg - found[:, SOURCE]) * _axis(fits)).sum(axis=1)
            wanted = sample.log_energy - found[:, LOG_ENERGY], along
            for name, miss in zip(_CORRECTIONS, wanted, strict=True):
                limit = _FAR_MISS * np.median(np.abs(miss))
                trees[name] = grow(miss.clip(-limit, limit))
        log_energy, source = _corrected(trees, table, fits)
        misses = np.abs(log_energy - sample.log_energy), np.hypot(*(source - sample.source_deg).T)
        factors = []
        for name, miss in zip(_JUDGES[1:], misses, strict=True):
            trees[name] = grow(np.log(miss + 0.2 * np.median(miss)))
            scale = np.exp(trees[name].predict(table[is_unseen]))
            factors.append(np.quantile(miss[is_unseen] / scale, COVERAGES))

        powers = _powers(sample.images)
        mean = np.linalg.lstsq(powers, fits.surprise)[0]
        width = np.linalg.lstsq(powers, np.abs(fits.surprise - powers @ mean))[0]
        return cls(trees, np.array(factors), np.array([mean, np.sqrt(np.pi / 2) * width]))


def boost(table: np.ndarray, answers: np.ndarray, seed: int) -> Trees:
    """Yes-or-no answers give a logit for classes of equal size."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    rounds = int(np.clip(np.sqrt(len(table)) * (1 if answers.dtype == bool else 0.5), 10, 300))
    shared: dict[str, Any] = {"max_iter": rounds, "early_stopping": False, "random_state": seed}
    shared |= {"min_samples_leaf": 60, "max_features": 0.5, "l2_regularization": 1.0}
    shared["max_bins"] = int(np.clip(len(table) // 40, 16, 255))  # binning is most of a small job
    if answers.dtype == bool:
        model = HistGradientBoostingClassifier(class_weight="balanced", **shared)
    else:
        model = HistGradientBoostingRegressor(**shared)
    return Trees.from_boosted(model.fit(table, answers))


def fit_errors(covariance: np.ndarray) -> np.ndarray:
    """(fit, 2): the standard errors of ln E and of the direction, from the cost's curvature."""
    variance = np.diagonal(covariance, axis1=1, axis2=2).clip(1e-12)
    return np.sqrt(np.column_stack([variance[:, LOG_ENERGY], variance[:, SOURCE].sum(axis=1)]))


def _axis(fits: Fits) -> np.ndarray:
    core = fits.minima.parameters[:, CORE]
    return core / np.hypot(*core.T).clip(1e-3)[:, None]


def _corrected(
    trees: Mapping[str, Trees], table: np.ndarray, fits: Fits
) -> tuple[np.ndarray, np.ndarray]:
    log_energy, source = fits.minima.parameters[:, LOG_ENERGY], fits.minima.parameters[:, SOURCE]
    if "energy" not in trees:
        return log_energy, source
    energy, along = (trees[name].predict(table) for name in _CORRECTIONS)
    return log_energy + energy, source + along[:, None] * _axis(fits)


def _powers(images: Images) -> np.ndarray:
    return (images.log_intensity.clip(1.5, 4.5)[:, None].astype(float) - 3) ** np.arange(3)


def _inputs(images: Images, fits: Fits) -> np.ndarray:
    """The forest's features, and the fit's outputs. Signs are seen from the fitted source."""
    found, axis, cutouts = fits.minima.parameters, _axis(fits), images.cutouts
    side, across = (cutouts.axis * axis).sum(axis=1), axis[:, ::-1] * [-1, 1]
    covariance = fits.minima.covariance[:, SOURCE, SOURCE]
    disp, impact = (
        ((images.centroid_deg - found[:, SOURCE]) * axis).sum(1),
        np.hypot(*found[:, CORE].T),
    )
    columns = [
        found[:, LOG_ENERGY],
        found[:, LOG_ENERGY] - np.log(10) * images.log_intensity,
        impact,
        found[:, SHOWER_DEPTH],
        disp,
        disp / (images.features[:, 2] + 0.02),
        np.hypot(*found[:, SOURCE].T),
        (images.centroid_deg * axis).sum(axis=1),
        np.abs(side),
        axis[:, 0] * axis[:, 1],  # the geomagnetic field spreads showers in one direction
        axis[:, 0] ** 2,
        side * images.features[:, 4],
        *cutouts.timing_along(axis).T,
        cutouts.timing_error[:, 0],
        cutouts.time_scatter_ns,
        *fits.time_pull.T,
        fits.lead,
        *fits.surprise.T,
        *fit_errors(fits.minima.covariance).T,
        (across[:, :, None] * covariance * across[:, None]).sum(axis=(1, 2)),
        fits.lead / 10 ** (images.log_intensity / 2),
    ]
    return np.column_stack([images.features, *columns]).clip(-1e30, 1e30).astype(np.float32)
