"""Files as they really come give the clean file's result, or a message that names the cause."""

import shutil

import h5py
import numpy as np
import pytest
from helpers import agreement, events_of, merge, rewrite, with_columns

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.image.cleaning import cleaned_images
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.frames import separation_deg
from gammabridge.instrument.lattice import lattice_of
from gammabridge.io import layout
from gammabridge.io.dl2 import read_dl2

FILES = {
    "real": "lstchain/real_run4192.h5",
    "corsika": "lstchain/mc_gammas.h5",
    "array": "ctapipe/array_protons.h5",
}
pytestmark = pytest.mark.filterwarnings("ignore::gammabridge.core.errors.GammabridgeWarning")


@pytest.fixture(scope="module")
def conditioned(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("conditioned") / "m"
    return gammabridge.train(from_model=model, model="compact-cbn", steps=20, out=out)


@pytest.fixture(params=["conditioned", "forest"])
def predict(request, tmp_path):
    model = request.getfixturevalue(request.param)

    def run(path):
        (dl2,) = gammabridge.predict(
            model, path, out=tmp_path / "dl2", overwrite=True, extrapolate=True
        )
        return read_dl2(dl2).predictions

    return run


def tables(path, part):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return [
            n for n in names if part in f"{n}/" and getattr(file[n], "dtype", np.dtype("i")).names
        ]


def rewrite_all(path, part, change):
    for name in tables(path, part):
        rewrite(path, name, change)


def images(path, change):
    for part in ("dl1/event/telescope/image/", "dl1/event/telescope/images/"):
        rewrite_all(path, part, change)


def permute_pixels(path):
    def reorder(rows):
        for name in rows.dtype.names:
            if rows[name].ndim > 1 and rows[name].shape[-1] == len(order):
                rows[name] = rows[name][..., order]
        return rows

    order = np.random.default_rng(0).permutation(1855)
    rewrite_all(path, "camera/geometry", lambda rows: rows[order] if len(rows) == 1855 else rows)
    rewrite_all(path, "dl1/event/telescope", reorder)


def use_millimetres(path):
    rewrite_all(
        path,
        "camera/geometry",
        with_columns(pix_x=lambda r: 1e3 * r["pix_x"], pix_y=lambda r: 1e3 * r["pix_y"]),
    )
    with h5py.File(path, "r+") as file:
        for name in tables(path, "camera/geometry"):
            for column in ("pix_x", "pix_y"):
                file[name].attrs[f"CTAFIELD_{file[name].dtype.names.index(column)}_UNIT"] = "mm"


def use_engineering_frame(path):
    rewrite_all(
        path,
        "camera/geometry",
        with_columns(pix_x=lambda r: -r["pix_y"], pix_y=lambda r: -r["pix_x"]),
    )


def shift_times(path):
    images(path, with_columns(peak_time=lambda rows: rows["peak_time"] - 20))


def unwrap_azimuth(path):
    turn = 2 * np.pi
    rewrite_all(path, "parameters/LST_LSTCam", with_columns(az_tel=lambda r: r["az_tel"] - turn))
    column = "telescope_pointing_azimuth"
    rewrite_all(
        path,
        "configuration/telescope/pointing",
        with_columns(**{column: lambda r: r[column] - turn}),
    )


def scale_to_integers(path):
    scaled = {
        name: lambda r, name=name: (100 * r[name]).round().astype("i4")
        for name in ("image", "peak_time")
    }
    images(path, with_columns(**scaled))
    with h5py.File(path, "r+") as file:
        for name in tables(path, "dl1/event/telescope/image"):
            for column in scaled:
                file[name].attrs[
                    f"CTAFIELD_{file[name].dtype.names.index(column)}_TRANSFORM_SCALE"
                ] = 100.0


def rounded(values):
    hundredths = (100 * values).round() / 100
    return np.where((hundredths == 0) & (values != 0), 1e-3, hundredths)


def shuffle_images(path):
    images(path, lambda rows: np.random.default_rng(0).permutation(rows))


def lose_some_pointings(path):
    def gaps(name):
        return lambda rows: np.where(np.arange(len(rows)) % 3 == 0, np.nan, rows[name])

    rewrite_all(
        path, "parameters/LST_LSTCam", with_columns(alt_tel=gaps("alt_tel"), az_tel=gaps("az_tel"))
    )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "trap",
    [
        permute_pixels,
        use_millimetres,
        use_engineering_frame,
        shift_times,
        unwrap_azimuth,
        scale_to_integers,
        shuffle_images,
        lose_some_pointings,
    ],
)
def test_a_variant_gives_the_clean_files_result(predict, copy_of, name, trap):
    clean, variant = (copy_of(FILES[name], new) for new in ("clean.h5", "Größe DL1 (2).HDF5"))
    trap(variant)
    if trap is scale_to_integers:  # rounding is a change of the data, not of its form
        columns = "image", "peak_time"
        images(clean, with_columns(**{n: lambda r, n=n: rounded(r[n]) for n in columns}))
    expected = predict(clean)
    assert expected.is_valid.any() and agreement(predict(variant), expected) == 1


def test_pointing_gaps_are_filled_across_north(predict, copy_of):
    path = copy_of(FILES["real"])
    track = with_columns(
        az_tel=lambda r: (0.1 * (r["dragon_time"] - r["dragon_time"][8])) % (2 * np.pi)
    )
    rewrite(path, layout.LST_PARAMETERS, track)
    expected = predict(path)
    gap = with_columns(
        az_tel=lambda r: np.where(np.abs(np.arange(17) - 8) < 3, np.nan, r["az_tel"])
    )
    rewrite(path, layout.LST_PARAMETERS, gap)
    assert agreement(predict(path), expected) == 1


def test_merged_simulations_keep_each_runs_noise_and_thrown_showers(predict, simulated, tmp_path):
    parts = [simulated("gamma", 400, stars=20), simulated("gamma", 300, nsb=6, seed=1)]
    merged = merge(parts, tmp_path / "merged.h5")
    shuffle_images(merged)
    found = predict(merged)
    assert (
        agreement(found[:400], predict(parts[0])) == agreement(found[400:], predict(parts[1])) == 1
    )
    rewrite_all(merged, "/event/", lambda rows: rows[rows["obs_id"] == rows["obs_id"].min()])
    whole, *each = (
        gammabridge.inspect(p)["simulation"]["thrown_showers"] for p in (merged, *parts)
    )
    assert whole == sum(each) and gammabridge.inspect(merged)["events"] == 400


def test_merged_real_runs_keep_their_own_monitoring(predict, copy_of, tmp_path):
    parts = [copy_of(FILES["real"], name) for name in ("a.h5", "b.h5")]
    for table in (layout.LST_IMAGES, layout.LST_PARAMETERS):
        rewrite(parts[1], table, with_columns(obs_id=lambda rows: rows["obs_id"] + 1))
    rewrite_all(
        parts[1], "monitoring/pedestal", with_columns(charge_std=lambda r: 20 * r["charge_std"])
    )
    found, (first, second) = predict(merge(parts, tmp_path / "merged.h5")), map(predict, parts)
    assert agreement(found[:17], first) == agreement(found[17:], second) == 1
    np.testing.assert_array_equal(found.intensity_pe[17:], second.intensity_pe)
    assert np.nansum(second.intensity_pe) < np.nansum(first.intensity_pe)


@pytest.mark.parametrize("is_zeroed", [False, True])
def test_monitoring_may_be_missing_or_zero(model, copy_of, is_zeroed):
    clean, variant = (copy_of(FILES["real"], new) for new in ("a.h5", "b.h5"))
    if is_zeroed:
        rewrite_all(
            variant, "monitoring/pedestal", with_columns(charge_std=lambda r: 0 * r["charge_std"])
        )
    else:
        with h5py.File(variant, "r+") as file:
            del file[layout.LST_MONITORING]
    assert (
        agreement(*(gammabridge.load_model(model).predict(events_of(p)) for p in (clean, variant)))
        == 1
    )


def test_nan_pixels_are_dead_pixels_and_cost_little(predict, test_set, tmp_path):
    is_dead = np.random.default_rng(0).random(1855) < 0.02
    found = []
    for value in (0, np.nan):
        path = shutil.copyfile(test_set[0], tmp_path / f"{value}.h5")
        blank = {
            n: lambda r, n=n, v=value: np.where(is_dead, v, r[n]).astype("f4")
            for n in ("image", "peak_time")
        }
        images(path, with_columns(**blank))
        found.append(predict(path))
    assert agreement(*found) == 1
    assert np.nanmedian(found[0].energy_tev / predict(test_set[0]).energy_tev) == pytest.approx(
        1, abs=0.04
    )


def reduce_volume(path, rings):
    events = events_of(path)
    is_kept, neighbours = (
        cleaned_images(events).charge_pe > 0.01,
        lattice_of(events.camera).neighbours,
    )
    for _ in range(rings):
        is_kept |= np.pad(is_kept, ((0, 0), (0, 1)))[:, neighbours].any(axis=-1)
    dropped = {"image": 0, "peak_time": -1}
    images(
        path,
        with_columns(**{n: lambda r, n=n: np.where(is_kept, r[n], dropped[n]) for n in dropped}),
    )


@pytest.mark.parametrize("nsb", [1.0, 3.0])
def test_volume_reduced_images_keep_their_energies(predict, simulated, tmp_path, nsb):
    whole = simulated(
        "gamma", 2500, seed=5, min_intensity_pe=50, **({"nsb": nsb} if nsb > 1 else {})
    )
    reduced = shutil.copyfile(whole, tmp_path / "reduced.h5")
    reduce_volume(reduced, rings=2)
    truth, figures = events_of(whole).truth, []
    for found in map(predict, (whole, reduced)):
        theta = separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad)
        figures.append(
            np.nanmedian([found.energy_tev / truth.energy_tev, theta, found.gammaness], axis=1)
        )
    whole, reduced = figures
    assert reduced[0] == pytest.approx(whole[0], rel=0.06)
    assert reduced[2] == pytest.approx(whole[2], abs=0.08)
    assert reduced[1] < 1.25 * whole[1]  # the halo's hint of the direction is gone for good


def test_simulations_for_reduced_data_are_reduced_too(model, test_set, tmp_path):
    path = shutil.copyfile(test_set[0], tmp_path / "reduced.h5")
    reduce_volume(path, rings=1)
    data, whole = events_of(path), events_of(test_set[0])
    assert [sky.in_images.kept_rings for sky in data.skies.known] == [1]
    retaken = Tuning(data.skies.known).apply(whole)
    truth, errors = whole.truth, []
    for found in map(gammabridge.load_model(model).predict, (whole, data, retaken)):
        errors.append(
            np.median(separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad))
        )
    assert errors[2] == pytest.approx(errors[1], rel=0.04) and errors[1] > 1.08 * errors[0]


def test_reduced_images_that_hide_their_noise_are_refused(model, test_set, copy_of, tmp_path):
    bare, real = shutil.copyfile(test_set[0], tmp_path / "bare.h5"), copy_of(FILES["real"])
    for path in (bare, real):
        reduce_volume(path, rings=0)
    with pytest.raises(GammabridgeError, match="data volume reduction"):
        gammabridge.predict(model, bare, out=tmp_path / "out")
    (dl2,) = gammabridge.predict(model, real, out=tmp_path / "out")  # it has monitoring
    assert gammabridge.inspect(dl2)["reconstructed"] == 16


@pytest.mark.parametrize("name", FILES)
def test_a_file_without_events_gives_a_dl2_without_events(predict, copy_of, name):
    path = copy_of(FILES[name])
    rewrite_all(path, "/event/", lambda rows: rows[:0] if "event_id" in rows.dtype.names else rows)
    assert len(predict(path)) == 0


def test_the_wrong_kind_of_input_is_named(model, copy_of, tmp_path):
    real = copy_of(FILES["real"])
    (dl2,) = gammabridge.predict(model, real, out=tmp_path / "first")
    (tmp_path / "again").mkdir()
    for arguments, message in [
        ((model, dl2), "is a DL2 file"),
        ((real, real), "not a model file"),
        ((model, [real, shutil.copy(real, tmp_path / "again")]), "would both be written"),
    ]:
        with pytest.raises(GammabridgeError, match=message):
            gammabridge.predict(*arguments, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))
