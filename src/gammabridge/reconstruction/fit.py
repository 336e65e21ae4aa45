"""ImPACT, the shower model and FreePACT as one `Reconstructor`. It never imports torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.instrument import frames
from gammabridge.likelihood.minimise import Minima
from gammabridge.likelihood.objective import Weights
from gammabridge.likelihood.pixel import Response
from gammabridge.likelihood.pixel_model import PixelModel
from gammabridge.likelihood.ratio import RatioNetwork
from gammabridge.likelihood.templates import Templates
from gammabridge.likelihood.trends import Trends
from gammabridge.reconstruction.array_mean import weighted_mean
from gammabridge.reconstruction.fit_array import Views, fit_jointly
from gammabridge.reconstruction.fit_calibration import Calibration, Results
from gammabridge.reconstruction.fit_images import SEEDS, Fitter, Images
from gammabridge.reconstruction.forest import N_FEATURES
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.reconstruction.trees import Trees

_PIXELS, _TRENDS, _SEEDS, _CALIBRATION = "pixels.", "trends.", "seeds.", "calibration."


def weights_of(options: Mapping[str, Any]) -> Weights:
    return Weights(*(float(options[f"{part}_weight"]) for part in ("pixel", "timing", "prior")))


def response_of(options: Mapping[str, Any]) -> Response:
    response = Response(*(float(options[name]) for name in Response._fields))
    if not all(0 <= value <= 1 for value in response):
        raise ValueError("the pixels' response is out of range")
    return response


def fit_arrays(fitter: Fitter, calibration: Calibration) -> dict[str, np.ndarray]:
    sections = {_PIXELS: fitter.model.arrays(), _TRENDS: vars(fitter.trends)}
    sections |= {f"{_SEEDS}{name}.": vars(trees) for name, trees in fitter.seed_forests.items()}
    sections[_CALIBRATION] = calibration.arrays()
    return {prefix + key: a for prefix, arrays in sections.items() for key, a in arrays.items()}


class FitReconstructor(Reconstructor):
    def __init__(self, file: ModelFile, backend: str) -> None:
        super().__init__(file, "numba")
        self.options = options = file.header["recipe"]["model"]
        try:
            pixels, trends = file.section(_PIXELS), file.section(_TRENDS)
            if not all(np.isfinite(a).all() for a in (pixels | trends).values()):
                raise ValueError("its tables hold NaN")
            model: PixelModel = (
                Templates(pixels["log_light"], response_of(options))
                if "log_light" in pixels
                else RatioNetwork(**pixels)
            )
            seeds = {n: Trees.from_arrays(file.section(f"{_SEEDS}{n}."), N_FEATURES) for n in SEEDS}
            self.fitter = Fitter(model, Trends(**trends), weights_of(options), seeds)
            self.calibration = Calibration.read(file, _CALIBRATION, bool(options["correct"]))
        except (ValueError, TypeError, KeyError) as error:
            raise GammabridgeError(f"{file.path} is damaged: {error}. Train it again.") from error

    def predict_array(self, array: ArrayBatch) -> Predictions:
        """One fit of all of an event's images. An event with one good image keeps its own fit."""
        views, alone = [], []
        for events, rows, position in zip(array.images, array.rows, array.positions_m, strict=True):
            self.require_usable(events)
            events, rows = events[events.is_shower], rows[events.is_shower]
            predictions, images, results, minima = self.fit(events)
            alone.append((rows, predictions))
            pointing = np.column_stack([events.pointing_alt_rad, events.pointing_az_rad])
            place = np.tile(position.astype(float), (len(images), 1))
            views.append(
                Views(rows[images.rows], pointing[images.rows], place, images, minima, results)
            )
        mean = weighted_mean(len(array), alone)
        predictions = Predictions.missing(len(array))
        if views:
            rows, pointing, results = fit_jointly(self.fitter, self.calibration, views)
            predictions[rows] = _predictions(results, *pointing.T)
        predictions.intensity_pe[:] = mean.intensity_pe
        return predictions

    def _predict_showers(self, events: EventBatch) -> Predictions:
        return self.fit(events)[0]

    def fit(self, events: EventBatch) -> tuple[Predictions, Images, Results, Minima]:
        """The predictions, and the rest for the images whose fit converged."""
        images = Images.of(events, self.options)
        fits = self.fitter.fit(images)
        images, fits = images[fits.minima.converged], fits[fits.minima.converged]
        results = self.calibration.results(images, fits)
        pointing = events.pointing_alt_rad[images.rows], events.pointing_az_rad[images.rows]
        predictions = Predictions.missing(len(events))
        predictions[images.rows] = _predictions(results, *pointing)
        predictions.intensity_pe[:] = cleaned_intensity_pe(events)
        return predictions, images, results, fits.minima


def _predictions(results: Results, alt_rad: np.ndarray, az_rad: np.ndarray) -> Predictions:
    return Predictions(
        np.exp(results.log_energy),
        *frames.field_to_sky(results.source_deg, alt_rad, az_rad),
        results.gammaness,
        np.zeros(len(results)),
        *results.errors.reshape(-1, 4).T,
        *results.goodness.T,
    )
