"""One shower fitted to the images of several telescopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gammabridge.core.events import Rows
from gammabridge.instrument import frames
from gammabridge.likelihood.cutouts import Cutouts
from gammabridge.likelihood.minimise import Minima, minimise
from gammabridge.likelihood.objective import (
    CORE,
    LOG_ENERGY,
    SOURCE,
    STEP_LIMITS,
    Geometry,
    Problems,
)
from gammabridge.reconstruction.fit_calibration import Calibration, Results, fit_errors
from gammabridge.reconstruction.fit_images import Fitter, Images, surprise_of

_SEED_FLOOR = (STEP_LIMITS / 10) ** 2  # of a variance, so that no one image dictates the seed


@dataclass(frozen=True)
class Views(Rows):
    """Images that have been fitted alone."""

    event: np.ndarray
    pointing_rad: np.ndarray  # (image, [altitude, azimuth])
    position_m: np.ndarray
    images: Images
    minima: Minima
    results: Results


def fit_jointly(
    fitter: Fitter, calibration: Calibration, parts: Sequence[Views]
) -> tuple[np.ndarray, np.ndarray, Results]:
    """The events that have a result, the pointing whose field it is in, and the results."""
    views = Views.concatenate(parts)
    views = views[np.lexsort((-views.images.log_intensity, views.event))]
    events, first, count = np.unique(views.event, return_index=True, return_counts=True)
    results, is_valid = views.results[first], np.ones(len(events), bool)
    if (is_stereo := count > 1).any():
        several = views[is_stereo.repeat(count)]
        joint, is_valid[is_stereo] = _fit(fitter, calibration, several, count[is_stereo])
        for name, column in results.columns().items():
            column[is_stereo] = getattr(joint, name)
    return events[is_valid], views.pointing_rad[first][is_valid], results[is_valid]


def _fit(
    fitter: Fitter, calibration: Calibration, views: Views, count: np.ndarray
) -> tuple[Results, np.ndarray]:
    """In the field of each event's brightest image, which comes first."""
    first, each = np.cumsum(count) - count, np.arange(len(count))
    owner = each.repeat(count)
    common = views.pointing_rad[first][owner]
    alone = views.minima.parameters.copy()
    alone[:, SOURCE] = _moved(alone[:, SOURCE], views.pointing_rad, common)
    objective = fitter.objective(_in_field(views.images.cutouts, views.pointing_rad, common))

    # Impacts are measured across the shower, whose direction the brightest image gives well enough.
    towards = frames.direction(*frames.field_to_sky(alone[first, SOURCE][owner], *common.T))
    across = views.position_m - towards * (views.position_m * towards).sum(axis=1, keepdims=True)
    telescopes = frames.to_camera_axes(across, *common.T)[:, :2]
    alone[:, CORE] += telescopes

    seeds = np.stack([_combined(alone, views.minima.covariance, first), alone[first]], axis=1)
    centroids = _moved(views.images.centroid_deg, views.pointing_rad, common)
    for part, points in ((SOURCE, centroids), (CORE, telescopes)):
        seeds[:, 1, part] = _crossing(views, points, alone[first, part], first)
    problems = Problems(first.repeat(2), count.repeat(2), telescopes)
    minima = minimise(partial(objective, problems), seeds.reshape(-1, 6), STEP_LIMITS)
    best = minima[2 * each + minima.cost.reshape(-1, 2).argmin(axis=1)]

    def mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        weight = weight.reshape(-1, *[1] * (values.ndim - 1))
        return np.add.reduceat(weight * values, first) / np.add.reduceat(weight, first)

    light, alike = 10.0 ** views.images.log_intensity.astype(float), np.ones(len(views))
    geometry = Geometry.of(best.parameters[owner], telescopes, fitter.trends)
    goodness = calibration.goodness(views.images, surprise_of(objective, geometry))
    # The curvature's errors are widened as much as those of the single images had to be.
    widening = np.log(views.results.errors / fit_errors(views.minima.covariance)[..., None])
    joint = Results(
        best.parameters[:, LOG_ENERGY],
        best.parameters[:, SOURCE],
        mean(views.results.gammaness, light),
        fit_errors(best.covariance)[..., None] * np.exp(mean(widening, light)),
        mean(goodness, alike) * np.sqrt(count)[:, None],
    )
    return joint, best.converged


def _combined(parameters: np.ndarray, covariance: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The mean of the single fits, each weighted by what it knows."""
    weight = np.linalg.inv(covariance + np.diag(_SEED_FLOOR))
    total = np.add.reduceat(weight @ parameters[..., None], first)
    return np.linalg.solve(np.add.reduceat(weight, first), total)[..., 0]


def _crossing(views: Views, points: np.ndarray, guess: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Where the axes through `points` meet, whichever end each fit chose. Else `guess` holds."""
    normal = views.images.cutouts.axis[:, ::-1] * [-1, 1]
    weight, pull = normal[:, :, None] * normal[:, None], 0.01
    total = np.add.reduceat(weight @ points[..., None], first) + pull * guess[..., None]
    return np.linalg.solve(np.add.reduceat(weight, first) + pull * np.eye(2), total)[..., 0]


def _moved(field_deg: np.ndarray, own_rad: np.ndarray, common_rad: np.ndarray) -> np.ndarray:
    """From each telescope's own field to the common one."""
    moved, rows = field_deg.copy(), (own_rad != common_rad).any(axis=1)
    sky = frames.field_to_sky(field_deg[rows], *own_rad[rows].T)
    moved[rows] = frames.sky_to_field(*sky, *common_rad[rows].T)
    return moved


def _in_field(cutouts: Cutouts, own_rad: np.ndarray, common_rad: np.ndarray) -> Cutouts:
    cutouts = cutouts.packed()
    if (own_rad == common_rad).all():
        return cutouts
    pixels, owners = cutouts.pixels, cutouts.owners()
    field = np.column_stack([pixels.x_deg, pixels.y_deg])
    x, y = np.ascontiguousarray(_moved(field, own_rad[owners], common_rad[owners]).T)
    return replace(cutouts, pixels=pixels._replace(x_deg=x, y_deg=y))
