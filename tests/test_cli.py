import json
import resource
import subprocess
import sys

import pytest

import gammabridge
from gammabridge.cli import main


def run(*arguments, **options):
    command = [sys.executable, "-m", "gammabridge", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def call(*arguments):
    with pytest.raises(SystemExit) as exit_:
        main([str(argument) for argument in arguments])
    assert exit_.value.code == 0


def test_the_commands_chain(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, kind in enumerate(("gamma-diffuse", "proton", "proton")):
        call("simulate", kind, "--events", 1000, "--seed", seed, "--out", f"é {seed}.h5")
    call("train", "--source", "é 0.h5", "é 1.h5", "--target", "é 2.h5", "--epochs", 1, "--out", "m")
    call("predict", "m", ".", "--out", "dl2")
    call("evaluate", "dl2", "--out", "scores")
    assert (tmp_path / "scores/report.html").exists()
    capsys.readouterr()
    call("inspect", "é 0.h5", "--json")
    assert json.loads(capsys.readouterr().out)["events"] == 1000
    call("inspect", "m")
    assert "tune: true" in capsys.readouterr().out


def test_a_mistake_is_one_line_without_a_traceback(model, tmp_path):
    result = run("predict", model, tmp_path / "nothing.h5", "--out", tmp_path)
    assert result.returncode == 1
    assert result.stderr == f"Error: {tmp_path / 'nothing.h5'} does not exist. Check the path.\n"


@pytest.mark.parametrize("command", ["simulate", "predict"])
def test_a_write_that_fails_midway_leaves_nothing(model, test_set, tmp_path, command):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    arguments = {"simulate": ["gamma", "--events", 500], "predict": [model, test_set[0]]}[command]
    result = run(command, *arguments, "--out", tmp_path / "out", preexec_fn=limit_file_size)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot write") and result.stderr.count("\n") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_the_demo_leaves_a_model_for_real_dark_nights(data, tmp_path):
    call("demo", "--preset", "debug", "--out", tmp_path / "demo")
    assert sorted(path.name for path in (tmp_path / "demo").iterdir()) == [
        "model.safetensors",
        "report.html",
        "results.csv",
    ]
    assert (tmp_path / "demo/report.html").read_text().count("<img") == 3
    real = data / "lstchain/real_run4192.h5"
    (dl2,) = gammabridge.predict(tmp_path / "demo/model.safetensors", real, out=tmp_path)
    found = gammabridge.inspect(dl2)
    assert (found["events"], found["reconstructed"], found["provenance"]["warnings"]) == (
        17,
        16,
        [],
    )
