"""Where calibration events and flashes rank among showers: anomalies.py MODEL SHOWERS_DL1."""

import sys
from dataclasses import replace

import numpy as np
from published import DATA

import gammabridge
from gammabridge.core.events import EventBatch
from gammabridge.instrument.lattice import lattice_of
from gammabridge.simulation.config import Conditions
from gammabridge.simulation.readout import build_readout, read_out

N_FLASHES = 200


def flashes(like: EventBatch, peak_pe: float, radius_deg: float) -> EventBatch:
    """Light that arrives at once, around a random place, read out by the simulated camera."""
    rng, lattice = np.random.default_rng(0), lattice_of(like.camera)
    charge, time = np.empty((2, N_FLASHES, like.camera.n_pixels), np.float32)
    for event in range(N_FLASHES):
        x, y = rng.uniform(-1.5, 1.5, 2)
        apart2 = (lattice.x_deg - x) ** 2 + (lattice.y_deg - y) ** 2
        light = rng.poisson(peak_pe * np.exp(-apart2 / radius_deg**2 / 2)).astype(np.float32)
        read_out(
            rng, build_readout(Conditions()), light, 0 * light, 0.0, charge[event], time[event]
        )
    return replace(like[:N_FLASHES], charge_pe=charge, peak_time_ns=time)


def main(path: str, showers: str) -> None:
    model = gammabridge.load_model(path)
    with gammabridge.open_dl1(showers) as dl1:
        usual = np.concatenate([model.predict(events).anomaly for events in dl1.batches()])
        like = dl1.streams[0].read(0)[1]
    for radius_deg in (100, 1.5, 0.5):
        for peak_pe in (3, 10, 30, 100):
            scores = model.predict(flashes(like, peak_pe, radius_deg)).anomaly
            share = (scores > np.quantile(usual, 0.99)).mean()
            print(f"{peak_pe} p.e. over {radius_deg}°: {share:.0%} above 99% of the showers")
    with gammabridge.open_dl1(DATA / "lstchain/real_run4192.h5") as dl1:
        (real,) = dl1.batches()
    scores = model.predict(real).anomaly
    ranks = (scores[:, None] > usual).mean(axis=1)
    print(f"Run 4192: flat field {scores[real.event_type == 0]}, at {ranks[real.event_type == 0]}")
    print(f"Its showers: up to {scores[real.is_shower].max():.2f}.")
    print(f"99% of the simulated ones: up to {np.quantile(usual, 0.99):.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
