"""Whole simulated nights through `night`: closure, empty fields and cost.

python benchmarks/nights.py MODEL WORK [closure] [empty] [cost]
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

import gammabridge
from gammabridge.analysis.finding import Search, find
from gammabridge.io.tables import Table
from gammabridge.simulation.night import crab_flux
from gammabridge.workflows.detect import read_runs

CRAB = 83.6331, 22.0145
CRABS = 200


def simulated(kind, out, **options):
    return out if out.exists() else gammabridge.simulate(kind, out=out, **options)


def response_gammas(work):
    return simulated("gamma", work / "gammas.h5", events=80_000, seed=11, azimuth_deg=105)


def closure(model, work):
    for seed, nsb in enumerate((1, 5)):
        options = {"run_seconds": 6, "flux_multiplier": CRABS, "nsb": nsb, "seed": seed}
        night, out = simulated("night", work / f"crab-{nsb}", **options), work / f"closure-{nsb}"
        gammabridge.night(model, night, simulations=response_gammas(work), out=out)
        found = json.loads((out / "spectrum.json").read_text())
        energy = found["reference_tev"]
        flux = CRABS * 1e-4 * crab_flux(energy)
        print(
            f"{nsb} × dark, at {energy} TeV: flux over injected {found['amplitude'] / flux:.3f} ± "
            f"{found['amplitude_error'] / flux:.3f}, index {found['index']:.3f} ± "
            f"{found['index_error']:.3f}, injected {2.47 + 0.48 * np.log10(energy):.3f}"
        )


def empty(model, work):
    pixels, at_source = [], []
    for seed in range(100, 110):
        night, out = work / "empty", work / f"empty-{seed}"
        if not (out / "report.html").exists():
            options = {"run_seconds": 5, "flux_multiplier": 0, "seed": seed, "overwrite": True}
            gammabridge.night(model, gammabridge.simulate("night", out=night, **options), out=out)
        finding = find(read_runs(out / "dl3")[0], CRAB, Search(optimize=True))
        pixels.append(finding.pictures()[1].away)
        at_source.append(finding.counts().significance)
    pooled = np.concatenate(pixels)
    print(f"Ten empty fields: mean {pooled.mean():+.3f}, width {pooled.std():.3f}")
    print(f"Highest in any map {pooled.max():.1f}σ; at the source {np.round(at_source, 1)}")


def replayed(night, folder, copies):
    """Each subrun again and again, later each time by a whole number of sidereal days."""
    folder.mkdir()
    for path in sorted(night.glob("*.h5")):
        for copy in range(copies):
            with h5py.File(shutil.copyfile(path, folder / f"{copy}-{path.name}"), "r+") as file:
                for table in (
                    "dl1/event/subarray/trigger",
                    "dl0/monitoring/telescope/pointing/tel_001",
                ):
                    rows = Table(file, table).rows()
                    rows["time"][:, 0] += 86_164 * copy
                    file[table].id.write(
                        h5py.h5s.ALL, h5py.h5s.ALL, rows, file[table].id.get_type()
                    )
    return folder


def cost(model, work):
    night = work / "million"
    if not night.exists():
        replayed(simulated("night", work / "long", run_seconds=18, flux_multiplier=10), night, 10)
    events = sum(gammabridge.inspect(path)["events"] for path in night.glob("0-*")) * 10

    def seconds(name, *options):
        start, out = time.perf_counter(), work / f"cost-{name}"
        command = [sys.executable, "-m", "gammabridge", name, model, night, "--out", out, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    for name in ("predict", "night"):
        shutil.rmtree(work / f"cost-{name}", ignore_errors=True)
    alone, whole, again = seconds("predict"), seconds("night"), seconds("night")
    spectrum = seconds("night", "--simulations", response_gammas(work))
    print(f"{events:,} events: predict {alone:.1f} s, night {whole:.1f} s ({whole / alone:.2f} ×)")
    print(f"Again with nothing new {again:.1f} s; adding a response and spectrum {spectrum:.1f} s")


if __name__ == "__main__":
    for name in sys.argv[3:] or ("closure", "empty", "cost"):
        {"closure": closure, "empty": empty, "cost": cost}[name](sys.argv[1], Path(sys.argv[2]))
