"""One job is one training, and every test of its model. Scenarios that agree share it."""

import hashlib
import inspect
import json
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from gammabridge.core.files import write_bytes
from gammabridge.core.provenance import digest_of, provenance, software_version
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.datasets.batches import TrainingData
from gammabridge.image.noise import Noise
from gammabridge.reconstruction.model_file import ModelFile, read_model
from gammabridge.reconstruction.network_training import train_network
from gammabridge.reconstruction.reconstructor import load_model
from gammabridge.reconstruction.stereo_training import train_stereo
from gammabridge.training.config import Recipe, register_methods
from gammabridge.workflows.array_training import array_noise_for, require_array
from gammabridge.workflows.matching import SAMPLE_EVENTS, added_noise_for, noise_of_images
from gammabridge.workflows.recipes import require_target_events
from gammabridge.workflows.studies.data import DataSet
from gammabridge.workflows.studies.scores import Test, score


@dataclass
class Job:
    recipe: Recipe
    source: DataSet
    target: DataSet | None
    folder: Path
    start: "Job | None" = None  # the training whose model this one goes on from
    is_diagnosable: bool = False
    tests: list[Test] = field(default_factory=list)

    def __post_init__(self) -> None:
        # The classes travel with the job: a worker has not run the script that registered them.
        self.methods = self.recipe.methods()

    @cached_property
    def name(self) -> str:
        data = [self.source.description, self.target and self.target.description]
        code = [software_version(), *(_outside_code(method) for _, method in self.methods.values())]
        methods = "-".join(name for key, (name, _) in self.methods.items() if key != "balance")
        code += ["diagnosable"] * self.is_diagnosable
        digest = digest_of([self.recipe.model_dump(), data, code, self.start and self.start.name])[
            :10
        ]
        return f"{methods}-seed{self.recipe.seed}-{digest}"

    @property
    def model_path(self) -> Path:
        return self.folder / "models" / f"{self.name}.safetensors"

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def cost_path(self) -> Path:
        """Holds the processor seconds of the training, since it last resumed."""
        return self.work / f"seconds-{self.name}.json"

    def scores_path(self, test: Test) -> Path:
        tested = [test.data.description, test.target and test.target.description, *test[2:5]]
        tested += [test.night.description] if test.night else []
        return self.work / f"scores-{digest_of([self.name, tested])}.json"

    def pending(self) -> list[Test]:
        is_trained = self.model_path.exists()
        return [test for test in self.tests if not (is_trained and self.scores_path(test).exists())]

    def data_sets(self) -> list[DataSet]:
        tested = [data for test in self.pending() for data in (test.target, test.data, test.night)]
        return [data for data in (self.source, self.target, *tested) if data]


def run_job(job: Job) -> None:
    register_methods(job.methods)
    tests = job.pending()
    if not job.model_path.exists():
        start_s = time.process_time()
        _train(job)
        write_bytes(job.cost_path, json.dumps(time.process_time() - start_s).encode())
    model = load_model(job.model_path)
    for test in tests:
        scores = score(model, job.source, test, job.work)
        write_bytes(job.scores_path(test), json.dumps(scores).encode())


def _train(job: Job) -> None:
    record = provenance(
        "study", source=job.source.description, target=job.target and job.target.description
    )
    checkpoint = job.work / f"checkpoint-{job.name}.pt"
    start = read_model(job.start.model_path) if job.start else None
    run = _train_on_arrays if job.recipe.model_options.is_stereo else _train_on_images
    run(job, record, checkpoint, start)
    checkpoint.unlink(missing_ok=True)


def _train_on_images(
    job: Job, record: dict[str, Any], checkpoint: Path, start: ModelFile | None
) -> None:
    recipe, source = job.recipe, job.source.open(job.work)
    target = job.target.open(job.work) if job.target else None
    if target is not None:
        require_target_events(recipe, len(target), "of the study")
    measured = (source, target) if target and recipe.match_noise else ()
    noise = added_noise_for(recipe, [noise_of_images(s.sample(SAMPLE_EVENTS)) for s in measured])
    if recipe.is_network:
        data = TrainingData(source, target, noise)
        train_network(recipe, data, checkpoint, job.model_path, record, start, job.is_diagnosable)
    else:
        sampler = (lambda _: source.batches()) if job.is_diagnosable else None
        recipe.model_options.train(recipe, source.batches(), noise, job.model_path, record, sampler)


def _train_on_arrays(
    job: Job, record: dict[str, Any], checkpoint: Path, start: ModelFile | None
) -> None:
    recipe, source = job.recipe, job.source.open_whole(job.work)
    target = job.target.open_whole(job.work) if job.target else None
    assert isinstance(source, ArrayStore) and isinstance(target, ArrayStore | None)
    require_array(recipe, source.stations, "of the study")
    if target is not None:
        require_target_events(recipe, len(target), "of the study")

    def measure(tel_id: int) -> list[Noise]:
        stores = (array.stations[tel_id].images for array in (source, target) if array)
        return [noise_of_images(store.sample(SAMPLE_EVENTS)) for store in stores]

    noise = array_noise_for(recipe, source.stations, target.stations if target else (), measure)
    if recipe.is_network:
        files = checkpoint, job.model_path
        train_stereo(recipe, source, target, noise, *files, record, start, job.is_diagnosable)
    else:
        recipe.model_options.train(recipe, source.arrays(), noise, job.model_path, record)


def _outside_code(method: type) -> str:
    """A researcher's method changes between runs, and its old results must not be reused."""
    if method.__module__.startswith("gammabridge."):
        return ""
    try:
        return hashlib.sha256(Path(inspect.getfile(method)).read_bytes()).hexdigest()
    except (OSError, TypeError):  # defined in a notebook
        return ""
