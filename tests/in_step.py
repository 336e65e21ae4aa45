"""Run by torchrun for `test_team.py`: starting processes once for all methods saves a minute."""

import sys
from pathlib import Path

from gammabridge import GammabridgeError, open_dl1
from gammabridge.core.methods import ADAPTATIONS, BALANCERS
from gammabridge.datasets.batches import Batches, TrainingData
from gammabridge.datasets.store import EventStore
from gammabridge.training import loop
from gammabridge.training.config import Recipe
from gammabridge.training.team import joining


def events(paths):
    for path in paths:
        with open_dl1(path) as dl1:
            yield from dl1.batches()


with joining() as team:
    folder = Path(sys.argv[1])
    store = EventStore.stage(folder / str(team.rank), events(sys.argv[2:]), labelled=True)
    pairs = zip(ADAPTATIONS.names(), 2 * BALANCERS.names(), strict=True)
    recipes = [Recipe(adapt=adapt, balance=balance) for adapt, balance in pairs]
    for place, recipe in enumerate(
        [*recipes, Recipe(model="prime", adapt="dann", pretrain_steps=2)]
    ):
        batches = Batches(TrainingData(store, store), recipe.model_options.full_view, 16, 0, 0)
        job = loop._Job(recipe, batches, 4, folder / f"checkpoint-{place}", None)
        learner, _ = loop._run(job, team, {}, lambda steps: None)
        print(" same ")
    learner.balancer.log_variances.data += team.rank
    try:
        team.require_same(learner)
    except GammabridgeError:
        print(" apart ")
