import hashlib
import subprocess
import sys

import astropy.units as u
import h5py
import numpy as np
import pytest
import tables
from ctapipe.io import TableLoader, read_table
from helpers import agreement, events_of

import gammabridge
from gammabridge import GammabridgeError, GammabridgeWarning
from gammabridge.core.events import Predictions
from gammabridge.instrument.frames import separation_deg
from gammabridge.io import layout
from gammabridge.io.dl2 import read_dl2

REAL = "lstchain/real_run4192.h5"
RESULTS = ["reco_energy", "reco_alt", "reco_az", "gammaness"]


@pytest.fixture(params=["model", "forest"])
def any_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def physnet(small_source, tmp_path_factory):
    out = tmp_path_factory.mktemp("physnet") / "m"
    return gammabridge.train(
        source=small_source, model="physnet-cbn", epochs=1, batch_size=32, out=out
    )


def test_a_real_run_gets_a_row_for_each_event(model, copy_of, tmp_path):
    path = copy_of(REAL, "dl1_LST-1.Run04192.0000.h5")
    before = hashlib.sha256(path.read_bytes()).digest()
    (dl2,) = gammabridge.predict(model, path, out=tmp_path / "out")
    assert dl2.name == "dl2_LST-1.Run04192.0000.h5"
    with tables.open_file(dl2) as file, tables.open_file(path) as dl1:
        rows, inputs = file.get_node(layout.LST_DL2)[:], dl1.get_node(layout.LST_PARAMETERS)[:]
        assert "/configuration" in file and layout.LST_IMAGES not in file
    is_cosmic = rows["event_type"] == 32
    assert (len(rows), is_cosmic.sum(), np.isnan(rows["intensity"][is_cosmic]).sum()) == (17, 16, 4)
    for name in RESULTS:
        np.testing.assert_array_equal(np.isfinite(rows[name]), is_cosmic)
    for name in inputs.dtype.names:
        np.testing.assert_array_equal(rows[name], inputs[name])
    assert hashlib.sha256(path.read_bytes()).digest() == before
    record = gammabridge.inspect(dl2)["provenance"]
    assert record["model"]["sha256"] == gammabridge.inspect(model)["sha256"]
    assert record["input"]["name"] == path.name


def test_rows_without_a_result_can_be_left_out_for_lstchain(model, data, tmp_path):
    (dl2,) = gammabridge.predict(model, data / REAL, out=tmp_path, drop_invalid=True)
    with tables.open_file(dl2) as file, tables.open_file(data / REAL) as dl1:
        rows, inputs = file.get_node(layout.LST_DL2)[:], dl1.get_node(layout.LST_PARAMETERS)[:]
    assert len(rows) == 16 and np.isfinite(rows["reco_energy"]).all()
    gaps = np.diff(inputs["dragon_time"])[inputs["event_type"][1:] == 32]
    np.testing.assert_array_equal(rows["delta_t"][1:], gaps)


def test_a_model_from_our_simulator_reconstructs_corsika_showers(model, data, tmp_path):
    """A small model gets looser bounds than the demo's, which `benchmarks/real_files.py` scores."""
    dl2 = read_dl2(*gammabridge.predict(model, data / "lstchain/mc_gammas.h5", out=tmp_path))
    for energy in np.unique(dl2.truth.energy_tev):
        rows = (dl2.truth.energy_tev == energy) & (dl2.predictions.intensity_pe > 200)
        found, truth = dl2.predictions[rows], dl2.truth[rows]
        assert (
            np.median(separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad))
            < 0.5
        )
        assert 0.5 < np.median(found.energy_tev) / energy < 2


def test_ctapipe_reads_our_dl2(any_model, test_set, tmp_path):
    (path,) = gammabridge.predict(any_model, test_set[0], out=tmp_path)
    with TableLoader(path) as loader:
        table = loader.read_subarray_events(dl2=True, simulated=True)
        assert len(loader.read_shower_distribution()) == 1
    expected = gammabridge.load_model(any_model).predict(events_of(test_set[0]))
    np.testing.assert_allclose(
        table["gammabridge_energy"].quantity.to_value(u.TeV), expected.energy_tev, rtol=1e-5
    )
    np.testing.assert_allclose(
        table["gammabridge_alt"].quantity.to_value(u.rad), expected.alt_rad, rtol=1e-6
    )
    np.testing.assert_allclose(table["gammabridge_prediction"], expected.gammaness, atol=1e-6)
    assert table["gammabridge_is_valid"].mean() > 0.99
    assert np.nanmedian(np.abs(table["gammabridge_energy"] / table["true_energy"] - 1)) < 0.3


@pytest.mark.filterwarnings("ignore::gammabridge.core.errors.GammabridgeWarning")
def test_an_array_file_gets_a_row_for_each_trigger(model, data, tmp_path):
    path = data / "ctapipe/array_protons.h5"
    with pytest.warns(GammabridgeWarning, match="does not fit telescopes"):
        (dl2,) = gammabridge.predict(model, path, out=tmp_path)
    energy = read_table(dl2, layout.dl2_table("energy"))
    np.testing.assert_array_equal(energy["event_id"], read_table(path, layout.TRIGGER)["event_id"])
    assert 0 < energy["gammabridge_is_valid"].sum() < len(energy)


@pytest.mark.parametrize("name", ["model", "physnet"])
def test_the_fast_path_agrees_with_pytorch(request, name, small_source):
    path, events = request.getfixturevalue(name), events_of(small_source[0])[:200]
    fast, exact = (
        gammabridge.load_model(path, backend).predict(events) for backend in ("onnx", "torch")
    )
    assert agreement(fast, exact) >= 0.99


def test_a_result_does_not_depend_on_batch_mates_or_labels(any_model, test_set):
    model, events = gammabridge.load_model(any_model), events_of(test_set[0])[:300]
    together = model.predict(events)[::10]
    alone = Predictions.concatenate(
        [model.predict(events[row : row + 1]) for row in range(0, 300, 10)]
    )
    for name, column in together.columns().items():
        np.testing.assert_allclose(getattr(alone, name), column, rtol=1e-5)


def test_predict_does_not_import_torch(model, data, tmp_path):
    code = "import sys, gammabridge; gammabridge.predict(*sys.argv[1:3], out=sys.argv[3]); "
    code += "assert not {'torch', 'astropy', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, model, data / REAL, tmp_path], check=True)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def drop_images(path):
    with h5py.File(path, "r+") as file:
        del file[layout.LST_IMAGES]


def break_a_chunk(path):
    with h5py.File(path) as file:
        chunk = file[layout.LST_IMAGES].id.get_chunk_info(0)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + 16)
        file.write(bytes(chunk.size - 32))


def change_rows(table, **values):
    def change(path):
        with h5py.File(path, "r+") as file:
            rows = file[table][:]
            for name, value in values.items():
                rows[name] = value
            file[table][:] = rows

    return change


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_text("hello"), "not an HDF5 file"),
        (truncate, "truncated or damaged"),
        (break_a_chunk, "truncated or damaged"),
        (drop_images, "no images"),
        (change_rows(layout.OPTICS, mirror_area=106), "was trained for LSTCam"),
        (change_rows(layout.LST_PARAMETERS, alt_tel=np.nan), "no telescope pointing"),
        (change_rows(layout.LST_PARAMETERS, alt_tel=0.5), "zenith angle reaches 61°"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(model, copy_of, tmp_path, damage, message):
    path = copy_of(REAL)
    damage(path)
    with pytest.raises(GammabridgeError, match=message) as caught:
        gammabridge.predict(model, path, out=tmp_path / "out")
    assert path.name in str(caught.value)
    assert not list(tmp_path.glob("out/*"))


def test_data_far_outside_the_training_is_refused_and_spares_other_files(any_model, data, tmp_path):
    offset = data / "lstchain/real_offset.h5"
    with pytest.raises(GammabridgeError, match="pixel noise"):
        gammabridge.predict(any_model, [offset, data / REAL], out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["real_run4192.dl2.h5"]
    with pytest.warns(GammabridgeWarning, match="pixel noise"):
        (dl2,) = gammabridge.predict(any_model, offset, out=tmp_path, extrapolate=True)
    assert "pixel noise" in gammabridge.inspect(dl2)["provenance"]["warnings"][0]


def test_outputs_are_kept_without_overwrite(model, data, tmp_path):
    (dl2,) = gammabridge.predict(model, data / REAL, out=tmp_path)
    dl2.write_text("mine")
    with pytest.raises(GammabridgeError, match="--overwrite"):
        gammabridge.predict(model, data / REAL, out=tmp_path)
    assert dl2.read_text() == "mine"
    gammabridge.predict(model, data / REAL, out=tmp_path, overwrite=True)
    assert gammabridge.inspect(dl2)["reconstructed"] == 16


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_model_is_refused(model, tmp_path, seed):
    rng, content = np.random.default_rng(seed), bytearray(model.read_bytes())
    place = rng.integers(len(content) if seed % 2 else 20_000)
    content[place] ^= 0x55
    (tmp_path / "m").write_bytes(content[:place] if seed % 3 == 0 else content)
    with pytest.raises(GammabridgeError, match=r"damaged|not a gammabridge model"):
        gammabridge.load_model(tmp_path / "m")
