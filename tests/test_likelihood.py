"""The parts of a fit, against independent references."""

from dataclasses import replace

import numpy as np
import pytest
from ctapipe.image import dilate, tailcuts_clean
from ctapipe.image.pixel_likelihood import neg_log_likelihood_approx, neg_log_likelihood_numeric
from helpers import ctapipe_geometry, events_of
from scipy import optimize, stats

from gammabridge.core.events import Pedestal, Skies, Sky
from gammabridge.likelihood.arrival import arrival_shapes
from gammabridge.likelihood.cutouts import Pixels, cut_out
from gammabridge.likelihood.learning import Examples, learn_ratio
from gammabridge.likelihood.minimise import Local, minimise
from gammabridge.likelihood.pixel import PixelLikelihood, Response
from gammabridge.likelihood.pixel_model import Placed
from gammabridge.likelihood.ratio import readings
from gammabridge.likelihood.splines import look_up, through
from gammabridge.likelihood.trends import SHOWER_AXES


def likelihoods(charge, light, response, pedestal=0.0, noise=1.2):
    columns = np.array(np.broadcast_arrays(0, 0, charge, pedestal, noise, 0), float)
    return PixelLikelihood(Pixels(*columns), response)(np.arange(len(light)), np.log(light))


def test_the_pixel_likelihood_equals_ctapipes():
    rng = np.random.default_rng(0)
    faint, bright = rng.uniform(0.05, 8, 300), rng.uniform(500, 3000, 300)
    charge = rng.normal(count := rng.poisson(faint), np.sqrt(1.2**2 + 0.25 * count))
    theirs = neg_log_likelihood_numeric(charge, faint, 0.5, 1.2, confidence=1 - 1e-9)
    np.testing.assert_allclose(likelihoods(charge, faint, Response(0.5)).cost, theirs, atol=1e-4)
    charge = bright + np.sqrt(bright) * rng.uniform(-1, 1, 300)
    theirs = neg_log_likelihood_approx(charge, bright, 0.5, 1.2)
    np.testing.assert_allclose(likelihoods(charge, bright, Response(0.5)).cost, theirs, atol=0.03)


@pytest.mark.parametrize(("pedestal", "noise"), [(0, 0.5), (1.35, 1.1), (6, 5), (-1, 2)])
def test_the_pixel_likelihood_equals_direct_summation(pedestal, noise):
    rng, response = np.random.default_rng(1), Response(0.35, 0.3, 0.01)
    light, counts = np.exp(rng.uniform(-3, 7, 200)), np.arange(5000)[:, None]
    shape = response.scatter**-2

    def reading(count):
        mean = np.hypot(count, pedestal) if pedestal > 0 else count + pedestal
        return stats.norm(mean, np.sqrt(noise**2 + count * 0.35**2))

    charge = reading(rng.negative_binomial(shape, shape / (shape + light))).rvs(random_state=rng)
    chances = stats.nbinom.pmf(counts, shape, shape / (shape + light)) * reading(counts).pdf(charge)
    direct = -np.log(0.99 * chances.sum(axis=0) + 0.01 * 2 / (2 + np.abs(charge)) ** 2)
    found, brighter = (
        likelihoods(charge, light * factor, response, pedestal, noise) for factor in (1, 1 + 1e-6)
    )
    np.testing.assert_allclose(found.cost, direct, atol=1e-4)
    np.testing.assert_allclose(found.pull, (brighter.cost - found.cost) / 1e-6, atol=1e-3)


def test_absurd_readings_have_a_finite_cost():
    charge, light = (a.ravel() for a in np.meshgrid([-3e4, -9, 0.1, 3e4], [3e-4, 1, 6e4]))
    for response in (Response(0), Response(0.35, 0.35), Response(1, 1, 0.5)):
        for noise in (0.2, 100):
            assert np.isfinite(likelihoods(charge, light, response, 1, noise)).all()


def test_tables_reproduce_a_parabola_and_stay_inside_themselves():
    x, y, z = np.meshgrid(*(axis.nodes(margin=1) for axis in SHOWER_AXES), indexing="ij")
    table = through(x**2 + y * z)[..., None]
    points = np.random.default_rng(0).uniform([-5, 0, -4], [5, 2.5, 4], (50, 3))
    x, y, z = points.T
    found = look_up(table, SHOWER_AXES, points)[..., 0].T
    np.testing.assert_allclose(found, [x**2 + y * z, 2 * x, z, y], atol=1e-3)
    far, edge = look_up(table, SHOWER_AXES, np.array([[1e300, -np.inf, 9], [5.5, 0, 4]]))[:, 0]
    assert far == pytest.approx(edge)


def test_the_minimiser_agrees_with_scipy_and_admits_failure():
    rng, x = np.random.default_rng(0), np.linspace(0, 3, 30)
    data = 5 * np.exp(-x) + rng.normal(0, 0.1, (20, 30))
    data[0, 0] = np.nan

    def objective(rows, parameters):
        size, rate = parameters.T[:, :, None]
        slopes = np.stack([np.exp(-rate * x), -x * size * np.exp(-rate * x)], axis=1) / 0.1
        miss = size * slopes[:, 0] - data[rows] / 0.1
        return Local(0.5 * (miss**2).sum(1), (slopes * miss[:, None]).sum(2), slopes @ slopes.mT)

    seeds = np.tile([2.0, 2.5], (20, 1))
    seeds[1, 0] = 1e4  # further than the steps reach
    found = minimise(objective, seeds, np.ones(2))
    assert found.converged.tolist() == [False] * 2 + [True] * 18
    for row in range(2, 20):
        best, covariance = optimize.curve_fit(
            lambda x, a, b: a * np.exp(-b * x), x, data[row], sigma=0.1, absolute_sigma=True
        )
        assert (np.abs(found.parameters[row] - best) < 0.15 * np.sqrt(np.diag(covariance))).all()
        np.testing.assert_allclose(found.covariance[row], covariance, rtol=0.03)


def test_cutouts_are_ctapipes_dilation_without_dead_pixels(data):
    events = events_of(data / "lstchain/mc_gammas.h5")
    events = events[events.charge_pe.max(axis=1) < 250]  # brighter images lose their halo
    noise = np.linspace(1, 2, events.camera.n_pixels, dtype=np.float32)
    noise[::7] = 0
    skies = Skies.alike(Sky(Pedestal(noise / 2, noise)), len(events))
    x_deg = events.camera.pixel_x_m * events.camera.deg_per_m
    times = np.tile(3 * x_deg - 20, (len(events), 1)).astype(np.float32)
    axis = np.tile([1.0, 0], (len(events), 1))
    cutouts = cut_out(replace(events, skies=skies, peak_time_ns=times), axis, 8.0, 4.0)
    geometry = ctapipe_geometry(events.camera)
    assert (cutouts.count > 0).sum() >= 5
    np.testing.assert_allclose(cutouts.timing[cutouts.count > 0, 0], 3, atol=0.1)
    for row, charge in enumerate(events.charge_pe):
        mask = tailcuts_clean(geometry, charge, 8, 4, False, 2)
        mask = dilate(geometry, dilate(geometry, dilate(geometry, mask))) & (noise > 0)
        own = cutouts[row : row + 1].packed().pixels
        np.testing.assert_array_equal([own.charge_pe, own.noise_pe], [charge[mask], noise[mask]])


def test_arrival_times_give_their_surface_despite_stray_pixels():
    rng, axis = np.random.default_rng(0), np.array([[0.6, 0.8]])
    along, across = rng.normal(0, [[0.4], [0.1]], (2, 400))
    along, across = along - along[:200].mean(), across - across[:200].mean()
    time = 12 + 5 * along + 2 * along**2 + 20 * across**2 + rng.normal(0, 0.3, 400)
    time[::10] = rng.uniform(0, 40, 40)
    x, y = 0.6 * along - 0.8 * across + 1, 0.8 * along + 0.6 * across
    pixels = np.column_stack([x, y, np.full(400, 125), time, np.arange(400) < 200])
    terms, errors, _ = arrival_shapes(np.array([0, 400]), pixels, axis)
    assert (np.abs(terms - [5, 2, 20]) < 3 * errors).all()
    assert (errors < [0.1, 0.2, 3]).all()


def test_the_ratio_network_learns_a_known_ratio():
    rng, size = np.random.default_rng(0), 50_000
    coordinates = rng.normal([0, 1, -1, 0.9, 0], [1, 0.5, 0.5, 0.2, 0.5], (size, 5))
    charge, one = rng.normal(2 * coordinates[:, 0], 2), np.ones(size)
    examples = Examples(coordinates.astype(np.float32), Pixels(one, one, charge, 0 * one, one, one))
    network = learn_ratio(examples, 2, 16, 400, rng)
    rows = np.arange(500)
    placed = Placed(coordinates[rows, 2:], np.arange(501), rows, coordinates[rows, :2])
    logit, _ = network.logits(placed, readings(charge, 0 * one, one))
    known = stats.norm.logpdf(charge, 2 * coordinates[:, 0], 2) - stats.norm.logpdf(
        charge, 0, 8**0.5
    )
    assert np.median(np.abs(logit - known[rows])) < 0.1
