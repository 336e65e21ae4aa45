"""Gamma efficiency at a fixed cut and at a fixed background, with one gamma in 10,000.

python benchmarks/label_shift.py FOLDER, the finished folder of `study label-shift --preset full`.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import gammabridge
from gammabridge.core.parallel import ordered_map
from gammabridge.workflows.studies.config import load_study
from gammabridge.workflows.studies.plan import plan

cells = plan(load_study("label-shift", "full", {}), Path(sys.argv[1]))
cells = [cell for cell in cells if cell.condition == "gammas-1e-4"]
found = defaultdict(list)
with tempfile.TemporaryDirectory() as work:
    store = cells[0].test.data.open(Path(work))
    is_gamma = store.header.labels().is_gamma
    for cell in cells:
        batches = ordered_map(gammabridge.load_model(cell.job.model_path).predict, store.batches())
        gammaness = np.concatenate([batch.gammaness for batch in batches])
        gammas, protons = gammaness[is_gamma], gammaness[~is_gamma]
        at_background = (gammas > np.quantile(protons, 0.9)).mean()
        found[cell.scenario].append([(gammas > 0.5).mean(), (protons > 0.5).mean(), at_background])
print("scenario: gammas above 0.5, protons above 0.5, gammas where 10% of the protons pass")
for scenario, seeds in found.items():
    pairs = zip(np.mean(seeds, axis=0), np.ptp(seeds, axis=0) / 2, strict=True)
    print(f"{scenario}:", ", ".join(f"{mean:.3f} ± {half:.3f}" for mean, half in pairs))
