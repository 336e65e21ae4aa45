"""Time every command and its Python function beside the plain baseline. Prints Markdown tables."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from inputs import CRAB_DEG, as_lstchain, events_in, repeated

HERE = Path(__file__).parent
MOST_FOR_OTHERS, PHYSNET_EVENTS = 100_000, 20_000  # more would take a quarter of an hour
SMALL_FILES, SMALL_EVENTS = 100, 1000
PLACE = "--ra", CRAB_DEG[0], "--dec", CRAB_DEG[1]


def python(*arguments: object) -> list[float]:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [float(word) for word in done.stdout.split()]


class Table:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.inference, self.training = python(HERE / "baseline.py")
        print(f"Baseline: {self.inference:.0f} events a second, {self.training:.0f} in training.\n")
        names = "Events", "Command (s)", "Function (s)", "Events a second", "× baseline", "Peak GB"
        print("| What |", " | ".join(names), "|\n" + "| --- " * 7 + "|")

    def run(self, remark: str | None, events: int, *arguments: object, out: str = "") -> Path:
        """A `remark` of None makes no row."""
        start, name = time.perf_counter(), arguments[0]
        written = ("--out", self.folder / out, "--overwrite") if out else ()
        inside_s, kilobytes = python(HERE / "timed.py", *arguments, *written)
        whole_s = time.perf_counter() - start
        rate, baseline = events / whole_s, self.training if name == "train" else self.inference
        cells = f"`{name}`{remark}", f"{events:,}", f"{whole_s:.1f}", f"{inside_s:.1f}"
        cells += f"{rate:,.0f}", f"{rate / baseline:.1f}", f"{kilobytes / 1e6:.2f}"
        if remark is not None:
            print(
                "|", " | ".join(cell if events or cell.strip("0.") else "" for cell in cells), "|"
            )
        sys.stdout.flush()
        return self.folder / out


def time_commands(table: Table, n_events: int, models: dict[str, Path], subrun: Path) -> None:
    run, compact, folder = table.run, models["compact"], table.folder
    n_protons = max(n_events // 20, 500)
    gammas = run("", n_events, "simulate", "gamma-diffuse", "--events", n_events, out="g.h5")
    protons = run(None, 0, "simulate", "proton", "--events", n_protons, out="p.h5")
    options = "--source", gammas, protons, "--epochs", 1
    run(", one epoch", round(0.9 * (n_events + n_protons)), "train", *options, out="model")
    dl2 = run(", ctapipe", n_events, "predict", compact, gammas, out="dl2") / "g.dl2.h5"
    run("", n_events, "evaluate", dl2, out="scores")
    run("", n_events, "irf", dl2, out="irf")
    gammas.unlink()

    (night := folder / "night").mkdir(exist_ok=True)
    path = repeated(subrun, n_events, night / "dl1.h5")
    for name, model in reversed(models.items()):
        if name == "compact" or (name != "physnet" and n_events <= MOST_FOR_OTHERS):
            dl2 = run(f", lstchain, `{name}`", n_events, "predict", model, path, out="real")
    dl3 = run("", n_events, "dl3", dl2, out="dl3")
    run("", n_events, "detect", dl3, *PLACE, out="detection")
    run("", n_events, "inspect", path)
    run("", n_events, "diagnose", compact, path, out="diagnosis")
    run("", n_events, "explain", compact, path, out="explained")
    run("", n_events, "night", compact, night, *PLACE, "--keep-failed", out=f"night-{n_events}")
    at_once = "--settle-seconds", 0, "--stop-after-idle", 0
    run("", n_events, "watch", compact, night, *PLACE, *at_once, out="watched")
    shutil.rmtree(night)


def time_small_files(table: Table, compact: Path, subrun: Path) -> None:
    (many := table.folder / "many").mkdir(exist_ok=True)
    first = repeated(subrun, SMALL_EVENTS, many / "0.h5")
    for copy in range(1, SMALL_FILES):
        shutil.copyfile(first, many / f"{copy}.h5")
    remark, n_events = f", {SMALL_FILES} lstchain files", SMALL_FILES * SMALL_EVENTS
    table.run(remark, n_events, "predict", compact, many, out="many-dl2")
    shutil.rmtree(many)


def main(folder: Path, sizes: list[int]) -> None:
    table = Table(folder)
    run = table.run
    source = [
        run(None, 0, "simulate", kind, "--events", 6000, "--seed", 11, out=f"{kind}.h5")
        for kind in ("gamma-diffuse", "proton")
    ]
    # Speed does not depend on how well a network has learned.
    epochs = {"compact": 5, "prime": 0.1, "physnet": 0.1, "forest": 1}
    few = [
        run(None, 0, "simulate", kind, "--events", 300, out=f"few-{kind}.h5")
        for kind in ("gamma-diffuse", "proton")
    ]
    models = {
        name: run(
            None,
            0,
            "train",
            "--source",
            *(few if n < 1 else source),
            "--model",
            name,
            "--epochs",
            n,
            out=name,
        )
        for name, n in epochs.items()
    }
    subrun = as_lstchain(events_in(source[::-1], 7500), folder / "subrun.h5")
    for n_events in sizes:
        time_commands(table, n_events, models, subrun)
    path = repeated(subrun, PHYSNET_EVENTS, folder / "few.h5")
    run(", lstchain, `physnet`", PHYSNET_EVENTS, "predict", models["physnet"], path, out="few")
    time_small_files(table, models["compact"], subrun)
    run("", 0, "export", models["compact"], out="model.onnx")
    run(" `paper`, debug", 0, "study", "paper", "--preset", "debug", out="study")
    run(", debug", 0, "demo", "--preset", "debug", out="demo")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gammabridge", "--help"], check=True, capture_output=True)
    print(f"\n`--help`: {time.perf_counter() - start:.2f} s\n", flush=True)
    subprocess.run([sys.executable, HERE / "stages.py", subrun, *models.values()], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().sizes)
