"""The simulator and its forest, measured the way LST-1's published figures were."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import published
from sklearn.metrics import roc_auc_score

from gammabridge import load_model, open_dl1
from gammabridge.analysis import merit
from gammabridge.core.events import EventBatch, Predictions, Thrown
from gammabridge.datasets.split import held_out_showers
from gammabridge.image import hillas
from gammabridge.instrument import frames, lst
from gammabridge.reconstruction.forest_training import train_forest
from gammabridge.training.config import Recipe
from gammabridge.workflows.simulate import production_of, simulation_run

# The published simulations were tuned to the Crab field, which is about twice a dark sky.
CRAB_FIELD = {"zenith_deg": published.ZENITH_DEG, "nsb": 2.0}
# lstchain gives lengths in degrees of the nominal focal length.
LSTCHAIN_DEGREES = lst.EFFECTIVE_FOCAL_LENGTH_M / lst.NOMINAL_FOCAL_LENGTH_M
ENERGY_EDGES_TEV = 0.02 * 10 ** (np.arange(14) / 5)


@dataclass(frozen=True)
class Sample:
    events: EventBatch  # with parameters in place of images
    thrown: Thrown


def simulate(
    particle: str, events: float, cleaning: tuple[float, ...] = (), **options: Any
) -> Sample:
    run = simulation_run(production_of(particle, events=int(events), **options))
    parts = [
        replace(batch.without_images(), parameters=hillas.image_parameters(batch, *cleaning))
        for batch in run.batches()
    ]
    return Sample(EventBatch.concatenate(parts), run.thrown)


def forest_predictions(
    training: list[EventBatch], tests: list[EventBatch], folder: Path
) -> list[Predictions]:
    train_forest(Recipe(model="forest"), training, None, folder / "forest.safetensors", {})
    model = load_model(folder / "forest.safetensors")
    return [model.predict(events) for events in tests]


def against_published(scale: float, folder: Path) -> dict[str, Any]:
    hard = {"spectral_index": -1.7, "scatter_radius_m": 800, "min_intensity_pe": 50, **CRAB_FIELD}
    training = [
        simulate("gamma-diffuse", 150_000 * scale, seed=1, **hard).events,
        simulate("proton", 100_000 * scale, seed=1, min_intensity_pe=50, **CRAB_FIELD).events,
    ]
    gammas = simulate("gamma", 300_000 * scale, seed=2, scatter_radius_m=800, **CRAB_FIELD)
    protons = simulate(
        "proton", 200_000 * scale, seed=2, energy_min_tev=0.015, min_intensity_pe=50, **CRAB_FIELD
    )
    seen, background = forest_predictions(training, [gammas.events, protons.events], folder)
    signal, noise = _Selection(gammas.events, seen), _Selection(protons.events, background)
    aucs, energies = [], []
    edges = published.INTENSITY_EDGES_PE
    for low, high, cut in zip(edges, edges[1:], published.THETA_CUTS_DEG, strict=False):
        weights = [part.weights(low, high, cut) for part in (signal, noise)]
        labels = np.arange(len(seen) + len(background)) < len(seen)
        scores = np.nan_to_num(np.append(seen.gammaness, background.gammaness))
        aucs.append(roc_auc_score(labels, scores, sample_weight=np.concatenate(weights)))
        energies.append(published.quantiles(signal.energy, weights[0]))
    return {
        "auc": aucs,
        "energy_quantiles": energies,
        "gammas": signal.histogram_values(),
        "background": noise.histogram_values(),
        "response": _response(gammas, seen, signal.has_right_sign),
    }


class _Selection:
    """Events weighted to the Crab's or the cosmic rays' spectrum, with a cut on direction."""

    def __init__(self, events: EventBatch, predictions: Predictions) -> None:
        truth, pointing = events.labels(), (events.pointing_alt_rad, events.pointing_az_rad)
        self.is_gamma, self.energy = bool(truth.is_gamma[0]), truth.energy_tev
        self.parameters = hillas.image_parameters(events)
        self.reconstructed = frames.sky_to_field(predictions.alt_rad, predictions.az_rad, *pointing)
        self.source = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing)
        centroid = self.parameters[:, [hillas.X, hillas.Y]]
        self.has_right_sign = ((self.source - centroid) * (self.reconstructed - centroid)).sum(
            1
        ) > 0

    def weights(self, low_pe: float, high_pe: float, theta_deg: float) -> np.ndarray:
        intensity = self.parameters[:, hillas.INTENSITY]
        inside = (intensity >= low_pe) & (intensity < high_pe)
        if self.is_gamma:
            near = np.linalg.norm(self.reconstructed - self.source, axis=1) < theta_deg
            return inside * near * self.energy ** (2 - 2.47 - 0.24 * np.log10(self.energy))
        # The share of all wobble positions from which this proton lies within the cut.
        offset, wobble = np.linalg.norm(self.reconstructed, axis=1), published.WOBBLE_DEG
        cosine = (offset**2 + wobble**2 - theta_deg**2) / (2 * offset * wobble)
        return inside * np.nan_to_num(np.arccos(cosine.clip(-1, 1))) * self.energy ** (2 - 2.7)

    def histogram_values(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        weights = self.weights(800, 3200, published.HISTOGRAM_THETA_DEG)
        _, x, y, length, width, psi, skewness, _, gradient, _ = self.parameters[weights > 0].T
        source_x, source_y = (self.source if self.is_gamma else self.reconstructed)[weights > 0].T
        away = np.sign((x - source_x) * np.cos(psi) + (y - source_y) * np.sin(psi))
        values = (
            width * LSTCHAIN_DEGREES,
            length * LSTCHAIN_DEGREES,
            away * skewness,
            away * gradient,
        )
        return {
            name: (v, weights[weights > 0])
            for name, v in zip(published.HISTOGRAMS, values, strict=True)
        }


def _response(
    gammas: Sample, predictions: Predictions, has_right_sign: np.ndarray
) -> dict[str, np.ndarray]:
    """After the 50 p.e. cut, and for angles without wrong head-tail events, as published."""
    events = merit.outcomes(predictions, gammas.events.labels())
    triggered = merit.area_m2(events.true_energy, [gammas.thrown], ENERGY_EDGES_TEV)
    events, has_right_sign = events[predictions.is_valid], has_right_sign[predictions.is_valid]
    bins = np.digitize(events.true_energy, ENERGY_EDGES_TEV)
    kept = merit.most_gamma_like(events.gammaness, bins, merit.GAMMA_EFFICIENCY)

    def per_bin(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return np.array(
            [np.quantile(values[mask & (bins == b)], 0.68) for b in range(1, len(ENERGY_EDGES_TEV))]
        )

    return {
        "angular_resolution": per_bin(events.theta_deg, kept & has_right_sign),
        "energy_resolution": per_bin(np.abs(events.energy_ratio - 1), kept),
        "effective_area": merit.area_m2(
            events.true_energy[kept], [gammas.thrown], ENERGY_EDGES_TEV
        ),
        "trigger_area": triggered,
    }


def against_corsika_parameters(scale: float, folder: Path) -> dict[str, Any]:
    """Our forest on the CORSIKA rows, beside a forest cross-validated on them by shower."""
    parts = []
    for name in ("gammas", "protons"):
        with open_dl1(published.DATA / f"ctapipe/parameters_{name}.h5") as dl1:
            parts += [b for b in dl1.batches() if b.camera.name == "LSTCam"]
    corsika = _without_pointing(EventBatch.concatenate(parts))
    corsika = corsika[hillas.image_parameters(corsika)[:, hillas.INTENSITY] > 50]
    like = {"viewcone_deg": 10, "extractor": "unbiased", "scatter_radius_m": 1000, "seed": 3}
    ours = [
        _without_pointing(simulate(name, 100_000 * scale, (10, 5), **like).events)
        for name in ("gamma-diffuse", "proton")
    ]
    (transferred,) = forest_predictions(ours, [corsika], folder)
    crossed = Predictions.missing(len(corsika))
    for fold in _folds(corsika, 5):
        crossed[fold] = forest_predictions([corsika[~fold]], [corsika[fold]], folder)[0]
    is_gamma = corsika.labels().is_gamma
    scores = [np.nan_to_num(p.gammaness) for p in (transferred, crossed)]
    _, shower = np.unique(corsika.labels().energy_tev, return_inverse=True)
    draws = np.random.default_rng(0).poisson(1, (200, len(corsika)))[:, shower]
    resampled = [[roc_auc_score(is_gamma, s, sample_weight=w) for s in scores] for w in draws]
    return {
        "rows": (int(is_gamma.sum()), int((~is_gamma).sum())),
        "auc": [roc_auc_score(is_gamma, s) for s in scores],
        "auc_error": np.std(resampled, axis=0),
    }


def _without_pointing(events: EventBatch) -> EventBatch:
    """Turn the sky so that every event points north: the two files' azimuths give labels away."""
    truth = replace(events.labels(), az_rad=events.labels().az_rad - events.pointing_az_rad)
    return replace(events, pointing_az_rad=0 * events.pointing_az_rad, truth=truth)


def _folds(events: EventBatch, count: int) -> Iterator[np.ndarray]:
    left = np.arange(len(events))
    for remaining in range(count, 0, -1):
        chosen = held_out_showers(events[left].labels(), 1 / remaining)
        yield np.isin(np.arange(len(events)), left[chosen])
        left = left[~chosen]


def against_corsika_images(scale: float) -> list[list[float]]:
    """For each CORSIKA shower: its energy, its images, and their parameters over ours.

    Each image is set beside ours at the same energy, offset, impact distance and camera position.
    """
    with open_dl1(published.DATA / "lstchain/mc_gammas.h5") as dl1:
        corsika = EventBatch.concatenate(list(dl1.batches()))
    rows = []
    for energy in np.unique(corsika.labels().energy_tev).tolist():
        theirs = corsika[corsika.labels().energy_tev == energy]
        theirs = theirs[np.isfinite(hillas.image_parameters(theirs)[:, 0])]
        beam = {"energy_min_tev": energy, "energy_max_tev": 1.01 * energy, "viewcone_deg": 2.5}
        ours = simulate("gamma-diffuse", 30_000 * scale, scatter_radius_m=320, **beam).events
        apart = np.linalg.norm(_geometry(theirs)[:, None] - _geometry(ours), axis=-1)
        nearest = np.argsort(apart)[:, : len(ours) // 200]
        columns = [hillas.INTENSITY, hillas.WIDTH, hillas.LENGTH]
        typical = np.nanmedian(hillas.image_parameters(ours)[nearest][..., columns], axis=1)
        ratios = np.nanmedian(hillas.image_parameters(theirs)[:, columns] / typical, axis=0)
        gradients = (
            np.abs(hillas.image_parameters(e)[:, hillas.TIME_GRADIENT])
            for e in (theirs, ours[nearest.ravel()])
        )
        rows.append([energy, len(theirs), *ratios, *map(np.nanmedian, gradients)])
    return rows


def _geometry(events: EventBatch) -> np.ndarray:
    """The impact in units of 100 m, and the source's offset along and across the shower's image."""
    truth, pointing = events.labels(), (events.pointing_alt_rad, events.pointing_az_rad)
    source = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing) @ [1, 1j]
    core = frames.to_camera_axes(frames.core_m(truth), *pointing)[:, :2] @ [1, 1j]
    turned = source * np.abs(core) / core
    return np.column_stack([frames.impact_m(truth) / 100, turned.real, np.abs(turned.imag)])
