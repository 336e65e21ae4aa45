"""Stereo models from training to a night's result."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ctapipe.core import run_tool
from ctapipe.io import TableLoader
from ctapipe.tools.process import ProcessorTool
from helpers import rewrite, rows_of, with_columns

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.core.errors import GammabridgeWarning
from gammabridge.datasets import array_tuning
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.frames import separation_deg
from gammabridge.io import layout
from gammabridge.io.array_stream import ArrayStream
from gammabridge.io.dl2 import read_dl2
from gammabridge.io.responses import read_responses
from gammabridge.reconstruction.model_file import read_model
from gammabridge.reconstruction.stereo_training import first_weights
from gammabridge.training.config import Recipe

ARRAY = {"telescopes": 4, "energy_max_tev": 3, "azimuth_deg": 105}
SMALL = {"name": "stereo", "channels": 8, "features": 32, "width": 32}
pytestmark = pytest.mark.filterwarnings("ignore:A response from", "ignore:.*does not fit")


@pytest.fixture(scope="module")
def arrays(simulated):
    return [
        simulated("gamma-diffuse", 2500, seed=22, energy_min_tev=0.04, **ARRAY),
        simulated("proton", 500, seed=22, **ARRAY),
    ]


@pytest.fixture(scope="module")
def gammas(simulated):
    return simulated("gamma", 1500, seed=23, energy_min_tev=0.04, **ARRAY)


@pytest.fixture(scope="module")
def models(arrays, once):
    recipes = {
        "stereo": {"model": SMALL, "steps": 120, "batch_size": 48, "learning_rate": 0.01},
        "stereo-forest": {"model": {"name": "stereo-forest", "trees": 5}},
        "forest": {"model": {"name": "forest", "trees": 5}},
    }

    def train(folder):
        for name, recipe in recipes.items():
            gammabridge.train(source=arrays, out=folder / f"{name}.safetensors", **recipe)

    return {name: once("stereo-models", train) / f"{name}.safetensors" for name in recipes}


def misses_deg(found, truth):
    return separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad)


@pytest.mark.parametrize("name", ["stereo", "stereo-forest"])
def test_stereo_beats_the_mean_of_single_images_and_degrades_with_fewer(
    models, gammas, name, tmp_path
):
    joint, mean = (
        read_dl2(*gammabridge.predict(models[model], gammas, out=tmp_path / model))
        for model in (name, "forest")
    )
    assert len(joint.predictions) == 1500 and joint.predictions.is_valid.mean() > 0.9
    miss_deg = [np.nanmedian(misses_deg(dl2.predictions, dl2.truth)) for dl2 in (joint, mean)]
    assert miss_deg[0] < {"stereo": 0.8, "stereo-forest": 0.95}[name] * miss_deg[1]
    assert np.nanmedian(np.abs(joint.predictions.energy_tev / joint.truth.energy_tev - 1)) < 0.25
    np.testing.assert_allclose(joint.predictions.intensity_pe, mean.predictions.intensity_pe, 1e-6)

    with gammabridge.open_dl1(gammas) as dl1:
        array = ArrayStream(dl1).read(0, 1500)
    array, model = array[array.multiplicity == 4], gammabridge.load_model(models[name])
    left = [model.predict_array(array.only(range(1, count + 1))) for count in (4, 2, 1)]
    four, two, one = (np.nanmedian(misses_deg(found, array.header.truth)) for found in left)
    assert four < two < one


def test_predict_leaves_torch_alone(models, gammas, tmp_path):
    script = "import sys, gammabridge as g; g.predict(*sys.argv[1:3], out=sys.argv[3])"
    script += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, models["stereo"], gammas, tmp_path], check=True)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("stereo", "array_gammas.h5"),
        ("stereo", "array_protons.h5"),
        ("forest", "array_protons.h5"),
    ],
)
def test_corsika_arrays_give_the_same_dl2_through_predict_and_the_plugin(
    models, data, name, file, tmp_path
):
    path, theirs = data / "ctapipe" / file, tmp_path / "plugin.h5"
    with pytest.warns(GammabridgeWarning, match=r"does not fit telescopes (5, )?6, 7, .*Cam"):
        (ours,) = gammabridge.predict(models[name], path, out=tmp_path)
    arguments = [f"--input={path}", f"--output={theirs}", "--write-showers"]
    arguments += ["--reconstructor=GammabridgeReconstructor"]
    arguments += [f"--GammabridgeReconstructor.model={models[name]}"]
    assert run_tool(ProcessorTool(), arguments, cwd=tmp_path) == 0
    tables = []
    for dl2 in (ours, theirs):
        with TableLoader(dl2) as loader:
            tables.append(loader.read_subarray_events())
    seen_by_lst = tables[0]["tels_with_trigger"][:, :4].any(axis=1)
    np.testing.assert_array_equal(tables[0]["gammabridge_is_valid"], seen_by_lst)
    for column in ("energy", "alt", "az", "prediction", "average_intensity", "telescopes"):
        a, b = (np.array(table[f"gammabridge_{column}"], float) for table in tables)
        np.testing.assert_allclose(a, b, rtol=1e-4, err_msg=column)


@pytest.mark.parametrize("model", [SMALL, {"name": "stereo-forest", "trees": 2}], ids=str)
def test_one_model_serves_two_types_of_telescope(models, arrays, model, tmp_path):
    mixed = [tmp_path / path.name for path in arrays]
    for path, copy in zip(arrays, mixed, strict=True):
        copy.write_bytes(path.read_bytes())
        rewrite(copy, layout.OPTICS, lambda rows: rows.repeat(2))
        rewrite(copy, layout.OPTICS, with_columns(mirror_area=lambda r: r["mirror_area"] / [1, 4]))
        rewrite(copy, layout.LAYOUT, with_columns(optics_index=lambda r: r["tel_id"] // 3))
    both = gammabridge.train(source=mixed, model=model, steps=2, out=tmp_path / "both")
    assert [round(c.mirror_area_m2) for c in gammabridge.load_model(both).cameras] == [387, 97]
    dl2 = read_dl2(*gammabridge.predict(both, mixed[1], out=tmp_path / "all"))
    assert len(dl2.predictions) == 500 and not dl2.provenance["warnings"]
    dl2 = read_dl2(*gammabridge.predict(models["stereo"], mixed[1], out=tmp_path / "some"))
    assert len(dl2.predictions) < 500 and "telescopes 3, 4" in dl2.provenance["warnings"][0]


@pytest.mark.slow
def test_a_moonlit_telescope_gets_its_own_noise_in_training_and_in_a_nights_response(
    models, gammas, tmp_path
):
    options = {"telescopes": 4, "telescope_conditions": {2: {"nsb": 4}}, "flux_multiplier": 1000}
    night = gammabridge.simulate(
        "night", runs=1, run_seconds=0.7, out=tmp_path / "night", **options
    )
    with pytest.warns(GammabridgeWarning, match="flux multiplier"):
        model = gammabridge.train(
            from_model=models["stereo"],
            target=night,
            match_noise=True,
            adapt="cdann",
            steps=10,
            batch_size=48,
            learning_rate=1e-4,
            out=tmp_path / "adapted.safetensors",
        )
    added = read_model(model).header["training"]["added_noise"]
    assert added["2"]["rate_pe"] > 1 > 5 * max(added[n]["rate_pe"] for n in "134")
    out = tmp_path / "result"
    gammabridge.night(model, night, simulations=gammas, ra=83.6331, dec=22.0145, out=out)
    found = json.loads((out / "detection.json").read_text())
    assert found["significance"] > 10 and found["peak_offset_deg"] < 0.05
    (response,) = read_responses((out / "irf").iterdir()).values()
    (observed,) = read_dl2(*(out / "dl2").iterdir()).provenance["noise_pe"].values()
    assert response.served.noise_pe == pytest.approx(observed, rel=0.02) and observed > 1.25


def test_telescopes_are_calibrated_against_each_other(gammas, tmp_path):
    def dimmed(tel_id, images):
        return replace(images, charge_pe=images.charge_pe * np.float32(0.8 if tel_id == 3 else 1))

    with gammabridge.open_dl1(gammas) as dl1:
        array = ArrayStream(dl1).read(0, 1500)
    source = ArrayStore.stage(tmp_path / "source", [array], labelled=False)
    target = ArrayStore.stage(tmp_path / "target", [array.changed(dimmed)], labelled=False)
    tunings = {
        n: Tuning(s.images.sample(1).skies.in_use().known) for n, s in target.stations.items()
    }
    found = array_tuning.relative_light(source, np.ones(len(source), bool), target, tunings)
    np.testing.assert_allclose([*found.values()], [1, 1, 0.8, 1], atol=0.04)


def test_a_compact_model_starts_the_image_backbone():
    start = read_model(Path(__file__).parent / "released" / "format-1-compact.safetensors")
    sizes = {key: start.header["recipe"]["model"][key] for key in ("channels", "features")}
    weights = first_weights(Recipe(model={"name": "stereo", **sizes}), start)
    np.testing.assert_array_equal(
        weights["backbone.encoder.shared.mix.weight"], start.arrays["weights.backbone.mix.weight"]
    )
    with pytest.raises(GammabridgeError, match="cannot start the image backbone"):
        first_weights(Recipe(model={"name": "stereo", "channels": 200}), start)


def test_a_study_scores_array_events_with_any_model(arrays, gammas, tmp_path):
    scenarios = {
        name: {"model": {"name": name, "trees": 1}} for name in ("stereo-forest", "forest")
    }
    (tmp_path / "study.yaml").write_text(json.dumps({"scenarios": scenarios}))
    results = gammabridge.study(
        tmp_path / "study.yaml", source=arrays, test=gammas, workers=1, out=tmp_path
    )
    rows = [
        r for r in rows_of(results) if (r["metric"], r["axis"]) == ("energy_bias", "true_energy")
    ]
    for name in scenarios:
        assert sum(int(row["n_events"]) for row in rows if row["scenario"] == name) == 1500


def test_one_telescope_is_no_source_and_no_response_for_an_array(
    models, gammas, small_source, tmp_path
):
    with pytest.raises(GammabridgeError, match="--telescopes 4"):
        gammabridge.train(source=small_source, model="stereo", out=tmp_path / "model")
    with pytest.raises(GammabridgeError, match="telescopes 1, 2, 3, 4, and the simulations from 1"):
        gammabridge.irf(small_source, model=models["stereo"], data=gammas, out=tmp_path / "irf")
