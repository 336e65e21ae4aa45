"""How well the label-free estimate picks a checkpoint, beside the target's true loss.

python benchmarks/checkpoints.py WORK. A constant learning rate and a plain domain loss make the
checkpoints differ, as a cosine schedule's last ones hardly do.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from gammabridge.core.tasks import overall_loss
from gammabridge.datasets.batches import Batches, TrainingData
from gammabridge.datasets.tuning import tuning_to
from gammabridge.training import loop
from gammabridge.training.config import Recipe
from gammabridge.workflows.studies.config import Shift, load_study
from gammabridge.workflows.studies.data import data_set

work = Path(sys.argv[1])
study = load_study("moonlight", "full", {"scale": 0.6})
shift = Shift(nsb=5, optical_efficiency=0.85)
source, target = (
    data_set(study, r, s).open(work) for r, s in (("source", Shift()), ("target", shift))
)
# Other showers, labelled and under the target's conditions. Training never sees them.
labelled = data_set(study.model_copy(update={"data_seed": 1, "scale": 0.09}), "source", shift)
truth = Batches(TrainingData(labelled.open(work)), "aligned", 256, 0.5, 0).validation(None)


class WatchedCurves(loop.Curves):
    def __init__(self, learner, held_out, advance):
        super().__init__(learner, held_out | {"true": [*map(loop._tensors, truth)]}, advance)


loop.Curves = WatchedCurves
data = replace(TrainingData(source, target), stand_in=tuning_to(source, target)[0])
found = {"estimate": [], "validation": [], "last": []}
for seed in range(3):
    recipe = Recipe(adapt="dann", steps=800, schedule="constant", settle=0, seed=seed)
    history = loop.fit(recipe, data, work / f"checkpoint-{seed}").history
    true = np.array([*map(overall_loss, history["true"])])
    for name, rows in found.items():
        guess = -np.arange(len(true)) if name == "last" else [*map(overall_loss, history[name])]
        rows.append((spearmanr(guess, true).statistic, true[np.argmin(guess)] / true.min() - 1))
for name, rows in found.items():
    print(f"{name}: rank correlation and regret in each seed: {np.round(rows, 3).tolist()}")
