"""Feed `watch` at LST-1's top trigger rate: watching.py MODEL SIMULATED_SUBRUN [MINUTES].

Three copies of the subrun, in lstchain's layout, arrive in turn under new names and times.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from inputs import CRAB_DEG, TRIGGER_HZ, as_lstchain, events_in, taken_at

SUBRUN_EVENTS = 53_000


def main(folder: Path, model: str, simulated: str, minutes: str = "10") -> None:
    inbox, out = folder / "inbox", folder / "out"
    inbox.mkdir()
    spare = [as_lstchain(events_in([Path(simulated)], SUBRUN_EVENTS), folder / "0.h5")]
    spare += [Path(shutil.copyfile(spare[0], folder / f"{copy}.h5")) for copy in (1, 2)]
    command = ["watch", model, inbox, "--ra", CRAB_DEG[0], "--dec", CRAB_DEG[1], "--out", out]
    watcher = subprocess.Popen([sys.executable, "-m", "gammabridge", *map(str, command)])
    while not (out / "status.json").exists():
        time.sleep(0.1)
    period_s, start_s = SUBRUN_EVENTS / TRIGGER_HZ, time.time() + 2
    n_subruns = int(60 * float(minutes) / period_s) + 1
    arrived: list[tuple[Path, float]] = []
    delays, backlogs, prepared = [], [], None
    while len(delays) < n_subruns:
        if prepared is None and spare and len(arrived) < n_subruns:
            prepared = taken_at(spare.pop(), len(arrived) * period_s)
        due_s = start_s + len(arrived) * period_s
        if prepared is not None and time.time() >= due_s:
            name = f"dl1_LST-1.Run04192.{len(arrived):04d}.h5"
            arrived.append((prepared.rename(inbox / name), due_s))
            prepared = None
        status = json.loads((out / "status.json").read_bytes())
        backlogs.append(status["backlog"])
        for path, since_s in arrived[len(delays) : status["subruns"]]:
            delays.append(time.time() - since_s)
            spare.append(path.rename(folder / path.name))
        if status["problems"] or watcher.poll() is not None:
            watcher.kill()
            sys.exit(f"watch failed: {status['problems']}")
        time.sleep(0.05)
    lines = Path(f"/proc/{watcher.pid}/status").read_text().splitlines()
    peak_kb = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
    watcher.terminate()
    watcher.wait()
    print(
        f"{status['events']:,} events in {n_subruns} subruns. From arrival to the page: median "
        f"{np.median(delays):.1f} s, longest {max(delays):.1f} s. Longest backlog: "
        f"{max(backlogs)}. Peak memory: {peak_kb / 1e6:.2f} GB."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
