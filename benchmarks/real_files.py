"""Score a model on CORSIKA showers, and its fast path against PyTorch: real_files.py MODEL."""

import sys

import numpy as np
from published import DATA

import gammabridge
from gammabridge.core.events import EventBatch
from gammabridge.instrument.frames import separation_deg
from gammabridge.workflows.simulate import production_of, simulation_run


def main(path: str) -> None:
    model = gammabridge.load_model(path)
    with gammabridge.open_dl1(DATA / "lstchain/mc_gammas.h5") as dl1:
        events = EventBatch.concatenate(list(dl1.batches()))
    found, truth = model.predict(events), events.labels()
    theta = separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad)
    print(
        "| Shower (TeV) | Images | Direction error (°) | Energy over true | Gammaness |\n"
        + "| --- " * 5
        + "|"
    )
    for energy in np.unique(truth.energy_tev):
        rows = (truth.energy_tev == energy) & (found.intensity_pe > 200)
        medians = (np.median(v[rows]) for v in (theta, found.energy_tev / energy, found.gammaness))
        print(f"| {energy:.2f} | {rows.sum()} |", " | ".join(f"{v:.2f}" for v in medians), "|")

    run = simulation_run(production_of("gamma-diffuse", events=10_000, seed=99))
    events = EventBatch.concatenate(list(run.batches()))
    fast, exact = model.predict(events), gammabridge.load_model(path, "torch").predict(events)
    differences = {
        "energy": np.abs(fast.energy_tev / exact.energy_tev - 1),
        "degrees": separation_deg(fast.alt_rad, fast.az_rad, exact.alt_rad, exact.az_rad),
        "gammaness": np.abs(fast.gammaness - exact.gammaness),
    }
    print(
        "\nLargest difference from PyTorch:",
        {k: f"{np.nanmax(v):.1e}" for k, v in differences.items()},
    )


if __name__ == "__main__":
    main(sys.argv[1])
