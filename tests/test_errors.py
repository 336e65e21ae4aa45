"""Error bars, calibrated gammaness, ensembles, more particles and the anomaly score."""

import json
from dataclasses import replace

import numpy as np
import torch
from ctapipe.io import TableLoader
from helpers import events_of, exported_results, flashes, rewrite, with_columns

import gammabridge
from gammabridge.analysis.merit import auc, outcomes
from gammabridge.core.tasks import COVERAGES, ERRORS
from gammabridge.io import layout
from gammabridge.io.dl2 import read_dl2
from gammabridge.nets.errors import calibration_terms
from gammabridge.reconstruction.model_file import read_model, write_model
from gammabridge.training.calibration import quantile_fit


def test_intervals_cover_and_rank_the_events(model, simulated):
    events = events_of(simulated("gamma-diffuse", 4000, seed=7, spectral_index=-1.7))
    found = gammabridge.load_model(model).predict(events)
    seen = outcomes(found, events.truth)
    misses = [np.abs(np.log(seen.energy_ratio))] * 2 + [seen.theta_deg] * 2
    covered = [(miss < getattr(found, n)).mean() for miss, n in zip(misses, ERRORS, strict=True)]
    np.testing.assert_allclose(covered, [0.68, 0.95, 0.68, 0.95], atol=0.045)
    is_best = found.direction_error_deg < np.quantile(found.direction_error_deg, 0.25)
    assert np.quantile(seen.theta_deg[is_best], 0.68) < 0.5 * np.quantile(seen.theta_deg, 0.68)


def test_calibration_covers_where_rare_bright_events_miss_by_more():
    draws = torch.Generator().manual_seed(0)

    def drawn(count):
        log_energy = torch.empty(count, 1).exponential_(1.1, generator=draws).clamp(max=3.5) - 1.5
        light = 2 * log_energy + 1 + torch.randn(count, 1, generator=draws)
        beyond = torch.randn(count, 4, generator=draws) + 0.3 * log_energy.relu() ** 2
        return log_energy[:, 0], calibration_terms(log_energy, light.expand(-1, 3)), beyond

    offsets = quantile_fit(*drawn(20_000)[1:], torch.ones(20_000))
    log_energy, terms, beyond = drawn(200_000)
    for decade in range(-2, 2):
        covered = (beyond < terms @ offsets)[log_energy.floor() == decade].float().mean(dim=0)
        np.testing.assert_allclose(covered, COVERAGES, atol=0.03)


def test_a_model_calibrated_by_energy_alone_opens(model, test_set, tmp_path):
    file, key = read_model(model), "weights.errors.offsets"
    events, found = events_of(test_set[0])[:50], []
    for offsets in (file.arrays[key][:5], file.arrays[key] * (np.arange(7) < 5)[:, None]):
        write_model(replace(file, path=tmp_path / "m", arrays=file.arrays | {key: offsets}))
        found.append(gammabridge.load_model(tmp_path / "m", "torch").predict(events).energy_error)
    np.testing.assert_allclose(*found, equal_nan=False)


def test_gammaness_is_a_probability_for_equal_numbers(model, simulated):
    files = (
        simulated("gamma-diffuse", 4000, seed=7, spectral_index=-1.7),
        simulated("proton", 4000, seed=7),
    )
    gammas, protons = (gammabridge.load_model(model).predict(events_of(f)).gammaness for f in files)
    edges, both = [0, 0.2, 0.4, 0.6, 0.8, 1], np.append(gammas, protons)
    counts = np.histogram(both, edges)[0]
    said = np.histogram(both, edges, weights=both)[0] / counts
    np.testing.assert_allclose(np.histogram(gammas, edges)[0] / counts, said, atol=0.08)


def test_errors_reach_dl2_of_both_families(model, data, test_set, tmp_path):
    for path in (data / "lstchain/mc_gammas.h5", test_set[0]):
        (dl2,) = gammabridge.predict(model, path, out=tmp_path)
        stored, found = (
            read_dl2(dl2).predictions,
            gammabridge.load_model(model).predict(events_of(path)),
        )
        for name in ERRORS:
            np.testing.assert_allclose(getattr(stored, name), getattr(found, name), rtol=1e-4)
    with TableLoader(dl2) as loader:
        table = loader.read_subarray_events()
    assert table["gammabridge_ang_distance_uncert"].unit == "deg"
    assert (table["gammabridge_energy_uncert"].quantity > 0).all()


def test_an_ensemble_tells_three_particles_apart_and_finds_flashes(
    simulated, small_source, copy_of, tmp_path
):
    # Only the sky tells these "helium nuclei" from the protons, which is enough to learn from.
    helium = gammabridge.simulate("proton", events=600, seed=8, nsb=4, out=tmp_path / "he.h5")
    rewrite(
        helium, layout.SHOWERS, with_columns(true_shower_primary_id=lambda r: r["obs_id"] * 0 + 402)
    )
    options = {"model": {"name": "autoencoder", "members": 2, "channels": 8, "features": 32}}
    path = gammabridge.train(
        source=[*small_source, helium], steps=700, batch_size=64, out=tmp_path / "m", **options
    )
    files = [simulated("proton", 4000, seed=7), simulated("proton", 1000, seed=4, nsb=3.0)]
    dark, bright = (read_dl2(f).predictions for f in gammabridge.predict(path, files, out=tmp_path))
    np.testing.assert_allclose(
        dark.gammaness + dark.proton_probability + dark.helium_probability, 1, 1e-5
    )
    assert auc(bright.helium_probability, np.sort(dark.helium_probability)) > 0.95

    (dl2,) = gammabridge.predict(path, copy_of("lstchain/real_run4192.h5"), out=tmp_path)
    real, limit = read_dl2(dl2), np.quantile(dark.anomaly, 0.99)
    assert real.predictions.anomaly[real.header.event_type == 0] > limit
    assert (real.predictions.anomaly[real.header.is_shower] < limit).all()
    events = events_of(files[0])[:50]
    flashed = replace(events, charge_pe=events.charge_pe + np.float32(30))
    assert (gammabridge.load_model(path).predict(flashed).anomaly > limit).all()
    graph, showers = gammabridge.export(path, out=tmp_path / "m.onnx"), events_of(helium)
    for peak_pe, radius_deg in ((10, 100), (100, 0.5), (30, 1.5)):
        flashed = flashes(showers, peak_pe, radius_deg, count=len(showers) // 5)
        scores = gammabridge.load_model(path).predict(flashed).anomaly
        assert (scores > limit).mean() > 0.9
    exported = exported_results(graph, flashed).anomaly
    assert np.isclose(exported, scores, rtol=1e-3).mean() > 0.95  # cells that tie may swap

    def colour(file):
        (run,) = json.loads(gammabridge.diagnose(path, file, out=tmp_path / file.stem).read_text())[
            "runs"
        ]
        return next(check["colour"] for check in run["checks"] if check["name"] == "anomalies")

    assert colour(small_source[1]) == "green"

    def every_fifth(rows):
        rows["image"][::5], rows["peak_time"][::5] = flashed.images()
        return rows

    rewrite(helium, layout.of_telescope(layout.IMAGES, 1), every_fifth)
    assert colour(helium) == "red"
