from dataclasses import replace

import numpy as np
import pytest
from ctapipe.image.extractor import extract_around_peak
from helpers import events_of

import gammabridge
from gammabridge.core.events import Pedestal
from gammabridge.image.added_noise import AddedNoise
from gammabridge.image.hillas import LENGTH, WIDTH, image_parameters
from gammabridge.image.noise import (
    event_noise,
    noise_beside_showers,
    noise_of_monitoring,
    noise_of_pedestals,
)
from gammabridge.instrument import lst
from gammabridge.instrument.pedestals import pedestal_of
from gammabridge.reconstruction.model_file import read_model
from gammabridge.simulation.config import Beam, Conditions
from gammabridge.simulation.readout import DARK_SKY_RATE_GHZ
from gammabridge.simulation.showers import Thrower
from gammabridge.workflows.matching import measure_noise


def pedestals(**conditions):
    thrower = Thrower(Beam(particle="proton"), Conditions(**conditions), 1)
    events = thrower.pedestals(np.random.default_rng(0), 100)
    events.event_id[:] = np.arange(len(events))
    return events


def extracted_by_ctapipe(nsb):
    """Night-sky waveforms, read as images are (around the peak) and as monitoring is (fixed)."""
    rng, steps, n_pixels = np.random.default_rng(1), 4, 20_000
    counts = rng.poisson(nsb * DARK_SKY_RATE_GHZ / steps, (n_pixels, 60 * steps))
    light = counts + 0.3 * np.sqrt(counts) * rng.standard_normal(counts.shape)
    pulses = lst.pulse_shape(np.arange(lst.SAMPLES) + 14 - np.arange(60 * steps)[:, None] / steps)
    waveforms = light @ pulses / lst.pulse_shape(np.arange(-4, 4)).sum()
    waveforms += 0.05 * rng.standard_normal(waveforms.shape) - waveforms.mean()
    image, _ = extract_around_peak(waveforms, waveforms.argmax(axis=1), 8, 4, 1.0)
    window, _ = extract_around_peak(waveforms, 18, 12, 6, 1.0)
    return image, window / 1.088  # lstchain scales its images up by the light that 8 samples miss


@pytest.mark.parametrize("nsb", [1, 3, 10])
def test_simulated_noise_has_the_bias_of_ctapipes_extractor(nsb):
    image, _ = extracted_by_ctapipe(nsb)
    noise = noise_of_pedestals(pedestals(nsb=nsb))
    assert noise.mean_pe == pytest.approx(image.mean(), rel=0.05)
    assert noise.std_pe == pytest.approx(image.std(), rel=0.05)


def test_dark_sky_has_the_noise_of_sim_telarray(data):
    theirs, ours = (
        noise_beside_showers(events_of(data / "lstchain/mc_gammas.h5")),
        noise_of_pedestals(pedestals()),
    )
    assert (ours.mean_pe, ours.std_pe) == pytest.approx((theirs.mean_pe, theirs.std_pe), rel=0.07)


@pytest.mark.parametrize("nsb", [3, 10, 30])
def test_monitoring_route_recovers_the_added_noise(nsb):
    def routes(level):
        image, window = extracted_by_ctapipe(level)
        return image.std(), noise_of_monitoring(Pedestal(np.zeros(1), np.full(1, window.std())))

    (dark_std, _), (true_std, found) = routes(1), routes(nsb)
    assert found.std_pe**2 - dark_std**2 == pytest.approx(true_std**2 - dark_std**2, rel=0.1)
    assert found.mean_pe == pytest.approx(extracted_by_ctapipe(nsb)[0].mean(), rel=0.1)


@pytest.mark.parametrize("rate", [0.4, 1.6, 6])
def test_pedestal_and_image_routes_recover_injected_noise(small_source, rate):
    for events, measure in (
        (pedestals(), noise_of_pedestals),
        (events_of(small_source[1]), noise_beside_showers),
    ):
        found = AddedNoise.matching(measure(events), measure(AddedNoise(rate).apply(events)))
        assert found.rate_pe == pytest.approx(rate, rel=0.1)
        assert found.bias_pe == pytest.approx(rate, rel=0.1)


def test_monitoring_gives_nearly_the_images_width_in_a_real_run(data):
    with gammabridge.open_dl1(data / "lstchain/real_run4192.h5") as dl1:
        images, monitoring = (measure_noise(dl1.streams[0], r) for r in ("images", "monitoring"))
    assert monitoring.std_pe == pytest.approx(images.std_pe, rel=0.15)


def test_matched_noise_gives_the_images_of_a_brighter_sky(simulated):
    beam = {"energy_min_tev": 0.2, "energy_max_tev": 0.21, "scatter_radius_m": 110}
    dark, moonlit = (events_of(simulated("gamma", 3000, nsb=nsb, **beam)) for nsb in (1, 5))
    noise = AddedNoise.matching(*(noise_beside_showers(e[:200]) for e in (dark, moonlit)))
    matched = noise.apply(dark)
    np.testing.assert_allclose(
        *(event_noise(e).mean(axis=0) for e in (matched, moonlit)), rtol=0.04
    )
    shapes = (image_parameters(e)[:, [LENGTH, WIDTH]] for e in (matched, moonlit))
    np.testing.assert_allclose(*(np.nanmedian(shape, axis=0) for shape in shapes), rtol=0.04)
    half = replace(noise, share=0.5).apply(dark)
    assert (half.charge_pe == dark.charge_pe).all(axis=1).mean() == pytest.approx(0.5, abs=0.04)


def test_plain_poisson_noise_keeps_its_mean_and_spares_dead_pixels():
    events = pedestals(dead_pixels=0.1)
    added = AddedNoise(0.4).apply(events).charge_pe - events.charge_pe
    alive = events.charge_pe != 0
    assert (added[alive].mean(), added[alive].var()) == pytest.approx((0.4, 0.4), rel=0.03)
    assert not added[~alive].any()
    np.testing.assert_array_equal(
        AddedNoise(0.4).apply(events[5:9]).charge_pe, (events.charge_pe + added)[5:9]
    )


@pytest.mark.parametrize("name", ["compact", "forest"])
def test_a_matched_model_is_trained_for_the_real_runs_noise(data, small_source, tmp_path, name):
    target = data / "lstchain/real_run4192.h5"
    options = {"model": name, "adapt": "none", "match_noise": "images", "epochs": 1}
    model = gammabridge.train(source=small_source, target=target, out=tmp_path / "m", **options)
    header = read_model(model).header
    assert header["training"]["added_noise"]["rate_pe"] == pytest.approx(1.6**2 - 1.1**2, rel=0.15)
    low, high = header["validity"]["noise_level_pe"]
    assert 2.2 < low < high < 2.8


@pytest.mark.parametrize("n_events", [1, 2, 5, 30])
def test_a_few_showers_are_taken_neither_for_stars_nor_for_dead_pixels(small_source, n_events):
    found = pedestal_of(events_of(small_source[0]).charge_pe[:n_events])
    assert np.median(found.std_pe) == pytest.approx(1.11, rel=0.12)
    assert found.std_pe.min() > 0 and (found.std_pe > 1.5).sum() < 10
