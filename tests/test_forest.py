import numpy as np
import pytest
from helpers import events_of
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.metrics import roc_auc_score

import gammabridge
from gammabridge.instrument.frames import separation_deg
from gammabridge.io.dl2 import read_dl2
from gammabridge.reconstruction.trees import Trees


@pytest.mark.parametrize("seed", range(3))
def test_stored_trees_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    features, unseen = rng.normal(size=(2, 400, 5)).astype(np.float32)
    answers = features[:, 0] * features[:, 1] + rng.normal(size=400)
    regressor = RandomForestRegressor(5, random_state=seed).fit(features, answers)
    classifier = RandomForestClassifier(5, random_state=seed).fit(features, answers > 0)
    np.testing.assert_allclose(
        Trees.from_sklearn(regressor).predict(unseen), regressor.predict(unseen), atol=1e-6
    )
    np.testing.assert_allclose(
        Trees.from_sklearn(classifier).predict(unseen),
        classifier.predict_proba(unseen)[:, 1],
        atol=1e-6,
    )
    regressor = HistGradientBoostingRegressor(max_iter=8).fit(features, answers)
    classifier = HistGradientBoostingClassifier(max_iter=8).fit(features, answers > 0.5)
    for boosted, theirs in (
        (regressor, regressor.predict),
        (classifier, classifier.decision_function),
    ):
        ours = Trees.from_boosted(boosted).predict(unseen)
        np.testing.assert_allclose(ours, theirs(unseen), atol=1e-6)


def test_the_forest_reconstructs_and_a_network_beats_it(forest, model, test_set):
    gammas, protons = map(events_of, test_set)
    figures = []
    for path in (forest, model):
        seen, background = map(gammabridge.load_model(path).predict, (gammas, protons))
        theta = separation_deg(seen.alt_rad, seen.az_rad, gammas.truth.alt_rad, gammas.truth.az_rad)
        scores = np.nan_to_num(np.append(seen.gammaness, background.gammaness))
        figures.append((np.nanmedian(theta), roc_auc_score(np.arange(5000) < 2500, scores)))
    (forest_theta, forest_auc), (network_theta, network_auc) = figures
    assert network_theta < forest_theta < 0.45
    assert network_auc > forest_auc > 0.72


@pytest.mark.filterwarnings("ignore::gammabridge.core.errors.GammabridgeWarning")
def test_it_trains_and_predicts_on_parameters_without_learning_the_pointing(data, tmp_path):
    files = sorted(data.glob("ctapipe/parameters_*.h5"))
    model = gammabridge.train(source=files, model="forest", out=tmp_path / "forest")
    gammas, protons = (
        read_dl2(path).predictions for path in gammabridge.predict(model, files, out=tmp_path)
    )
    scores = [p.gammaness[p.is_valid] for p in (gammas, protons)]
    auc = roc_auc_score(np.arange(sum(map(len, scores))) < len(scores[0]), np.concatenate(scores))
    assert 0.7 < auc < 0.99  # the two files' azimuths would give 1


def test_tail_cuts_rise_with_the_noise(forest, small_source, tmp_path):
    def cuts(path):
        options = gammabridge.inspect(path)["recipe"]["model"]
        return options["picture_pe"], options["boundary_pe"]

    noisy = gammabridge.train(source=small_source, model="forest", poisson_pe=4, out=tmp_path / "m")
    picture = 1.35 + 4 + 2.5 * np.sqrt(1.1**2 + 4)
    assert cuts(noisy) == pytest.approx((picture, picture / 2), rel=0.03)
    assert cuts(forest) == (8, 4)
