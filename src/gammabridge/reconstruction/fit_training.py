"""From labelled events to the model file of a likelihood fit."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from gammabridge.core.config import within
from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import EventBatch
from gammabridge.core.parallel import ordered_map
from gammabridge.core.progress import progress_bar
from gammabridge.datasets.split import require_both_classes
from gammabridge.image.added_noise import AddedNoise
from gammabridge.instrument.lattice import lattice_of
from gammabridge.likelihood.pixel_model import PixelModel
from gammabridge.reconstruction.classical import Sampler
from gammabridge.reconstruction.fit import fit_arrays, response_of, weights_of
from gammabridge.reconstruction.fit_calibration import Calibration
from gammabridge.reconstruction.fit_images import Fits, Fitter
from gammabridge.reconstruction.fit_learning import seed_forests, trends_and_examples
from gammabridge.reconstruction.fit_sample import Labelled, collect, require_coverage
from gammabridge.reconstruction.forest_training import TailCuts, raised_above_noise
from gammabridge.reconstruction.model_file import new_model, write_model
from gammabridge.reconstruction.reference import GAMMAS, PROTONS, with_reference
from gammabridge.reconstruction.validity import AIRMASS_RATIOS, Validity
from gammabridge.training.config import Recipe

if TYPE_CHECKING:  # torch takes seconds to import, and reading a recipe imports this module
    from gammabridge.likelihood.learning import Examples

Steps = Annotated[int, within(1, 10**7)]

_NOISE_EVENTS, _BATCH_EVENTS = 200, 500


class Fit(TailCuts):
    """What the three methods share: all but the pixel model."""

    gammas: Annotated[int, within(100, 2_000_000)] = 120_000  # the most that are learned from
    # The most gammas that are fitted to grow the boosted trees, with half as many protons.
    calibration_events: Annotated[int, within(100, 1_000_000)] = 40_000
    min_gammas: Annotated[int, within(0, 100_000)] = 10  # in each range of energy and impact
    pixel_weight: Annotated[float, within(0.01, 1)] = 0.2
    prior_weight: Annotated[float, within(0.01, 10)] = 0.7
    timing_weight: Annotated[float, within(0, 1)] = 1.0
    correct: bool = True  # mend the fit's energy and direction with boosted trees

    def learn(
        self, examples: "Examples", gammas: EventBatch, rng: np.random.Generator
    ) -> PixelModel:
        raise NotImplementedError

    def train(
        self,
        recipe: Recipe,
        batches: Iterable[EventBatch],
        added_noise: AddedNoise | None,
        out: Path,
        provenance: dict[str, Any],
        sampler: Sampler | None = None,
    ) -> None:
        stream = iter(batches)
        if (first := next(stream, None)) is None:
            raise GammabridgeError("The files hold no shower events to train on. Give other files.")
        noisy = added_noise.apply(first[:_NOISE_EVENTS]) if added_noise else first[:_NOISE_EVENTS]
        config = raised_above_noise(self, noisy)
        options = {"name": recipe.model["name"], **config.model_dump()}
        most = config.calibration_events // 2, config.gammas
        sample, images, seen = collect(
            chain([first], stream), first.camera, options, added_noise, most, recipe.seed
        )
        require_both_classes(sample.events.labels())
        is_gamma = sample.events.labels().is_gamma
        fitter = config._fitter(sample[is_gamma], recipe.seed)
        tried = sample[~is_gamma | (is_gamma.cumsum() <= config.calibration_events)]
        fits = _fit_all(fitter, tried)
        converged = fits.minima.converged
        require_both_classes(tried.events.labels()[converged])
        calibration = Calibration.learn(
            tried[converged], fits[converged], config.correct, recipe.seed
        )
        header = {
            "kind": "fit",
            "recipe": recipe.model_dump(include={"match_noise", "poisson_pe", "seed"})
            | {"model": options},
            "validity": asdict(Validity.of_training(sample.events, [images])),
            "training": {
                "source_events": len(sample),
                "added_noise": added_noise and asdict(added_noise),
                "converged": float(converged.mean()),
            },
            "provenance": provenance,
        }
        model = new_model(out, header, first.camera, fit_arrays(fitter, calibration))
        if sampler is not None:
            share = min((np.array([PROTONS, GAMMAS]) / seen).max(), 1)
            model = with_reference(model, sampler(share), images.known_skies().in_use().known, None)
        write_model(model)

    def _fitter(self, gammas: Labelled, seed: int) -> Fitter:
        whole = gammas[gammas.examples.count > 0]
        require_coverage(whole, self.min_gammas)
        airmass = 1 / np.sin(whole.events.pointing_alt_rad)
        if airmass.max() / airmass.min() > AIRMASS_RATIOS[1] ** 2:
            warn(
                "The source spans many zenith angles, and a fit has one mean image for all. "
                "Train a model for each zenith angle."
            )
        trends, examples = trends_and_examples(whole)
        model = self.learn(examples, whole.events, np.random.default_rng(seed))
        # From the sample's far end, since calibration fits its start.
        forests = seed_forests(gammas[::-1], seed)
        return Fitter(model, trends, weights_of(self.model_dump()), forests)


class _MeanImages(Fit):
    single_pe_width: Annotated[float, within(0, 1)] = 0.35
    scatter: Annotated[float, within(0, 1)] = 0.35  # of a pixel's mean light, between showers
    outliers: Annotated[float, within(0, 0.5)] = 0.003


class Impact(_MeanImages):
    steps: Steps = 12_000

    def learn(
        self, examples: "Examples", gammas: EventBatch, rng: np.random.Generator
    ) -> PixelModel:
        from gammabridge.likelihood.learning import SmoothLight, learn_templates

        response = response_of(self.model_dump())
        return learn_templates(
            SmoothLight(5, 4, 48, rng), examples, response, self.steps, 6e-3, rng
        )


class ShowerModel(_MeanImages):
    steps: Steps = 2000

    def learn(
        self, examples: "Examples", gammas: EventBatch, rng: np.random.Generator
    ) -> PixelModel:
        from gammabridge.likelihood.learning import learn_templates
        from gammabridge.likelihood.shower import ShowerLight

        airmass = float(np.mean(1 / np.sin(gammas.pointing_alt_rad)))
        pixel_deg2 = 1 / abs(np.linalg.det(lattice_of(gammas.camera).to_cell[:, :2]))
        light = ShowerLight(airmass, float(gammas.camera.mirror_area_m2 * pixel_deg2))
        return learn_templates(
            light, examples, response_of(self.model_dump()), self.steps, 0.03, rng
        )


class FreePact(Fit):
    steps: Steps = 30_000
    layers: Annotated[int, within(2, 20)] = 4
    width: Annotated[int, within(4, 256)] = 48

    def learn(
        self, examples: "Examples", gammas: EventBatch, rng: np.random.Generator
    ) -> PixelModel:
        from gammabridge.likelihood.learning import learn_ratio

        return learn_ratio(examples, self.layers, self.width, self.steps, rng)


def _fit_all(fitter: Fitter, sample: Labelled) -> Fits:
    starts, parts = range(0, len(sample), _BATCH_EVENTS), []
    with progress_bar("Fitting the source", len(sample)) as advance:
        for fits in ordered_map(fitter.fit, (sample.images[i : i + _BATCH_EVENTS] for i in starts)):
            parts.append(fits)
            advance(len(fits))
    return Fits.concatenate(parts)
