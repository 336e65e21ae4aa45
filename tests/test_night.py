import json

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.coordinates import AltAz, SkyCoord
from astropy.time import Time
from astropy.utils import iers
from ctapipe.io import EventSource, read_table
from helpers import events_of
from pyirf.spectral import CRAB_MAGIC_JHEAP2015

import gammabridge
from gammabridge import GammabridgeError, GammabridgeWarning
from gammabridge.instrument.sky import SITE
from gammabridge.io import layout
from gammabridge.simulation.night import crab_flux
from gammabridge.workflows import simulate_night
from gammabridge.workflows.matching import measure_noise

OPTIONS = {"runs": 2, "run_seconds": 1, "flux_multiplier": 100, "seed": 1, "nsb": 2}
CRAB = SkyCoord(83.6331 * u.deg, 22.0145 * u.deg)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return gammabridge.simulate("night", out=tmp_path_factory.mktemp("night"), **OPTIONS)


def on_the_sky(alt, az, time_s):
    with iers.conf.set_temp("auto_download", False), iers.conf.set_temp("auto_max_age", None):
        return SkyCoord(
            alt=alt, az=az, frame=AltAz(obstime=Time(time_s, format="unix"), location=SITE)
        ).icrs


def test_the_spectrum_is_pyirfs_crab():
    energy = np.geomspace(0.01, 50, 9)
    expected = CRAB_MAGIC_JHEAP2015(energy * u.TeV).to_value("m-2 s-1 TeV-1")
    np.testing.assert_allclose(crab_flux(energy), expected, rtol=1e-6)


def test_runs_wobble_around_the_source_and_gammas_come_from_it(night):
    truth = read_table(night / "truth/showers.h5", layout.SHOWERS)
    sides = []
    for path in sorted(night.glob("*.h5")):
        events = events_of(path)
        pointing = on_the_sky(
            events.pointing_alt_rad * u.rad, events.pointing_az_rad * u.rad, events.time_s
        )
        np.testing.assert_allclose(pointing.separation(CRAB).deg, 0.4, atol=1e-3)
        assert np.ptp(events.pointing_alt_rad) > 3e-5
        sides.append(np.sign(pointing.ra[0] - CRAB.ra))
        own = truth[truth["obs_id"] == events.obs_id[0]]
        showers = events[events.is_shower]
        np.testing.assert_array_equal(own["event_id"], showers.event_id)
        is_gamma = own["true_shower_primary_id"] == 0
        gammas = own[is_gamma]
        seen = on_the_sky(
            gammas["true_alt"].quantity, gammas["true_az"].quantity, showers.time_s[is_gamma]
        )
        assert seen.separation(CRAB).deg.max() < 2e-3
    assert sides == [1, -1]


def test_rates_and_dead_time_are_those_of_lst1(night):
    summary = json.loads((night / "night.json").read_text())
    assert (summary["night"]["flux_multiplier"], summary["night"]["min_intensity_pe"]) == (100, 50)
    for run in summary["runs"]:
        events = events_of(night / run["files"][0])
        assert 2500 < run["triggers"] < 8000
        assert 3e-4 < run["gammas"] / 100 / run["protons"] < 3e-3
        assert 90 <= (~events.is_shower).sum() == run["pedestals"] <= 100
        assert 6.5e-6 < np.diff(events.time_s).min() < 8e-6


def test_files_hold_no_labels_and_ctapipe_takes_them_for_observations(night):
    path = min(night.glob("*.h5"))
    with h5py.File(path) as file:
        assert "simulation" not in file
    with EventSource(path, max_events=2) as source:
        assert not source.is_simulation
        times = [event.trigger.time.unix for event in source]
    np.testing.assert_allclose(times, events_of(path).time_s[:2], rtol=0, atol=1e-5)


def test_interleaved_pedestals_give_the_noise_beside_the_showers(night):
    with gammabridge.open_dl1(min(night.glob("*.h5"))) as dl1:
        pedestal, images = (measure_noise(dl1.streams[0], r) for r in ("pedestal", "images"))
    assert pedestal.std_pe == pytest.approx(images.std_pe, rel=0.03)


def test_streaming_gives_the_files_events(night):
    first = next(gammabridge.simulated_night(**OPTIONS)[0].batches())
    assert first.truth is None
    np.testing.assert_array_equal(
        first.charge_pe, events_of(min(night.glob("*.h5"))).charge_pe[: len(first)]
    )


def test_a_replaced_night_leaves_no_old_subruns(tmp_path, monkeypatch):
    monkeypatch.setattr(simulate_night, "SUBRUN_EVENTS", 100)
    gammabridge.simulate("night", out=tmp_path, runs=1, run_seconds=0.6)
    subruns = sorted(tmp_path.glob("*.h5"))
    assert len(subruns) == 3
    assert all(np.isfinite(events_of(path).pointing_alt_rad).all() for path in subruns)
    with pytest.raises(GammabridgeError, match="--overwrite"):
        gammabridge.simulate("night", out=tmp_path, runs=1, run_seconds=0.1)
    gammabridge.simulate("night", out=tmp_path, runs=1, run_seconds=0.1, overwrite=True)
    assert list(tmp_path.glob("*.h5")) == subruns[:1]


def test_a_source_below_the_horizon_is_refused(tmp_path):
    with pytest.raises(GammabridgeError, match="0 to 50"):
        gammabridge.simulate("night", out=tmp_path, start="2022-06-01T00:00:00")


def test_a_boosted_night_is_named_when_used_as_a_target(night, small_source, tmp_path):
    with pytest.warns(GammabridgeWarning, match="flux multiplier of 100"):
        gammabridge.train(source=small_source, target=night, epochs=0.3, out=tmp_path / "m")
