"""The fits beside a forest and a network, on the same events: the tables of docs/likelihood.md.

python benchmarks/likelihood.py GAMMAS PROTONS FIGURE FOREST NETWORK FIT...

Each fit also runs bare, without its correction. The first also runs from the network's seed.
"""

import sys
import time
from dataclasses import replace
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from gammabridge import load_model, open_dl1
from gammabridge.analysis.merit import GAMMA_EFFICIENCY, Outcomes, auc, most_gamma_like, outcomes
from gammabridge.core.events import Predictions, Truth
from gammabridge.instrument import frames
from gammabridge.reconstruction.fit_images import Images

BATCHES = 100, 16  # of gammas and of protons
EDGES_TEV = 0.1 * 10 ** (np.arange(-2, 11) / 5)
RANGES = {"40–100 GeV": slice(0, 2), "0.1–1 TeV": slice(2, 7), "1–10 TeV": slice(7, 12)}
DRAWS = 100


def from_parameters(full, events, rows, minima):
    """`full`, with the energy and direction of these fits."""
    found = Predictions.missing(len(full))
    rows, parameters = rows[minima.converged], minima.parameters[minima.converged]
    pointing = events.pointing_alt_rad[rows], events.pointing_az_rad[rows]
    found.alt_rad[rows], found.az_rad[rows] = frames.field_to_sky(parameters[:, :2], *pointing)
    found.energy_tev[rows] = np.exp(parameters[:, 4])
    return replace(found, gammaness=full.gammaness, intensity_pe=full.intensity_pe)


def hybrid(model, full, events, seen):
    """The network gives the direction, the energy and the end of the axis."""
    images = Images.of(events, model.options)
    seen, own = seen[images.rows], events[images.rows]
    source = frames.sky_to_field(
        seen.alt_rad, seen.az_rad, own.pointing_alt_rad, own.pointing_az_rad
    )
    away, seeds = images.centroid_deg - source, model.fitter.seeds(images)[:, :1]
    impact = np.hypot(*seeds[:, 0, 2:4].T) / np.hypot(*away.T)
    seeds[:, 0, :5] = np.column_stack([source, impact[:, None] * away, np.log(seen.energy_tev)])
    return from_parameters(full, events, images.rows, model.fitter.fit(images, seeds).minima)


def run(paths, models):
    parts, truths, seconds = {}, [], dict.fromkeys(models, 0.0)
    for path, count in zip(paths, BATCHES, strict=True):
        with open_dl1(path) as dl1:
            for events in islice(dl1.streams[0].batches(), count):
                found = {}
                for name, model in models.items():
                    start = time.process_time()
                    if hasattr(model, "fitter"):
                        found[name], images, _, minima = model.fit(events)
                        found[f"{name}, bare"] = from_parameters(
                            found[name], events, images.rows, minima
                        )
                    else:
                        found[name] = model.predict(events)
                    seconds[name] += time.process_time() - start
                _, network, first, *_ = models
                found[f"{first}, bare hybrid"] = hybrid(
                    models[first], found[first], events, found[network]
                )
                truths.append(events.truth)
                for name, predictions in found.items():
                    parts.setdefault(name, []).append(predictions)
    joined = {name: Predictions.concatenate(own) for name, own in parts.items()}
    return joined, Truth.concatenate(truths), seconds


def resolutions(gammas: Outcomes):
    """(bin, [angle, energy]), of each bin's most gamma-like events."""
    bins = np.digitize(gammas.true_energy, EDGES_TEV)
    is_kept = most_gamma_like(gammas.gammaness, bins, GAMMA_EFFICIENCY)
    misses = np.column_stack([gammas.theta_deg, np.abs(gammas.energy_ratio - 1)])
    kept = (misses[is_kept & (bins == index)] for index in range(1, len(EDGES_TEV)))
    return np.array([np.quantile(own, 0.68, axis=0) for own in kept])


def draw(curves, path):
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    labels = "Angular resolution (°)", "Energy resolution"
    for column, axes in enumerate(figure.subplots(1, 2)):
        for name, own in curves.items():
            middles, errors = (
                np.sqrt(EDGES_TEV[1:] * EDGES_TEV[:-1]),
                own[1:, :, column].std(axis=0),
            )
            axes.errorbar(middles, own[0, :, column], errors, marker="o", markersize=3, label=name)
        axes.set(xscale="log", xlabel="True energy (TeV)", ylabel=labels[column], ylim=(0, None))
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def main(gammas, protons, figure, *paths):
    models = {m.file.header["recipe"]["model"]["name"]: m for m in map(load_model, paths)}
    found, truth, seconds = run((gammas, protons), models)
    is_gamma, rng = truth.is_gamma, np.random.default_rng(0)
    print(f"{is_gamma.sum():,} gammas and {(~is_gamma).sum():,} protons. Gammas in each bin:")
    print(np.histogram(truth.energy_tev[is_gamma], EDGES_TEV)[0])
    # A shower gives several images, so the bootstrap draws showers.
    _, shower = np.unique(truth.energy_tev[is_gamma], return_inverse=True)
    counts = rng.poisson(size=(DRAWS, shower.max() + 1))
    samples = [slice(None), *(np.arange(len(shower)).repeat(count[shower]) for count in counts)]
    curves = {}
    for name, predictions in found.items():
        scored = outcomes(predictions, truth)
        own, rivals = scored[is_gamma], np.sort(scored.gammaness[~is_gamma])
        curves[name] = np.array([resolutions(own[rows]) for rows in samples])
        for label, bins in RANGES.items():
            mean, forest = (curves[n][:, bins].mean(axis=1) for n in (name, next(iter(models))))
            gain, edges = 100 * (1 - mean / forest), EDGES_TEV[[bins.start, bins.stop]]
            inside = np.digitize(own.true_energy, edges) == 1
            cells = [
                f"{mean[0, k]:.3f} | {gain[0, k]:+.1f} ± {gain[1:, k].std():.1f}%" for k in (0, 1)
            ]
            print(
                f"| {label} | {name}",
                *cells,
                f"{auc(own.gammaness[inside], rivals):.3f} |",
                sep=" | ",
            )
    is_usable = found[next(iter(models))].is_valid
    for name in models:
        predictions, own = found[name], outcomes(found[name], truth)
        valid = (predictions.is_valid[is_usable & rows].mean() for rows in (is_gamma, ~is_gamma))
        print(
            name, f"{len(truth) / seconds[name]:,.0f} events a CPU second. Valid gammas, protons:"
        )
        print(*(f"{share:.2%}" for share in valid))
        if predictions.goodness is not None:
            energy, angle = np.abs(np.log(own.energy_ratio)), own.theta_deg
            limits = predictions.energy_error, predictions.energy_error_95
            limits += predictions.direction_error_deg, predictions.direction_error_95_deg
            inside = np.array([energy, energy, angle, angle]) < limits
            print(
                "Inside the 68% and 95% errors of energy, direction:", inside[:, is_gamma].mean(1)
            )
            for rows in (is_gamma, ~is_gamma):
                both = predictions.goodness[rows], predictions.noise_goodness[rows]
                print(
                    "Goodness, noise goodness:",
                    *np.nanquantile(both, [0.16, 0.5, 0.84], 1).T.round(2),
                )
    draw({name: curves[name] for name in models}, figure)


if __name__ == "__main__":
    main(*sys.argv[1:])
