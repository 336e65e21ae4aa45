import astropy.units as u
import numpy as np
import pytest
from ctapipe.coordinates import shower_impact_distance
from ctapipe.core import run_tool
from ctapipe.io import EventSource, TableLoader
from ctapipe.tools.process import ProcessorTool
from helpers import events_of

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.image import hillas
from gammabridge.image.noise import noise_beside_showers
from gammabridge.instrument import frames
from gammabridge.io.dl1 import read_thrown


def bright_ellipses(events):
    """Each bright image's source miss, and skewness and time gradient away from the source."""
    parameters = hillas.image_parameters(events)
    bright = (parameters[:, hillas.INTENSITY] > 200) & (parameters[:, hillas.LEAKAGE] < 0.2)
    events, (_, x, y, _, _, psi, skewness, _, gradient, _) = events[bright], parameters[bright].T
    truth = events.labels()
    pointing = events.pointing_alt_rad, events.pointing_az_rad
    away = np.c_[x, y] - frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing)
    along = away[:, 0] * np.cos(psi) + away[:, 1] * np.sin(psi)
    ground = np.c_[truth.core_north_m, truth.core_west_m, truth.core_up_m]
    core = frames.to_camera_axes(ground, *pointing)[:, :2]
    return {
        "miss": np.abs(away[:, 1] * np.cos(psi) - away[:, 0] * np.sin(psi)),
        "skewness": np.sign(along) * skewness,
        "gradient": np.sign(along) * gradient,
        "impact": np.linalg.norm(core, axis=1),
        "towards_core": (away * core).sum(1)
        / np.linalg.norm(away, axis=1)
        / np.linalg.norm(core, axis=1),
    }


def test_ctapipe_reads_the_same_events(small_source, caplog):
    ours = events_of(small_source[0])
    with EventSource(small_source[0], max_events=3) as source:
        assert source.is_simulation
        thrown = next(iter(source.simulation_config.values()))
        for row, event in enumerate(source):
            np.testing.assert_array_equal(event.dl1.tel[1].image, ours.charge_pe[row])
            shower = event.simulation.shower
            assert shower.energy.to_value(u.TeV) == pytest.approx(ours.truth.energy_tev[row])
            impact = shower_impact_distance(shower, source.subarray)[0].to_value(u.m)
            assert event.simulation.tel[1].impact.distance.to_value(u.m) == pytest.approx(
                impact, abs=0.01
            )
            assert shower.alt.to_value(u.rad) == pytest.approx(ours.truth.alt_rad[row])
    with gammabridge.open_dl1(small_source[0]) as dl1:
        assert read_thrown(dl1.hdf5)[0].n_showers == thrown.n_showers * thrown.shower_reuse
    with TableLoader(small_source[0]) as loader:
        table = loader.read_telescope_events(dl1_images=True, dl1_parameters=False, pointing=True)
    assert len(table) == 600
    assert not caplog.records
    np.testing.assert_allclose(
        table["telescope_pointing_altitude"].quantity.to_value(u.deg), 70, rtol=1e-6
    )


@pytest.mark.slow
def test_ctapipe_processes_our_files(small_source, tmp_path):
    arguments = [f"--input={small_source[0]}", f"--output={tmp_path / 'a.h5'}", "--max-events=20"]
    assert run_tool(ProcessorTool(), [*arguments, "--write-parameters"], cwd=tmp_path) == 0
    assert len(events_of(tmp_path / "a.h5").parameters) == 20


def test_frames_and_signs_are_those_of_corsika(data, source):
    for path in (source[0], data / "lstchain/mc_gammas.h5"):
        found = bright_ellipses(events_of(path))
        assert np.median(found["miss"]) < 0.15
        assert np.median(found["towards_core"]) > 0.95
        assert np.median(found["gradient"][found["impact"] > 170]) > 1


def test_images_are_skewed_away_from_the_source_and_near_showers_run_backwards(source):
    found = bright_ellipses(events_of(source[0]))
    assert np.median(found["skewness"]) > 0.1
    assert np.median(found["gradient"][found["impact"] < 80]) < 0


def test_a_seed_fixes_the_events_on_any_number_of_cores(tmp_path, monkeypatch):
    def images(seed, threads):
        monkeypatch.setenv("GAMMABRIDGE_THREADS", str(threads))
        out = tmp_path / f"{seed}-{threads}.h5"
        return events_of(gammabridge.simulate("gamma", events=700, seed=seed, out=out)).charge_pe

    first = images(1, 1)
    assert len(first) == 700
    np.testing.assert_array_equal(first, images(1, 3))
    assert not np.array_equal(first, images(2, 1))


@pytest.fixture
def shifted(simulated):
    beam = {"energy_min_tev": 0.3, "energy_max_tev": 0.31, "scatter_radius_m": 110}
    return lambda **shift: events_of(simulated("gamma", 500, **beam, **shift))


@pytest.mark.parametrize(
    ("shift", "column", "low", "high"),
    [
        ({"optical_efficiency": 0.7}, hillas.INTENSITY, 0.6, 0.75),
        ({"transmission": 0.8}, hillas.INTENSITY, 0.7, 0.9),
        ({"zenith_deg": 50}, hillas.INTENSITY, 0.2, 0.6),
        ({"psf_deg": 0.08}, hillas.WIDTH, 1.15, 1.6),
    ],
)
def test_shifts_change_the_light(shifted, shift, column, low, high):
    before, after = (
        np.nanmedian(hillas.image_parameters(e)[:, column]) for e in (shifted(), shifted(**shift))
    )
    assert low < after / before < high


def test_shifts_change_the_camera(shifted):
    dark = shifted()
    assert (shifted(dead_pixels=0.05).charge_pe == 0).all(axis=0).sum() == round(0.05 * 1855)
    assert noise_beside_showers(shifted(nsb=30)).std_pe > 4 * noise_beside_showers(dark).std_pe
    assert abs(noise_beside_showers(shifted(extractor="unbiased")).mean_pe) < 0.1
    starry = np.median(shifted(stars=10).charge_pe, axis=0) - np.median(dark.charge_pe, axis=0)
    assert 5 <= (starry > 0.7).sum() < 100
    np.testing.assert_allclose(
        shifted(time_shift_ns=-20).peak_time_ns, dark.peak_time_ns - 20, atol=0.04
    )
    offsets = (shifted(time_jitter_ns=2).peak_time_ns - dark.peak_time_ns).mean(axis=0)
    assert offsets.std() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zenith_deg": 70}, "0 to 50"),
        ({"nsb": 500}, "0.1 to 30"),
        ({"nsb": float("nan")}, "finite"),
        ({"events": 0}, "range"),
        ({"zenit_deg": 10}, "Did you mean 'zenith_deg'"),
        ({"energy_min_tev": 60}, "below energy_max_tev"),
    ],
)
def test_parameters_outside_the_range_are_refused(tmp_path, options, message):
    with pytest.raises(GammabridgeError, match=message):
        gammabridge.simulate("gamma", out=tmp_path / "a.h5", **{"events": 10} | options)
    assert not list(tmp_path.iterdir())
