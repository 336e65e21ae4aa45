"""Where calibration events and flashes rank among showers: anomalies.py MODEL SHOWERS_DL1."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from published import DATA

import gammabridge


def main(path: str, showers: str) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from helpers import flashes

    model = gammabridge.load_model(path)
    with gammabridge.open_dl1(showers) as dl1:
        usual = np.concatenate([model.predict(events).anomaly for events in dl1.batches()])
        like = dl1.streams[0].read(0)[1]
    for spread_ns, radius_deg in product((0, 20), (100, 1.5, 0.5, 0.25)):
        made = (flashes(like, peak_pe, radius_deg, spread_ns) for peak_pe in (3, 10, 30, 100))
        shares = ((model.predict(one).anomaly > np.quantile(usual, 0.99)).mean() for one in made)
        print(f"| {radius_deg}° | {spread_ns} ns |", *(f"{share:.0%} |" for share in shares))
    with gammabridge.open_dl1(DATA / "lstchain/real_run4192.h5") as dl1:
        (real,) = dl1.batches()
    scores = model.predict(real).anomaly
    ranks = (scores[:, None] > usual).mean(axis=1)
    print(f"Run 4192: flat field {scores[real.event_type == 0]}, at {ranks[real.event_type == 0]}")
    print(f"Its showers: up to {scores[real.is_shower].max():.2f}.")
    print(f"99% of the simulated ones: up to {np.quantile(usual, 0.99):.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
