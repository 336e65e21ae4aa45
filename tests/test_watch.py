import json
import shutil
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.analysis.detection import li_ma
from gammabridge.analysis.looks import log_evidence, significance_after_looks
from gammabridge.workflows.watching.arrivals import Inbox

AT_ONCE = {"settle_seconds": 0, "stop_after_idle": 0}
COUNTS = "n_on", "n_off", "alpha", "significance", "events", "subruns"


def watched(model, folder, out, **options):
    return json.loads(gammabridge.watch(model, folder, out=out, **AT_ONCE | options).read_text())


@pytest.fixture(scope="module")
def whole(model, night, tmp_path_factory):
    out = tmp_path_factory.mktemp("watched")
    return out, watched(model, night, out, bin_seconds=30)


def test_repeated_looks_raise_no_more_false_alerts_than_the_threshold_says():
    rng = np.random.default_rng(0)
    on, off = (rng.poisson(mean, (1500, 200)).cumsum(axis=1) for mean in (20, 60))
    after = significance_after_looks(log_evidence(on, off, 1 / 3))
    assert (after.max(axis=1) > 2).mean() < 0.0228
    assert (li_ma(on, off, 1 / 3).max(axis=1) > 2).mean() > 0.15


@pytest.mark.parametrize("background", [10, 300, 10_000])
def test_a_source_pays_about_one_sigma_for_the_looks(background):
    on = background + np.arange(2000)
    first = (significance_after_looks(log_evidence(on, 3 * background, 1 / 3)) >= 5).argmax()
    assert 5.5 < li_ma(on[first], 3 * background, 1 / 3) < 6.3


def test_the_running_count_is_that_of_detect(whole, tmp_path):
    out, status = whole
    gammabridge.dl3(out / "dl2", min_intensity_pe=50, out=tmp_path)
    path = gammabridge.detect(tmp_path, ra=status["ra"], dec=status["dec"], out=tmp_path / "d")
    expected = json.loads(path.read_text())
    for key in ("n_on", "n_off", "alpha", "significance", "live_time_s"):
        assert status[key] == pytest.approx(expected[key], rel=5e-3)
    points = status["light_curve"]
    assert len(points) == 2 and status["backlog"] == 0
    assert sum(p["excess_hz"] * p["live_time_s"] for p in points) == pytest.approx(status["excess"])
    alert = json.loads((out / "alert.json").read_text())
    assert 5 <= alert["significance_after_looks"] < alert["significance"] < status["significance"]
    assert 'http-equiv="refresh"' in (out / "report.html").read_text()


def test_a_killed_watch_counts_nothing_twice(model, night, whole, tmp_path):
    folder, out = shutil.copytree(night, tmp_path / "night"), tmp_path / "out"
    command = [sys.executable, "-m", "gammabridge", "watch", model, folder, "--out", out]
    with subprocess.Popen([*command, "--settle-seconds", "0"]) as process:
        while process.poll() is None and len(list(out.glob(".watch/*.npz"))) < 2:
            time.sleep(0.01)
        process.kill()
    alert = (out / "alert.json").read_bytes()
    first, second, *_ = sorted(folder.glob("*.h5"))
    first.rename(folder / "a copy.h5")
    second.touch()
    status = watched(model, folder, out)
    assert [status[key] for key in COUNTS] == pytest.approx([whole[1][key] for key in COUNTS])
    assert status["problems"] == [f"a copy.h5 repeats the events of {first.name}."]
    assert (out / "alert.json").read_bytes() == alert
    with pytest.raises(GammabridgeError, match="another radius"):
        watched(model, folder, out, radius=0.1)


def test_half_a_file_counts_once_it_is_whole_and_an_empty_field_raises_no_alert(
    model, night, tmp_path
):
    subrun, out = min(night.glob("*.h5")), tmp_path / "out"
    place = {"ra": 84.06, "dec": 22.9}
    (tmp_path / subrun.name).write_bytes(subrun.read_bytes()[:1_000_000])
    status = watched(model, tmp_path, out, **place)
    assert status["subruns"] == 0 and "truncated" in status["problems"][0]
    shutil.copy(subrun, tmp_path)
    status = watched(model, tmp_path, out, **place)
    assert (status["subruns"], status["problems"], status["alert"]) == (1, [], None)
    assert not (out / "alert.json").exists()


def test_files_that_are_being_written_wait(tmp_path):
    with h5py.File(tmp_path / "open.h5", "w") as file:
        file.flush()
        (tmp_path / ".hidden.h5").touch()
        assert [(a.path.name, a.is_finished) for a in Inbox(tmp_path, 0).waiting({})] == [
            ("open.h5", False)
        ]
    assert Inbox(tmp_path, 0).waiting({})[0].is_finished
    assert not Inbox(tmp_path, 3600).waiting({})[0].is_finished
