"""Kills, full disks, rival runs and oversized inputs."""

import copy
import json
import resource
import subprocess
import sys
import time
from dataclasses import replace

import h5py
import numpy as np
import pytest
import yaml
from helpers import agreement, events_of
from safetensors.numpy import save_file

import gammabridge
from gammabridge import GammabridgeError
from gammabridge.core.config import read_yaml
from gammabridge.core.files import atomic_output
from gammabridge.io import layout
from gammabridge.io.dl2 import read_dl2
from gammabridge.reconstruction.model_file import read_model, write_model
from gammabridge.training.config import Recipe
from gammabridge.workflows.studies.config import load_study
from gammabridge.workflows.studies.plan import plan

NIGHT = ["simulate", "night", "--run-seconds", "0.6", "--flux-multiplier", "300", "--runs", "3"]


def command(*arguments):
    return [sys.executable, "-m", "gammabridge", *map(str, arguments)]


def limited(kind, size, *arguments):
    return subprocess.run(
        command(*arguments),
        preexec_fn=lambda: resource.setrlimit(kind, (size, size)),
        capture_output=True,
        text=True,
    )


def kill_when(pattern, folder, *arguments):
    with subprocess.Popen(command(*arguments)) as process:
        while process.poll() is None and not list(folder.glob(pattern)):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -9


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    out = tmp_path_factory.mktemp("night")
    subprocess.run(command(*NIGHT, "--out", out), check=True)
    return out


@pytest.mark.slow
def test_a_killed_simulation_shows_nothing_and_runs_again(night, tmp_path):
    kill_when(".unfinished/*Run00002*", tmp_path, *NIGHT, "--out", tmp_path)
    assert not list(tmp_path.glob("*.h5"))
    subprocess.run(command(*NIGHT, "--out", tmp_path), check=True)
    assert files_in(tmp_path) == files_in(night)
    first, second = (
        events_of(folder / "dl1_LST-1.Run00002.0000.h5") for folder in (night, tmp_path)
    )
    np.testing.assert_array_equal(first.charge_pe, second.charge_pe)


def test_a_killed_predict_goes_on_where_it_was(model, night, tmp_path):
    arguments = "predict", model, night, "--out", tmp_path / "out"
    kill_when("out/dl2*", tmp_path, *arguments)
    subprocess.run(command(*arguments), check=True)
    whole = gammabridge.predict(model, night, out=tmp_path / "whole")
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")
    for path in whole:
        assert (
            agreement(*(read_dl2(p).predictions for p in (path, tmp_path / "out" / path.name))) == 1
        )


@pytest.mark.slow
def test_a_night_survives_kills_and_a_full_disk(model, night, tmp_path):
    out = tmp_path / "out"
    arguments = "night", model, night, "--out", out
    kill_when("dl2/.*Run00002*", out, *arguments)
    full = limited(resource.RLIMIT_FSIZE, 60_000, *arguments)
    assert full.returncode == 1 and "Cannot write" in full.stderr and "Traceback" not in full.stderr
    kill_when("dl3/*Run00002*", out, *arguments)
    assert not (out / "report.html").exists() and not (out / "dl3/hdu-index.fits.gz").exists()
    gammabridge.night(model, night, out=out)
    gammabridge.night(model, night, out=tmp_path / "whole")
    assert files_in(out) == files_in(tmp_path / "whole")
    resumed, whole = (
        json.loads((f / "detection.json").read_text()) for f in (out, tmp_path / "whole")
    )
    assert resumed["runs"] == whole["runs"]


@pytest.mark.parametrize("name", ["simulate", "train", "predict", "study"])
@pytest.mark.slow
def test_a_full_disk_is_named_and_leaves_no_result(model, small_source, tmp_path, name):
    arguments = {
        "simulate": ["gamma", "--events", 500, "--out", tmp_path / "g.h5"],
        "train": ["--source", *small_source, "--out", tmp_path / "m.safetensors"],
        "predict": [model, *small_source, "--out", tmp_path],
        "study": ["paper", "--preset", "debug", "--out", tmp_path],
    }[name]
    ended = limited(resource.RLIMIT_FSIZE, 100_000, name, *arguments)
    assert (
        ended.returncode == 1 and "Cannot write" in ended.stderr and "Traceback" not in ended.stderr
    )
    assert [name for name in files_in(tmp_path) if not name.endswith(".lock")] == []


def test_two_writers_of_one_file_leave_one_whole(tmp_path):
    (tmp_path / ".a.0badf00d.partial").write_text("of a killed run")
    with atomic_output(tmp_path / "a") as first, first.open("w") as file:
        file.write("fir")
        with atomic_output(tmp_path / "a") as second:
            second.write_text("second")
        file.write("st")
    assert files_in(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "first"


@pytest.mark.slow
def test_a_second_night_in_one_folder_is_turned_away(model, night, tmp_path):
    with subprocess.Popen(command("night", model, night, "--out", tmp_path)) as first:
        while first.poll() is None and not (tmp_path / ".night.json").exists():
            time.sleep(0.01)
        with pytest.raises(GammabridgeError, match="Another run is working"):
            gammabridge.night(model, night, out=tmp_path)
    assert first.returncode == 0


@pytest.mark.parametrize(
    ("table", "rows", "pixels", "message"),
    [
        (layout.LST_PARAMETERS, 10**9, 1, "over the limit of 12,000,000"),
        (layout.LST_IMAGES, 17, 3_000_000, "far larger than any camera's"),
        (f"{layout.CAMERAS}/geometry_LSTCam", 5_000_000, 1, "over the limit of 20,000"),
        (layout.LAYOUT, 5_000_000, 1, "over 500 telescopes"),
    ],
)
def test_an_oversized_file_is_refused_under_a_memory_cap(copy_of, table, rows, pixels, message):
    path = copy_of("lstchain/real_run4192.h5")
    with h5py.File(path, "r+") as file:
        old = file[table].dtype
        wide = [(n, "f4", (pixels,)) if old[n].shape else (n, old[n]) for n in old.names]
        del file[table]
        file.create_dataset(table, (rows,), np.dtype(wide), chunks=(1,))
    ended = limited(resource.RLIMIT_DATA, 1 << 30, "inspect", path)
    assert ended.returncode == 1 and message in ended.stderr


def test_a_config_that_expands_without_end_is_refused(tmp_path):
    lines = ["a0: &a0 [x, x]", *(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60))]
    for text in ("\n".join(lines), "a: &a [*a]"):
        (tmp_path / "c.yaml").write_text(text)
        with pytest.raises(GammabridgeError, match="over 100,000 values"):
            read_yaml(tmp_path / "c.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_as_people_save_it(small_source, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOME", str(small_source[0].parent))
    text = f"source: ~/{small_source[0].name}\ntest: [{{simulate: gamma, events: 2e3}}]\n"
    text += "scale: 5E-1\nscenarios:\n  é: {learning_rate: 1e-3}\n"
    (tmp_path / "s.yaml").write_text(text, encoding, newline="\r\n")
    (cell,) = plan(load_study(tmp_path / "s.yaml", None, {}), tmp_path)
    assert (
        cell.job.source.files == (small_source[0],) and cell.test.data.productions[0].events == 1000
    )
    assert (cell.scenario, cell.job.recipe.learning_rate) == ("é", 0.001)


def mutated(values, rng):
    """A copy with one value somewhere replaced or removed."""
    values = part = copy.deepcopy(values)
    while True:
        key = list(part if isinstance(part, dict) else range(len(part)))[rng.integers(len(part))]
        if not (isinstance(part[key], dict | list) and part[key] and rng.random() < 0.8):
            break
        part = part[key]
    choices = [None, -1, 1e300, "x", "", [], {}, [[1]], {"name": 1}, {1: 2}, True, "removed"]
    part[key] = choices[rng.integers(len(choices))]
    if part[key] == "removed":
        del part[key]
    return values


def test_no_config_ends_in_a_traceback(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    recipe = Recipe(adapt="cdann", model="compact-cbn").model_dump()
    study = load_study("detection", "debug", {}).model_dump(mode="json", exclude_unset=True)
    study |= {
        "scenarios": {"a": recipe | {"only": ["moon-5"]}},
        "preset": "p",
        "presets": {"p": {"scale": 1}},
    }
    del study["scenarios"]["a"]["seed"]
    for trial in range(600):
        text = bytearray(yaml.safe_dump(mutated(study, rng) if trial % 3 else study).encode())
        for place in rng.integers(len(text), size=0 if trial % 3 else 2):
            text[place] = rng.choice(list(b"[]{}:,&*!|>'\"%@`#\t\n\0\xff-?9"))
        (tmp_path / "s.yaml").write_bytes(text)
        try:
            plan(load_study(tmp_path / "s.yaml", None, {}), tmp_path)
        except GammabridgeError:
            refused += 1
    assert 400 < refused < 600


@pytest.mark.parametrize("name", ["format-1-compact", "format-1-forest"])
def test_no_model_header_ends_in_a_traceback(name, data, tmp_path, request):
    file = read_model(request.path.parent / f"released/{name}.safetensors")
    header = {key: value for key, value in file.header.items() if key != "history"}
    rng, refused, events = np.random.default_rng(0), 0, events_of(data / "lstchain/mc_gammas.h5")
    for trial in range(200):
        arrays = dict(file.arrays)
        if trial % 4 == 0:
            key = rng.choice(sorted(k for k in arrays if "weights" not in k))
            arrays[key] = arrays[key][..., : rng.integers(arrays[key].shape[-1])]
        changed = mutated(header, rng) if trial % 4 else header
        write_model(replace(file, path=tmp_path / "m", header=changed, arrays=arrays))
        try:
            json.dumps(gammabridge.inspect(tmp_path / "m"))
            gammabridge.load_model(tmp_path / "m").predict(events)
        except GammabridgeError:
            refused += 1
    assert 40 < refused < 200


def test_a_model_of_a_newer_format_says_so(tmp_path):
    save_file({"a": np.zeros(1)}, tmp_path / "m", {"gammabridge": "{}", "format_version": "2"})
    with pytest.raises(GammabridgeError, match=r"format 2.*Upgrade"):
        gammabridge.load_model(tmp_path / "m")
