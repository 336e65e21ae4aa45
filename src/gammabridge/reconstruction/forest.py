"""LST-1's production analysis as a `Reconstructor`: Hillas parameters into four forests."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.image import hillas
from gammabridge.image.cleaning import BOUNDARY_PE, PICTURE_PE
from gammabridge.instrument import frames
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.reconstruction.trees import Trees

REGRESSIONS = ("energy", "disp", "sign")
N_FEATURES = 14
POINTING = slice(12, 14)


class Ellipses(NamedTuple):
    """Usable images. Each axis points towards the camera's centre, which fixes all signs."""

    rows: np.ndarray
    features: np.ndarray
    centroid_deg: np.ndarray
    axis: np.ndarray


def ellipses(events: EventBatch, parameters: np.ndarray, min_intensity_pe: float) -> Ellipses:
    is_usable = np.isfinite(parameters).all(axis=1)
    rows = np.flatnonzero(is_usable & (parameters[:, hillas.INTENSITY] > min_intensity_pe))
    intensity, x, y, length, width, psi, skewness, kurtosis, gradient, leakage = parameters[rows].T
    along = -x * np.cos(psi) - y * np.sin(psi)
    forward = np.copysign(1, along)
    features = [
        np.log10(intensity),
        width,
        length,
        width / np.maximum(length, 1e-6),
        forward * skewness,
        kurtosis,
        forward * gradient,
        leakage,
        x,
        y,
        np.hypot(x, y),
        np.abs(along),
        events.pointing_alt_rad[rows],
        np.sin(events.pointing_az_rad[rows]),
    ]
    axis = forward[:, None] * np.column_stack([np.cos(psi), np.sin(psi)])
    table = np.column_stack(features).clip(-1e30, 1e30).astype(np.float32)
    return Ellipses(rows, table, np.column_stack([x, y]), axis)


def with_regressions(forests: Mapping[str, Trees], features: np.ndarray) -> np.ndarray:
    """The classifier's input. Skewness and time gradient are signed from the source's side."""
    log_energy, disp, ahead = (forests[name].predict(features) for name in REGRESSIONS)
    side = np.where(ahead >= 0.5, 1, -1)
    outputs = [features[:, 4] * side, features[:, 6] * side, log_energy, disp, ahead]
    return np.column_stack([features, *outputs]).astype(np.float32)


def source_deg(
    centroid_deg: np.ndarray, axis: np.ndarray, disp: np.ndarray, ahead: np.ndarray
) -> np.ndarray:
    return centroid_deg + np.where(ahead >= 0.5, disp, -disp)[:, None] * axis


def forests_of(file: ModelFile, n_features: Mapping[str, int]) -> dict[str, Trees]:
    try:
        return {n: Trees.from_arrays(file.section(f"{n}."), size) for n, size in n_features.items()}
    except (ValueError, TypeError) as error:
        raise GammabridgeError(f"{file.path} is damaged: {error}. Train it again.") from error


class ForestReconstructor(Reconstructor):
    needs_images = False

    def __init__(self, file: ModelFile, backend: str) -> None:
        super().__init__(file, "numba")
        self._options = file.header["recipe"]["model"]
        sizes = dict.fromkeys(REGRESSIONS, N_FEATURES) | {"gammaness": N_FEATURES + 5}
        self._forests = forests_of(file, sizes)

    def _predict_showers(self, events: EventBatch) -> Predictions:
        cleaning = self._options["picture_pe"], self._options["boundary_pe"]
        parameters = hillas.image_parameters(events, *cleaning)
        is_standard = cleaning == (PICTURE_PE, BOUNDARY_PE)
        standard = parameters if is_standard else hillas.image_parameters(events)
        found = ellipses(events, parameters, self._options["min_intensity_pe"])
        table = with_regressions(self._forests, found.features)
        log_energy, disp, ahead = table[:, -3:].T
        pointing = events.pointing_alt_rad[found.rows], events.pointing_az_rad[found.rows]
        predictions = Predictions.missing(len(events))
        predictions[found.rows] = Predictions(
            10**log_energy,
            *frames.field_to_sky(
                source_deg(found.centroid_deg, found.axis, disp, ahead), *pointing
            ),
            self._forests["gammaness"].predict(table),
            np.zeros(len(table)),
        )
        predictions.intensity_pe[:] = standard[:, hillas.INTENSITY]
        return predictions
