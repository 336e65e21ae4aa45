"""One job is one training, and every test of its model. Scenarios that agree share it."""

import hashlib
import inspect
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gammabridge.analysis.features import project_features
from gammabridge.analysis.merit import figures_of_merit, outcomes
from gammabridge.analysis.results import bootstrap_errors
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Predictions
from gammabridge.core.files import write_bytes
from gammabridge.core.methods import ADAPTATIONS, BALANCERS, MODELS
from gammabridge.core.parallel import ordered_map
from gammabridge.core.provenance import digest_of, provenance, software_version
from gammabridge.datasets.batches import TrainingData
from gammabridge.image.noise import noise_beside_showers
from gammabridge.reconstruction.forest_training import train_forest
from gammabridge.reconstruction.network import NetworkReconstructor
from gammabridge.reconstruction.network_training import train_network
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model
from gammabridge.training.config import Recipe
from gammabridge.workflows.matching import SAMPLE_EVENTS, added_noise_for
from gammabridge.workflows.studies.config import Shift, Study
from gammabridge.workflows.studies.data import DataSet, data_set
from gammabridge.workflows.train import for_target

_REGISTRIES = {"model": MODELS, "adapt": ADAPTATIONS, "balance": BALANCERS}
_FEATURE_EVENTS = 1500


class Test(NamedTuple):
    data: DataSet
    target: DataSet | None  # whose features are set beside the source's
    efficiency: float


@dataclass
class Job:
    recipe: Recipe
    source: DataSet
    target: DataSet | None
    folder: Path
    tests: list[Test] = field(default_factory=list)

    def __post_init__(self) -> None:
        chosen = {key: getattr(self.recipe, key) for key in _REGISTRIES}
        # The classes travel with the job: a worker has not run the script that registered them.
        self.methods = {k: (c["name"], _REGISTRIES[k][c["name"]]) for k, c in chosen.items() if c}

    @cached_property
    def name(self) -> str:
        data = [self.source.description, self.target and self.target.description]
        code = [software_version(), *(_outside_code(method) for _, method in self.methods.values())]
        methods = "-".join(name for key, (name, _) in self.methods.items() if key != "balance")
        digest = digest_of([self.recipe.model_dump(), data, code])[:10]
        return f"{methods}-seed{self.recipe.seed}-{digest}"

    @property
    def model_path(self) -> Path:
        return self.folder / "models" / f"{self.name}.safetensors"

    @property
    def work(self) -> Path:
        return self.folder / "work"

    def scores_path(self, test: Test) -> Path:
        tested = [test.data.description, test.target and test.target.description, test.efficiency]
        return self.work / f"scores-{digest_of([self.name, tested])}.json"

    def pending(self) -> list[Test]:
        is_trained = self.model_path.exists()
        return [test for test in self.tests if not (is_trained and self.scores_path(test).exists())]

    def data_sets(self) -> list[DataSet]:
        tested = [data for test in self.pending() for data in (test.target, test.data)]
        return [data for data in (self.source, self.target, *tested) if data]


class Cell(NamedTuple):
    """One place in the results."""

    condition: str
    scenario: str
    job: Job
    test: Test


def plan(study: Study, folder: Path) -> list[Cell]:
    jobs: dict[str, Job] = {}
    cells = []
    scenarios = {name: study.scenario(name) for name in study.scenarios}
    plain = {role: data_set(study, role, Shift()) for role in ("source", "test")}
    for condition, shift in study.conditions.items():
        shifted = {role: data_set(study, role, shift) for role in plain}
        target = data_set(study, "target", shift) if study.target else None
        for name, scenario in scenarios.items():
            source = (shifted if scenario.shift_source else plain)["source"]
            tested = (shifted if scenario.shift_test else plain)["test"]
            is_compared = scenario.shift_test and not scenario.shift_source
            test = Test(tested, target if is_compared else None, study.efficiency)
            recipe = Recipe.parse(
                scenario.model_dump(include=set(Recipe.model_fields), exclude_unset=True)
            )
            seen = target if recipe.adapt or recipe.match_noise else None
            try:
                recipe = for_target(recipe, seen is not None)
            except GammabridgeError as error:
                raise GammabridgeError(f"scenario '{name}': {error}") from None
            for seed in study.seeds:
                job = Job(recipe.changed(seed=seed), source, seen, folder)
                job = jobs.setdefault(job.name, job)
                job.tests += [test] * (test not in job.tests)
                cells.append(Cell(condition, name, job, test))
    return cells


def run_job(job: Job) -> None:
    for key, (name, method) in job.methods.items():
        _REGISTRIES[key].register(name, method)
    tests = job.pending()
    if not job.model_path.exists():
        _train(job)
    model = load_model(job.model_path)
    for test in tests:
        write_bytes(job.scores_path(test), json.dumps(_score(model, job, test)).encode())


def _train(job: Job) -> None:
    recipe, source = job.recipe, job.source.open(job.work)
    target = job.target.open(job.work) if job.target else None
    measured = (source, target) if target and recipe.match_noise else ()
    added_noise = added_noise_for(
        recipe, [noise_beside_showers(s.sample(SAMPLE_EVENTS)) for s in measured]
    )
    record = provenance(
        "study", source=job.source.description, target=job.target and job.target.description
    )
    if recipe.model["name"] == "forest":
        train_forest(recipe, source.batches(), added_noise, job.model_path, record)
        return
    checkpoint = job.work / f"checkpoint-{job.name}.pt"
    data = TrainingData(source, target if recipe.adapt else None, added_noise)
    train_network(recipe, data, checkpoint, job.model_path, record)
    checkpoint.unlink(missing_ok=True)


def _score(model: Reconstructor, job: Job, test: Test) -> dict[str, Any]:
    store, thrown = test.data.open(job.work), test.data.thrown(job.work)
    predictions = Predictions.concatenate(list(ordered_map(model.predict, store.batches())))
    events = outcomes(predictions, store.header.labels())
    scores: dict[str, Any] = {
        "figures": figures_of_merit(events, thrown, test.efficiency),
        "errors": bootstrap_errors(events, thrown, test.efficiency),
        "weights": model.file.header.get("history", {}).get("weights"),
    }
    if test.target and isinstance(model, NetworkReconstructor):
        samples = [d.open(job.work).sample(_FEATURE_EVENTS) for d in (job.source, test.target)]
        scores["features"] = project_features(*map(model.features, samples))
        scores["gammaness"] = [model.predict(sample).gammaness.tolist() for sample in samples]
    return scores


def _outside_code(method: type) -> str:
    """A researcher's method changes between runs, and its old results must not be reused."""
    if method.__module__.startswith("gammabridge."):
        return ""
    try:
        return hashlib.sha256(Path(inspect.getfile(method)).read_bytes()).hexdigest()
    except (OSError, TypeError):  # defined in a notebook
        return ""
