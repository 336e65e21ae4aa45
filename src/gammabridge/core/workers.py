"""Long jobs in processes of their own, so that one job's crash costs only that job."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

from loky import ProcessPoolExecutor

from gammabridge.core.cluster import as_finished, is_connected
from gammabridge.core.parallel import THREADS_VARIABLE, usable_cores

Job = TypeVar("Job")


def run_jobs(
    function: Callable[[Job], None], jobs: Sequence[Job], workers: int
) -> Generator[tuple[Job, BaseException | None], None, None]:
    """Yield each job as it ends, with its error if it failed. One worker runs in this process."""
    if is_connected():
        yield from as_finished(function, jobs)
        return
    workers = min(workers, len(jobs))
    if workers > 1:
        yield from _in_processes(function, jobs, workers)
        return
    for job in jobs:
        try:
            function(job)
        except Exception as error:
            yield job, error
        else:
            yield job, None


def _in_processes(
    function: Callable[[Job], None], jobs: Sequence[Job], workers: int
) -> Iterator[tuple[Job, BaseException | None]]:
    threads = str(max(usable_cores() // workers, 1))
    environment = dict.fromkeys((THREADS_VARIABLE, "OMP_NUM_THREADS", "MKL_NUM_THREADS"), threads)
    environment["TTY_COMPATIBLE"] = "0"  # Rich's switch: several bars would garble one terminal
    # loky takes a training's memory for a leak, and replaces the idle worker.
    warnings.filterwarnings("ignore", "A worker (was restarted|stopped)", module="loky")
    waiting = list(reversed(jobs))
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[None], tuple[Job, ProcessPoolExecutor]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                options = {"initializer": _end_with, "initargs": (os.getpid(),), "env": environment}
                worker, job = (
                    idle.pop() if idle else ProcessPoolExecutor(1, **options),
                    waiting.pop(),
                )
                running[worker.submit(function, job)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                if future.exception() is None:
                    idle.append(worker)
                else:
                    worker.shutdown(kill_workers=True)
                yield job, future.exception()
    finally:
        for worker in idle:
            worker.shutdown()
        for _, worker in running.values():
            worker.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A worker that outlived a killed parent would race with the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
