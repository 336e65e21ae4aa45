"""Whether `diagnose` flags the shifts that cost something, and spares clean runs.

python benchmarks/diagnosis.py MOONLIGHT WORK, where MOONLIGHT is that study's finished folder.
"""

import csv
import json
import sys
from pathlib import Path

import gammabridge
from gammabridge.analysis.merit import Figure
from gammabridge.analysis.results import Result, curves, mean_over_bins
from gammabridge.workflows.studies.config import load_study
from gammabridge.workflows.studies.plan import plan

CLEAN_RUNS, EVENTS = 60, 8000
METRICS = "energy_resolution", "energy_bias", "angular_resolution", "auc"


def costs(rows, condition):
    """Of going unadapted, over `matched`: in the resolutions and 1 − AUC, and in energy scale."""
    own = [
        Result(
            r["scenario"],
            r["seed"],
            Figure(r["metric"], r["axis"], *(float(r[k]) for k in Figure._fields[2:])),
        )
        for r in rows
        if r["condition"] == condition
    ]
    for metric in METRICS:
        lost, best = (
            mean_over_bins(curves(own, metric)[s], metric).mean() for s in ("unadapted", "matched")
        )
        yield {"energy_bias": lost - best, "auc": (1 - lost) / (1 - best) - 1}.get(
            metric, lost / best - 1
        )


def diagnosed(model, work, seed, **conditions):
    options = {"events": EVENTS, "spectral_index": -2.62, "min_intensity_pe": 50, "seed": seed}
    run = gammabridge.simulate(
        "proton", out=work / "run.h5", overwrite=True, **options, **conditions
    )
    (found,) = json.loads(gammabridge.diagnose(model, run, out=work, overwrite=True).read_text())[
        "runs"
    ]
    return found["verdict"], [
        f"{c['name']} {c['colour']}" for c in found["checks"] if c["colour"] != "green"
    ]


def main(study_folder, work):
    study, model = load_study("moonlight", "full", {}), work / "unadapted.safetensors"
    if not model.exists():  # the study's own, with the simulations that `diagnose` needs
        job = next(cell.job for cell in plan(study, study_folder) if cell.scenario == "unadapted")
        gammabridge.train(from_model=job.start.model_path, steps=job.recipe.steps, out=model)
    with (study_folder / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    for seed, (name, shift) in enumerate(study.conditions.items(), 500):
        lost = ", ".join(f"{cost:+.0%}" for cost in costs(rows, name))
        print(name, lost, *diagnosed(model, work, seed, **shift.simulated), flush=True)
    clean = [diagnosed(model, work, seed) for seed in range(600, 600 + CLEAN_RUNS)]
    print(
        f"Of {CLEAN_RUNS} clean runs, not trusted: {[run for run in clean if run[0] != 'trusted']}"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
