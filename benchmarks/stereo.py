"""The tables of docs/stereo.md, from a finished `study stereo`.

python benchmarks/stereo.py methods STUDY
python benchmarks/stereo.py drop-out MODEL ARRAY_GAMMAS.h5
python benchmarks/stereo.py speed MODEL ARRAY.h5 SINGLE_MODEL SINGLE.h5
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gammabridge
from gammabridge.analysis.merit import Figure, Outcomes, figures_of_merit, outcomes
from gammabridge.analysis.results import Result, curves
from gammabridge.io.array_stream import ArrayStream

METRICS = "angular_resolution", "energy_resolution", "auc"
RANGE_TEV = 0.05, 1.05  # the seven bins whose centres lie from 63 GeV to 1 TeV


def results_in(path: Path) -> list[Result]:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    numbers = "bin_low", "bin_high", "value", "n_events"
    return [
        Result(
            f"{row['scenario']} ({row['condition']})",
            int(row["seed"]),
            Figure(row["metric"], row["axis"], *(float(row[key]) for key in numbers)),
        )
        for row in rows
    ]


def in_range(results: list[Result], metric: str, min_gammas: int = 1000) -> dict[str, np.ndarray]:
    """(seed, bin) for each scenario."""
    found = curves(results, metric).items()
    return {name: c.values[:, c.well_filled(*RANGE_TEV, min_gammas)] for name, c in found}


def methods(study: str) -> None:
    results, errors = (results_in(Path(study, name)) for name in ("results.csv", "errors.csv"))
    for name in in_range(results, "auc"):
        cells = []
        for metric in METRICS:
            values, error = (in_range(rows, metric)[name] for rows in (results, errors))
            spread = f" (seeds {np.ptp(values.mean(axis=1)):.4f})" * (len(values) > 1)
            cells.append(f"{values.mean():.4f} ± {np.linalg.norm(error) / error.size:.4f}{spread}")
        print("|", " | ".join([name, *cells]), "|")


def drop_out(model: str, gammas: str) -> None:
    """On the events that all four telescopes saw, so that each row has the same showers."""
    reconstructor = gammabridge.load_model(model)
    kept = [(1, 2, 3, 4), (2, 3, 4), (1, 3, 4), (1, 2, 4), (1, 2, 3), (1, 3), (1, 2), (1,)]
    found: dict[tuple[int, ...], list[Outcomes]] = {tel_ids: [] for tel_ids in kept}
    with gammabridge.open_dl1(gammas) as dl1:
        for array in ArrayStream(dl1).arrays():
            array = array[array.multiplicity == 4]
            for tel_ids, parts in found.items():
                predictions = reconstructor.predict_any(array.only(tel_ids))
                parts.append(outcomes(predictions, array.events().labels()))
    for tel_ids, parts in found.items():
        results = [Result("", 0, f) for f in figures_of_merit(Outcomes.concatenate(parts))]
        cells = (f"{in_range(results, metric, 100)[''].mean():.3f}" for metric in METRICS[:2])
        print("|", " | ".join([", ".join(map(str, tel_ids)), *cells]), "|")


def speed(*models_and_files: str) -> None:
    """Whole commands, in turns, and the best of three."""
    pairs = list(zip(models_and_files[::2], models_and_files[1::2], strict=True))
    seconds = np.zeros((3, len(pairs)))
    with tempfile.TemporaryDirectory() as out:
        for turn, index in np.ndindex(seconds.shape):
            command = "-m", "gammabridge", "predict", *pairs[index], "--out", out, "--overwrite"
            start = time.perf_counter()
            subprocess.run([sys.executable, *command], check=True, capture_output=True)
            seconds[turn, index] = time.perf_counter() - start
    for (model, file), best in zip(pairs, seconds.min(axis=0), strict=True):
        images = sum(own["images"] for own in gammabridge.inspect(file)["telescopes"])
        print(f"| {Path(model).stem} | {images:,} | {best:.1f} | {images / best:,.0f} |")


if __name__ == "__main__":
    {"methods": methods, "drop-out": drop_out, "speed": speed}[sys.argv[1]](*sys.argv[2:])
