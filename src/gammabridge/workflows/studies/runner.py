"""Running a study's jobs: what is done is kept, and what fails spares the rest."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from gammabridge.analysis.merit import Figure
from gammabridge.analysis.results import Result
from gammabridge.core.cluster import is_connected
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import locked_folder
from gammabridge.core.parallel import usable_cores
from gammabridge.core.progress import note, progress_bar
from gammabridge.core.workers import run_jobs
from gammabridge.workflows.studies.jobs import Job, run_job
from gammabridge.workflows.studies.plan import Cell

_MAX_WORKERS = 8  # each holds a network and its batches: a gigabyte or more


@dataclass(frozen=True)
class Outcome:
    scored: list[tuple[Cell, dict[str, Any]]]
    failures: list[str]

    def results(self, kind: str = "figures") -> list[Result]:
        return [
            Result(cell.scenario, cell.job.recipe.seed, Figure(*figure), cell.condition)
            for cell, scores in self.scored
            for figure in scores[kind]
        ]


@contextmanager
def running(cells: list[Cell], workers: int | None) -> Iterator[Outcome]:
    """Staged events last through the block, and after it only if some job is left to do."""
    jobs = list({cell.job.name: cell.job for cell in cells}.values())
    with locked_folder(jobs[0].work) as work:
        jobs[0].model_path.parent.mkdir(exist_ok=True)
        waiting = [job for job in jobs if job.pending()]
        starts = {j.start.name: j.start for j in waiting if j.start and not j.model_path.exists()}
        errors = _run([job for job in starts.values() if not job.model_path.exists()], [], workers)
        errors |= {
            j.name: errors[j.start.name] for j in waiting if j.start and j.start.name in errors
        }
        errors |= _run([job for job in waiting if job.name not in errors], cells, workers)
        scored, failures = [], []
        for cell in cells:
            path = cell.job.scores_path(cell.test)
            if path.exists():
                scored.append((cell, json.loads(path.read_bytes())))
            else:
                label = f"{cell.scenario} ({cell.condition}, seed {cell.job.recipe.seed})"
                failures.append(f"{label}: {errors[cell.job.name]}")
        yield Outcome(scored, failures)
        for folder in () if failures else work.glob("data-*"):
            shutil.rmtree(folder)


def _run(jobs: list[Job], cells: list[Cell], workers: int | None) -> dict[str, str]:
    for data, work in dict.fromkeys((data, job.work) for job in jobs for data in job.data_sets()):
        data.open(work)
    # Small networks scale poorly over threads, so on a CPU each core gets a job of its own.
    workers = workers or (1 if torch.cuda.is_available() else min(usable_cores(), _MAX_WORKERS))
    # Adapted trainings take twice as long. Starting with them leaves no core idle at the end.
    jobs = sorted(jobs, key=lambda job: (job.recipe.seed, not job.recipe.adapt))
    if jobs:
        where = "on the cluster" if is_connected() else f"{min(workers, len(jobs))} at a time"
        note(f"Training {len(jobs)} models, {where}.")
    errors, start = {}, time.monotonic()
    with (
        closing(run_jobs(run_job, jobs, workers)) as finished,
        progress_bar("Models", len(jobs)) as advance,
    ):
        for count, (job, error) in enumerate(finished, 1):
            advance(1)
            if error is not None:
                kind = "" if isinstance(error, GammabridgeError) else f"{type(error).__name__}: "
                errors[job.name] = kind + " ".join(str(error).split())
            names = ", ".join(dict.fromkeys(cell.scenario for cell in cells if cell.job is job))
            names = names or "the shared start"
            ending = f"failed: {errors[job.name]}" if error else "done."
            minutes = (time.monotonic() - start) / 60
            note(
                f"[{count}/{len(jobs)}, {minutes:.1f} min] "
                f"{names}, seed {job.recipe.seed}: {ending}"
            )
    return errors
