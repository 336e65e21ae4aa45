"""Time the commands, file to file, beside the plain baseline. Prints a Markdown table."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from inputs import as_lstchain
from published import DATA

import gammabridge
from gammabridge.core.events import EventBatch
from gammabridge.image.hillas import image_parameters

HERE = Path(__file__).parent
# The launcher is small, because a child's peak memory starts from its parent's.
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def python(*arguments: object) -> list[float]:
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE
    )
    return [float(word) for word in done.stdout.split()]


def row(
    label: str, events: float, seconds: float, baseline: float = 0, kilobytes: float = 0
) -> None:
    ratio = f"{events / seconds / baseline:.1f}" if baseline else ""
    memory = f"{kilobytes / 1e6:.2f}" if kilobytes else ""
    cells = label, f"{events:,.0f}", f"{seconds:.1f}", f"{events / seconds:,.0f}", ratio, memory
    print("|", " | ".join(cells), "|", flush=True)


def command(label: str, events: float, baseline: float, *arguments: object) -> float:
    seconds, kilobytes = python(
        "-c", _MEASURE, sys.executable, "-m", "gammabridge", *arguments, "--overwrite"
    )
    if label:
        row(label, events, seconds, baseline, kilobytes)
    return seconds


def timed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_training(folder: Path, source: list[Path], small: list[Path], baseline: float) -> None:
    def train(label: str, events: float, model: str, *options: object) -> float:
        options = ("--model", model, *options, "--out", folder / model)
        return command(label, events, baseline * (model != "forest"), "train", *options)

    train("`train`, forest", 100_000, "forest", "--source", *source)
    train("`train`, physnet, 3 epochs", 3 * 9000, "physnet", "--source", *small, "--epochs", 3)
    # The difference of two lengths leaves out start-up and staging.
    for method in ("dann", "deepjdot", "deepcoral", "none"):
        adapt = ("--adapt", method, "--target", small[1]) if method != "none" else ()
        short, long = (
            train("", 0, "compact", "--source", *small, *adapt, "--epochs", n) for n in (2, 22)
        )
        row(f"training steps alone, compact, `--adapt {method}`", 20 * 9000, long - short, baseline)
    train("`train`, compact, 3 epochs", 3 * 90_000, "compact", "--source", *source, "--epochs", 3)


def time_prediction(folder: Path, source: list[Path], baseline: float) -> None:
    large, out = as_lstchain(source, folder / "lstchain.h5"), ("--out", folder / "dl2")
    for model in ("compact", "physnet", "forest"):
        command("", 0, 0, "predict", folder / model, DATA / "lstchain/real_run4192.h5", *out)
        command(
            f"`predict`, {model}, lstchain",
            100_000,
            baseline,
            "predict",
            folder / model,
            large,
            *out,
        )
    compact = ("predict", folder / "compact")
    command("`predict`, compact, two ctapipe files", 100_000, baseline, *compact, *source, *out)
    command(
        "`predict`, compact, start-up", 17, 0, *compact, DATA / "lstchain/real_run4192.h5", *out
    )
    seconds = timed(lambda: gammabridge.predict(compact[1], large, out=out[1], overwrite=True))
    row("`gammabridge.predict()`, compact, lstchain", 100_000, seconds, baseline)
    large = as_lstchain(source * 4, folder / "lstchain.h5")
    command("`predict`, compact, lstchain", 400_000, baseline, *compact, large, *out)
    command(
        "`evaluate`",
        100_000,
        0,
        "evaluate",
        *(folder / "dl2").glob("[gp]*"),
        "--out",
        folder / "scores",
    )


def time_parameters(path: Path) -> None:
    sys.path.append(str(HERE.parent / "tests"))
    from helpers import ctapipe_parameters

    with gammabridge.open_dl1(path) as dl1:
        events = EventBatch.concatenate(list(dl1.batches()))
    assert np.isfinite(
        image_parameters(events[:50])[:, 0] + ctapipe_parameters(events[:50])[:, 0]
    ).any()
    row("cleaning and parameters, one core", len(events), timed(lambda: image_parameters(events)))
    row("the same in a ctapipe loop", len(events), timed(lambda: ctapipe_parameters(events)))


def main(folder: Path) -> None:
    inference, training = python(HERE / "baseline.py")
    print(f"Plain baseline: {inference:.0f} events a second, and {training:.0f} in training.\n")
    print(
        "| What | Events | Seconds | Events a second | × baseline | Peak GB |\n"
        + "| --- " * 6
        + "|"
    )
    sizes = {"gamma-diffuse": 60_000, "proton": 40_000, "gamma": 60_000}
    for kind, events in sizes.items():
        options = ("simulate", kind, "--nsb", 2.5, "--seed", 11)
        command("", 0, 0, *options, "--events", events // 10, "--out", folder / f"small-{kind}.h5")
        command(
            f"`simulate {kind}`",
            events,
            0,
            *options,
            "--events",
            events,
            "--out",
            folder / f"{kind}.h5",
        )
    source, small = (
        [folder / f"{size}{kind}.h5" for kind in list(sizes)[:2]] for size in ("", "small-")
    )
    time_parameters(small[0])
    time_training(folder, source, small, training)
    time_prediction(folder, source, inference)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
