"""Fit images drawn from a model's own likelihood, and print the bias and width of the pulls.

python benchmarks/likelihood_pulls.py TRAINING_GAMMAS MODEL...
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from gammabridge import load_model, open_dl1
from gammabridge.instrument.lattice import lattice_of
from gammabridge.instrument.lst import lst_camera
from gammabridge.likelihood.cutouts import Cutouts, Pixels
from gammabridge.likelihood.minimise import minimise
from gammabridge.likelihood.objective import STEP_LIMITS, Geometry, Objective, Problems, Weights
from gammabridge.likelihood.ratio import readings
from gammabridge.likelihood.templates import Templates
from gammabridge.likelihood.trends import CENTRE, LOG_TIMING_SPREAD, TIMING, TIMING_FREEDOM
from gammabridge.reconstruction.fit_sample import Labelled

NAMES = "source x", "source y", "core x", "core y", "ln E", "depth"
PEDESTAL_PE, NOISE_PE = 1.35, 1.1
ENERGY_TEV = 0.2, 1.0


def drawn_from_templates(model, placed, rng):
    width, scatter, outliers = model.response
    light = np.exp(model.light(placed)[0])
    count = rng.poisson(light * (rng.gamma(scatter**-2, scatter**2, len(light)) if scatter else 1))
    charge = rng.normal(np.hypot(count, PEDESTAL_PE), np.sqrt(NOISE_PE**2 + count * width**2))
    stray = (2 / rng.random(len(light)) - 2).clip(max=10_000)
    return np.where(rng.random(len(light)) < outliers, stray, charge)


def drawn_from_ratio(pool_pe, model, placed, rng):
    """From the charges that the network learned from, weighted by its ratio."""
    shares, edges = np.histogram(np.arcsinh(pool_pe / 2), 100)
    levels = 2 * np.sinh((edges[1:] + edges[:-1]) / 2)
    chances = []
    for level, share in zip(levels, shares, strict=True):
        seen = readings(*np.full((len(placed.places), 3), [level, PEDESTAL_PE, NOISE_PE]).T)
        chances.append(share * np.exp(model.logits(placed, seen)[0]))
    below = np.cumsum(chances, axis=0)
    return levels[(below < rng.random(below.shape[1]) * below[-1]).sum(axis=0)]


def drawn_images(draw, model, trends, truth, telescopes_m, rng):
    """Each row of `truth`, seen from that row of `telescopes_m`."""
    geometry, lattice = Geometry.of(truth, telescopes_m, trends), lattice_of(lst_camera())
    trend = geometry.trends[:, 0]
    centre = (geometry.source_deg + trend[:, CENTRE, None] * geometry.axis) @ [1, 1j]
    offset = (lattice.x_deg + 1j * lattice.y_deg - centre[:, None]) / (geometry.axis @ [[1], [1j]])
    image, pixel = np.nonzero(np.hypot(offset.real / 0.9, offset.imag / 0.4) < 1)
    count, one = np.bincount(image, minlength=len(truth)), np.ones(len(pixel), np.float32)
    noise = PEDESTAL_PE * one, NOISE_PE * one
    pixels = Pixels(lattice.x_deg[pixel], lattice.y_deg[pixel], one, *noise, one.astype(np.uint8))
    spread = np.exp(trend[:, LOG_TIMING_SPREAD])
    timing = trend[:, TIMING] + spread * rng.standard_t(TIMING_FREEDOM, spread.shape)
    first = np.cumsum(count) - count
    cutouts = Cutouts(first, count, geometry.axis, timing, 0 * timing, np.zeros(len(truth)), pixels)
    charge = draw(model, geometry.place(cutouts), rng).astype(np.float32)
    return replace(cutouts, pixels=pixels._replace(charge_pe=charge))


def pulls(draw, model, trends, n_events, telescopes_m=((0.0, 0.0),)):
    """(converged fit, parameter): the miss over the fit's error. Fits start off the truth."""
    rng, n_images = np.random.default_rng(0), len(telescopes_m)
    core = np.sqrt(rng.uniform(80**2, 220**2, n_events)) * np.exp(2j * np.pi * rng.random(n_events))
    source, log_energy = (
        rng.normal(0, 0.2, (2, n_events)),
        rng.uniform(*np.log(ENERGY_TEV), n_events),
    )
    truth = np.column_stack([*source, core.real, core.imag, log_energy, rng.normal(size=n_events)])
    places = np.tile(telescopes_m, (n_events, 1)).astype(float)
    cutouts = drawn_images(draw, model, trends, truth.repeat(n_images, axis=0), places, rng)
    problems = Problems(n_images * np.arange(n_events), np.full(n_events, n_images), places)
    objective = partial(Objective(model, trends, Weights(), cutouts), problems)
    found = minimise(objective, truth + STEP_LIMITS * rng.normal(0, 0.2, truth.shape), STEP_LIMITS)
    errors = np.sqrt(np.diagonal(found.covariance, axis1=1, axis2=2))
    return ((found.parameters - truth) / errors)[found.converged]


def middle_and_width(values):
    low, middle, high = np.quantile(values, [0.1587, 0.5, 0.8413], axis=0)
    return middle, (high - low) / 2


if __name__ == "__main__":
    print("| Model | Converged |", " | ".join(NAMES), "|")
    for path in sys.argv[2:]:
        model, draw = load_model(path), drawn_from_templates
        fitter = model.fitter
        if not isinstance(fitter.model, Templates):
            with open_dl1(sys.argv[1]) as dl1:
                rng, batches = np.random.default_rng(0), islice(dl1.streams[0].batches(), 20)
                parts = [Labelled.of(b, model.options, rng).examples.pixels for b in batches]
            draw = partial(drawn_from_ratio, np.concatenate([part.charge_pe for part in parts]))
        found = pulls(draw, fitter.model, fitter.trends, 1000)
        cells = (f"{m:+.2f}, {w:.2f}" for m, w in zip(*middle_and_width(found), strict=True))
        print(f"| {path} | {len(found) / 10}% |", " | ".join(cells), "|")
