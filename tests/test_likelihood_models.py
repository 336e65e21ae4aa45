"""The three fits, trained small, from the outside."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import events_of
from sklearn.metrics import roc_auc_score

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.core.events import Pedestal, Skies, Sky
from gammabridge.instrument import frames
from gammabridge.instrument.lattice import lattice_of
from gammabridge.io.array_stream import ArrayStream
from gammabridge.likelihood import minimise
from gammabridge.likelihood.objective import STEP_LIMITS, Objective, Problems, Weights
from gammabridge.reconstruction.array_mean import weighted_mean
from gammabridge.reconstruction.fit_images import Images
from gammabridge.reconstruction.fit_sample import collect
from gammabridge.reconstruction.model_file import read_model, write_model
from gammabridge.reconstruction.reconstructor import reconstructor_of
from gammabridge.training.config import Recipe
from gammabridge.workflows.sources import FileSet

PULLS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "likelihood_pulls.py"))
BEAM = {
    "energy_min_tev": 0.1,
    "energy_max_tev": 1.0,
    "scatter_radius_m": 250,
    "min_intensity_pe": 50,
}
STEPS = {"impact": 400, "shower-model": 100, "freepact": 800}


@pytest.fixture(scope="module")
def files(simulated):
    gammas = simulated("gamma-diffuse", 2500, seed=11, viewcone_deg=1.0, **BEAM)
    return [gammas, simulated("proton", 400, seed=12, min_intensity_pe=50)]


@pytest.fixture(scope="module")
def models(files, tmp_path_factory):
    folder, trained = tmp_path_factory.mktemp("fits"), {}
    for name, steps in STEPS.items():
        model = {"name": name, "steps": steps, "calibration_events": 1000}
        if name == "impact":
            gammabridge.train(source=files, model=model, out=folder / name)
        else:  # without the sample for `diagnose`, which takes as long again
            recipe, source = Recipe(model=model), FileSet(files, role="source", needs_images=True)
            recipe.model_options.train(recipe, source.batches(), None, folder / name, {})
        trained[name] = gammabridge.load_model(folder / name)
    return trained


@pytest.fixture(scope="module")
def gammas(simulated):
    return events_of(simulated("gamma", 400, seed=13, **BEAM))


def misses(found, truth):
    angle = frames.separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad)
    return np.nan_to_num([np.abs(np.log(found.energy_tev / truth.energy_tev)), angle], nan=9)


@pytest.mark.parametrize("name", STEPS)
def test_a_fit_reconstructs_and_knows_its_errors(models, gammas, simulated, name):
    found = models[name].predict(gammas)
    protons = models[name].predict(
        events_of(simulated("proton", 150, seed=14, min_intensity_pe=50))
    )
    energy, angle = misses(found, gammas.truth)
    assert found.is_valid.mean() > 0.98
    assert np.median(energy) < 0.22
    assert np.median(angle) < 0.16
    for miss, error in ((energy, found.energy_error), (angle, found.direction_error_deg)):
        assert (miss < error).mean() == pytest.approx(0.68, abs=0.13)
    assert (angle < found.direction_error_95_deg).mean() > 0.88
    scores = np.nan_to_num(np.append(found.gammaness, protons.gammaness))
    assert roc_auc_score(np.arange(len(scores)) < len(found), scores) > 0.85
    assert abs(np.nanmedian(found.goodness)) < 0.4 < np.nanmedian(protons.goodness)


@pytest.mark.parametrize("name", STEPS)
def test_gradients_equal_finite_differences(models, gammas, name):
    fitter, images = models[name].fitter, Images.of(gammas[:12], models[name].options)[:10]
    objective = Objective(fitter.model, fitter.trends, Weights(0.5, 0.7, 0.9), images.cutouts)
    telescopes = np.tile([[0.0, 0], [30, -20]], (5, 1))
    pairs, rows = Problems(np.arange(0, 10, 2), np.full(5, 2), telescopes), np.arange(5)
    point = fitter.seeds(images)[::2, 0] + [0, 0, 0, 0, 0, 0.4]
    gradient = objective(pairs, rows, point).gradient * STEP_LIMITS
    for column, step in enumerate(np.diag(0.002 * STEP_LIMITS)):
        above, below = (objective(pairs, rows, point + sign * step).cost for sign in (1, -1))
        np.testing.assert_allclose((above - below) / 0.004, gradient[:, column], 0.02, 0.2)


@pytest.mark.parametrize("telescopes_m", [[(0, 0)], [(-40, 0), (40, 0)]])
@pytest.mark.parametrize("name", ["impact", "shower-model"])
def test_a_models_own_images_give_unit_pulls(models, name, telescopes_m):
    fitter, draw = models[name].fitter, PULLS["drawn_from_templates"]
    pulls = PULLS["pulls"](draw, fitter.model, fitter.trends, 400, telescopes_m)
    middle, width = PULLS["middle_and_width"](pulls)
    assert len(pulls) >= 392
    np.testing.assert_allclose(middle, 0, atol=0.25)
    np.testing.assert_allclose(width, 1, atol=0.2)


@pytest.mark.parametrize("name", ["impact", "freepact"])
def test_a_result_does_not_depend_on_its_batch_mates(models, gammas, name):
    together = models[name].predict(gammas[:40])
    for rows in (slice(7, 8), slice(30, 3, -2)):
        for key, column in models[name].predict(gammas[rows]).columns().items():
            np.testing.assert_allclose(column, getattr(together, key)[rows], rtol=1e-6)


@pytest.mark.parametrize("name", ["impact", "freepact"])
def test_dead_and_noisy_pixels_cost_little(models, gammas, name):
    rng, gammas = np.random.default_rng(0), gammas[:200]
    usual = gammas.skies.known[0].in_images
    is_dead = rng.random(len(usual.std_pe)) < 0.15
    noise = (rng.normal(0, 3, gammas.charge_pe.shape) * np.roll(is_dead, 1)).astype(np.float32)
    width = np.hypot(usual.std_pe, 3 * np.roll(is_dead, 1)).astype(np.float32)
    model = models[name]

    def fit(charge, noise_pe):
        skies = Skies.alike(Sky(Pedestal(usual.mean_pe, noise_pe)), len(gammas))
        images = Images.of(replace(gammas, charge_pe=charge, skies=skies), model.options)
        fits = model.fitter.fit(images)
        ratio = fits.minima.parameters[:, 4] - np.log(gammas.truth.energy_tev[images.rows])
        return np.median(ratio), np.median(fits.surprise[:, 1])

    energy, _ = fit(gammas.charge_pe, usual.std_pe)
    skipped, _ = fit(gammas.charge_pe * ~is_dead, usual.std_pe * ~is_dead)
    assert skipped == pytest.approx(energy, abs=0.07)
    told, untold = (fit(gammas.charge_pe + noise, w)[1] for w in (width, usual.std_pe))
    assert told < untold - 0.1


def test_unconverged_and_empty_events_are_invalid(models, gammas, monkeypatch):
    dark = replace(gammas[:3], charge_pe=np.ones_like(gammas.charge_pe[:3]))
    assert not models["impact"].predict(dark).is_valid.any()
    monkeypatch.setattr(minimise, "MAX_STEPS", 0)
    found = models["impact"].predict(gammas[:50])
    assert not found.is_valid.any()
    assert np.isfinite(found.intensity_pe).all()


def test_the_joint_fit_beats_the_mean_of_the_telescopes(models, simulated):
    model = models["impact"]
    with gammabridge.open_dl1(simulated("gamma", 150, seed=15, telescopes=4, **BEAM)) as dl1:
        array = ArrayStream(dl1).read(0)
    joint = model.predict_array(array)
    mean = weighted_mean(len(array), zip(array.rows, map(model.predict, array.images), strict=True))
    ours, theirs = (np.median(misses(p, array.header.truth), axis=1) for p in (joint, mean))
    assert joint.is_valid.mean() > 0.97
    assert (ours < [1, 0.7] * theirs).all()
    np.testing.assert_allclose(model.predict_array(array[5:9]).alt_rad, joint.alt_rad[5:9], 1e-6)

    # A telescope that pointed one pixel aside would have seen its image shifted by one.
    first = array.images[0]
    lattice = lattice_of(first.camera)
    centre = np.hypot(lattice.x_deg, lattice.y_deg).argmin()
    source = np.minimum(lattice.neighbours[:, 0], first.camera.n_pixels - 1)
    step = np.array([c[source[centre]] - c[centre] for c in (lattice.x_deg, lattice.y_deg)])
    alt, az = frames.field_to_sky(step, first.pointing_alt_rad, first.pointing_az_rad)
    charge, time = (image.take(source, axis=1) for image in first.images())
    moved = replace(first, charge_pe=charge, peak_time_ns=time)
    moved = replace(moved, pointing_alt_rad=alt.astype("f4"), pointing_az_rad=az.astype("f4"))
    again = model.predict_array(replace(array, images=(moved, *array.images[1:])))
    assert np.median(misses(again, joint)[1]) < 0.005


@pytest.mark.filterwarnings("ignore::gammabridge.core.errors.GammabridgeWarning")
def test_corsika_showers_are_found_without_torch(models, data, tmp_path):
    events = events_of(data / "lstchain/mc_gammas.h5")
    found = models["impact"].predict(events)
    is_bright = found.intensity_pe > 200
    assert np.median(misses(found, events.truth)[1][is_bright]) < 0.4
    script = (
        "import sys, gammabridge; gammabridge.predict(sys.argv[1], sys.argv[2], out=sys.argv[3]);"
        "sys.exit('torch' in sys.modules)"
    )
    paths = models["freepact"].file.path, data / "lstchain/mc_gammas.h5", tmp_path
    subprocess.run([sys.executable, "-c", script, *map(str, paths)], check=True)


def test_a_capped_sample_spreads_over_the_whole_source(models, files):
    source = FileSet(files, role="source", needs_images=True)
    sample, _, seen = collect(
        source.batches(), source.camera, models["impact"].options, None, (100, 300), 0
    )
    is_gamma, ids = sample.events.truth.is_gamma, events_of(files[0]).event_id
    assert np.bincount(is_gamma).tolist() == [100, 300]
    assert seen == pytest.approx([400, 2500], rel=0.05)
    assert (sample.events.event_id[is_gamma] < np.median(ids)).mean() == pytest.approx(0.5, abs=0.1)


def test_without_the_correction_the_fits_own_values_stand(models, gammas):
    file = read_model(models["impact"].file.path)
    file.header["recipe"]["model"]["correct"] = False
    found, images, _, minima = reconstructor_of(file).fit(gammas[:20])
    energy = found.energy_tev[images.rows]
    np.testing.assert_allclose(energy, np.exp(minima.parameters[:, 4]), rtol=1e-6)
    assert (energy != models["impact"].predict(gammas[:20]).energy_tev[images.rows]).all()


def test_a_thin_source_is_refused_with_its_empty_ranges(simulated, files, tmp_path):
    near = simulated("gamma", 200, seed=16, **BEAM | {"scatter_radius_m": 150})
    with pytest.raises(GammabridgeError, match=r"too thin.*0\.1\d* to 0\.\d+ TeV at over 160 m"):
        gammabridge.train(source=[near, files[1]], model="impact", out=tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("impact", "pixels.log_light"),
        ("impact", "trends.table"),
        ("impact", "calibration.along.value"),
        ("freepact", "pixels.biases"),
        ("freepact", "pixels.first"),
    ],
)
def test_damaged_arrays_are_refused(models, tmp_path, name, key):
    file = read_model(models[name].file.path)
    write_model(
        replace(file, path=tmp_path / "m", arrays=file.arrays | {key: file.arrays[key][1:]})
    )
    with pytest.raises(GammabridgeError, match="is damaged"):
        gammabridge.load_model(tmp_path / "m")
