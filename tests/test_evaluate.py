import shutil

import numpy as np
import pytest
from helpers import rows_of
from sklearn.metrics import roc_auc_score

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.analysis.gaps import gap_recovered
from gammabridge.analysis.merit import Outcomes, area_m2, auc, figures_of_merit, outcomes
from gammabridge.core.events import Predictions, Thrown, Truth


def one_bin(metric, events, thrown=()):
    (figure,) = (f for f in figures_of_merit(events, thrown) if f[:2] == (metric, "true_energy"))
    return figure.value


def test_figures_equal_their_definitions():
    rng, n = np.random.default_rng(0), 2000
    is_gamma = np.arange(n) < 1000
    ratio, theta, score = (
        rng.lognormal(0.1, 0.2, n),
        rng.rayleigh(0.2, n),
        rng.random(n) + 0.4 * is_gamma,
    )
    events = Outcomes(is_gamma, rng.uniform(0.21, 0.3, n), np.full(n, 300), ratio, theta, score)
    kept = np.argsort(-score[:1000])[:700]
    assert one_bin("energy_bias", events) == pytest.approx(np.median(ratio[kept] - 1))
    assert one_bin("energy_resolution", events) == pytest.approx(
        np.quantile(abs(ratio[kept] - 1), 0.6827), rel=1e-3
    )
    assert one_bin("angular_resolution", events) == pytest.approx(np.quantile(theta[kept], 0.68))
    assert one_bin("auc", events) == pytest.approx(roc_auc_score(is_gamma, score))
    in_bin = 1e5 * (1 / 0.2 - 1 / (0.2 * 10**0.2)) / (1 / 0.1 - 1 / 10)
    thrown = [Thrown(100_000, 0.1, 10, -2, 500, 0)]
    assert one_bin("effective_area", events, thrown) == pytest.approx(700 / in_bin * np.pi * 500**2)


def test_runs_with_different_radii_share_one_area():
    runs = [Thrown(1000, 1, 2, -2, 100, 0), Thrown(4000, 1, 2, -2, 200, 0)]
    assert area_m2(np.full(200, 1.5), runs, np.array([1.0, 2.0])) == pytest.approx(np.pi * 1000)


def test_auc_counts_ties_as_half():
    gammas, protons = np.random.default_rng(0).integers(4, size=(2, 50))
    assert auc(gammas, np.sort(protons)) == pytest.approx(
        roc_auc_score(np.arange(100) < 50, np.append(gammas, protons))
    )


def test_failed_events_count_against_a_method():
    truth = Truth(np.zeros(100), np.full(100, 0.25), *np.ones((5, 100)))
    predictions = Predictions(np.full(100, 0.25), *np.ones((4, 100)))
    assert one_bin("angular_resolution", outcomes(predictions, truth)) == 0
    predictions.energy_tev[:60] = np.nan
    assert one_bin("angular_resolution", outcomes(predictions, truth)) == pytest.approx(180)
    assert one_bin("energy_resolution", outcomes(predictions, truth)) > 10


def test_a_gap_is_given_only_where_it_exceeds_the_spread():
    unadapted, adapted = np.array([0.39, 0.41]), np.array([0.24, 0.26])
    assert gap_recovered(unadapted, adapted, np.array([0.2, 0.2])) == pytest.approx((0.75, 0.1))
    assert gap_recovered(unadapted, adapted, np.array([0.39, 0.39])) == (None, None)
    assert gap_recovered(unadapted[:1], adapted[:1], np.array([0.35]), error=0.02) == (None, None)
    assert gap_recovered(unadapted[:1], adapted[:1], np.array([0.2]), error=0.02)[0] > 0.7


def test_models_become_scenarios_and_their_names_stay_text(model, forest, test_set, tmp_path):
    odd = shutil.copyfile(forest, tmp_path / "=<b>$x_$.safetensors")
    files = [
        f
        for n, m in enumerate((model, odd))
        for f in gammabridge.predict(m, test_set, out=tmp_path / str(n))
    ]
    rows = rows_of(gammabridge.evaluate(files, out=tmp_path))
    assert list(rows[0]) == [
        "scenario",
        "seed",
        "metric",
        "axis",
        "bin_low",
        "bin_high",
        "value",
        "n_events",
    ]
    assert {row["scenario"] for row in rows} == {"compact", "'=<b>$x_$"}
    assert {row["axis"] for row in rows} == {"true_energy", "intensity"}
    areas = [
        float(row["value"])
        for row in rows
        if row["metric"] == "effective_area" and row["bin_low"] == "0.2"
    ]
    assert len(areas) == 2 and all(1e5 < area < 5e5 for area in areas)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;" in page and "<b>" not in page and "not LST-1" in page


def test_files_without_truth_or_results_are_refused(model, data, tmp_path):
    real = data / "lstchain/real_run4192.h5"
    with pytest.raises(GammabridgeError, match="no simulated truth"):
        gammabridge.evaluate(gammabridge.predict(model, real, out=tmp_path), out=tmp_path)
    with pytest.raises(GammabridgeError, match="predict"):
        gammabridge.evaluate(real, out=tmp_path)
