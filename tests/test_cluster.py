import os
import shutil
import signal
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import events_of, rows_of

import gammabridge
from gammabridge import GammabridgeError, GammabridgeWarning
from gammabridge.core.cluster import cluster_map, connected
from gammabridge.core.errors import warn
from gammabridge.io.dl2 import read_dl2


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


def assert_same_results(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_equal(vars(read_dl2(a).predictions), vars(read_dl2(b).predictions))


def test_predict_is_the_same_although_a_worker_is_killed(client, model, night, tmp_path):
    expected = gammabridge.predict(model, night, out=tmp_path / "alone")
    victim, done_at_kill = min(client.run(os.getpid).values()), []

    def kill():
        while not (done := list(tmp_path.glob("shared/*.h5"))):
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        done_at_kill.extend(done)

    threading.Thread(target=kill, daemon=True).start()
    found = gammabridge.predict(model, night, out=tmp_path / "shared", scheduler=client)
    assert 0 < len(done_at_kill) < len(found)
    assert_same_results(found, expected)
    assert sorted((tmp_path / "shared").iterdir()) == found


def test_simulations_are_the_same(client, small_source, tmp_path):
    address = client.scheduler.address
    path = gammabridge.simulate("proton", events=600, seed=3, out=tmp_path / "p", scheduler=address)
    np.testing.assert_array_equal(events_of(path).charge_pe, events_of(small_source[1]).charge_pe)


@pytest.mark.slow
def test_a_night_with_relative_paths_and_a_damaged_subrun(
    client, model, night, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(night, "night")
    (tmp_path / "night/broken.h5").write_text("no")
    with pytest.raises(GammabridgeError, match=r"broken.h5 is not an HDF5 file"):
        gammabridge.night(model, "night", out="out", optimize=False, scheduler=client)
    assert len(list(tmp_path.glob("out/dl2/*.h5"))) == len(list(night.glob("*.h5")))
    assert (tmp_path / "out/detection.json").exists()


def test_a_study_is_the_same(client, small_source, test_set, tmp_path):
    (tmp_path / "s.yaml").write_text("scenarios: {a: {model: {name: forest, trees: 2}}}")
    options = {"source": small_source, "test": test_set}
    alone = gammabridge.study(tmp_path / "s.yaml", out=tmp_path / "alone", **options)
    shared = gammabridge.study(tmp_path / "s.yaml", out=tmp_path / "b", scheduler=client, **options)
    assert rows_of(alone) == rows_of(shared) != []
    (costs,) = rows_of(tmp_path / "b/costs.csv")
    assert float(costs["events_per_core_second"]) > 0 < float(costs["training_core_seconds"])


def test_local_workers_pass_their_warnings_on():
    with connected("1"), pytest.warns(GammabridgeWarning, match="careful"):
        assert list(cluster_map(warn, ["careful"])) == [None]


def test_slurms_settings_reach_sbatch(tmp_path, monkeypatch):
    for name in ("sbatch", "scancel"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncat "$1" >> {tmp_path}/scripts 2>&-\necho 7\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    settings = "jobs: 2\ncores: 4\nmemory: 4GB\nqueue: short\nscheduler_options: {host: 127.0.0.1}"
    (tmp_path / "slurm.yaml").write_text(settings)
    with connected(tmp_path / "slurm.yaml"):
        scripts = (tmp_path / "scripts").read_text()
    assert scripts.count("#SBATCH -p short") == 2 and sys.executable in scripts
    assert "tls://" in scripts and "--nthreads 1" in scripts


def test_a_wrong_scheduler_is_named(model, test_set, tmp_path):
    with pytest.raises(GammabridgeError, match="'slurm' is no scheduler"):
        gammabridge.predict(model, test_set, out=tmp_path, scheduler="slurm")
