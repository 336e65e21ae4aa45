import json

import pytest

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.reconstruction.model_file import read_model, write_model


@pytest.fixture
def diagnose(model, tmp_path):
    def run(files, model=model):
        path = gammabridge.diagnose(model, files, out=tmp_path / "out", overwrite=True)
        return json.loads(path.read_text())["runs"]

    return run


def colours(run, colour):
    return {check["name"] for check in run["checks"] if check["colour"] == colour}


@pytest.mark.parametrize("name", ["model", "forest"])
def test_a_clean_run_is_trusted(diagnose, request, simulated, tmp_path, name):
    clean = simulated("proton", 8000, seed=21, azimuth_deg=105)
    (run,) = diagnose(clean, request.getfixturevalue(name))
    assert run["verdict"] == "trusted"
    assert {"noise", "light", "focus", "timing", "likeness", "gammas kept"} <= colours(run, "green")
    assert (tmp_path / "out" / run["page"]).read_text().count("<img") == 2


@pytest.mark.parametrize(
    ("shift", "check"),
    [
        ({"nsb": 8}, "noise"),
        ({"dead_pixels": 0.1}, "dead pixels"),
        ({"zenith_deg": 30}, "pointing"),
        ({"optical_efficiency": 0.7}, "light"),
        ({"psf_deg": 0.055}, "focus"),
        ({"time_jitter_ns": 1.5}, "timing"),
    ],
)
def test_a_shift_is_red_and_names_its_remedy(diagnose, simulated, shift, check):
    (run,) = diagnose(
        simulated("proton", 5000 if check in ("light", "focus") else 2500, seed=7, **shift)
    )
    assert run["verdict"] == "failed" and check in colours(run, "red")
    assert all(bool(c["remedy"]) == (c["colour"] != "green") for c in run["checks"])


def test_real_runs_get_a_verdict_each_and_a_bad_file_spares_them(diagnose, data, tmp_path):
    files = [data / f"lstchain/real_{name}.h5" for name in ("offset", "run4192")]
    offset, few = diagnose(files)
    assert (offset["verdict"], colours(offset, "red") >= {"noise"}) == ("failed", True)
    assert few["verdict"] != "trusted" and "simulation" in colours(few, "grey")
    (tmp_path / "notes.h5").write_text("hello")
    with pytest.raises(GammabridgeError, match=r"(?s)not an HDF5 file.*other runs' verdicts"):
        diagnose([tmp_path / "notes.h5", files[1]])


def test_a_model_that_lost_its_gammas_fails(diagnose, model, small_target, tmp_path):
    file = read_model(model)
    arrays = file.arrays | {"reference.gammaness": 0.52 * file.arrays["reference.gammaness"]}
    write_model(type(file)(tmp_path / "m", file.header, arrays, ""))
    assert "gammas kept" in colours(*diagnose(small_target, tmp_path / "m"), "red")


def test_a_model_without_simulations_is_unproven(diagnose, model, small_target, tmp_path):
    file = read_model(model)
    arrays = {key: array for key, array in file.arrays.items() if "reference" not in key}
    write_model(type(file)(tmp_path / "m", file.header, arrays, ""))
    assert diagnose(small_target, tmp_path / "m")[0]["verdict"] == "unproven"
