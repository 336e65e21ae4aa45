"""Fanning work out through Dask. Without a scheduler, all of it stays in this process."""

import logging
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any, TypeVar

from gammabridge.core.errors import GammabridgeError, GammabridgeWarning, warn
from gammabridge.core.files import existing_file
from gammabridge.core.parallel import THREADS_VARIABLE, ordered_map, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
Scheduler = Any  # a number of local workers, an address, a file, or a Dask client or cluster

MAX_LOCAL_WORKERS = 256

_CONNECT_SECONDS = 10
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # it always opens a port
_AHEAD = 3  # tasks for each worker, in an ordered map
_client: ContextVar[Any] = ContextVar("client", default=None)
_one_task = threading.Lock()


def is_connected() -> bool:
    return _client.get() is not None


@contextmanager
def connected(scheduler: Scheduler) -> Iterator[None]:
    """Within this block, `cluster_map` and `as_finished` use the scheduler's workers."""
    if scheduler is None:
        yield
        return
    _require("distributed")
    with ExitStack() as stack:
        stack.callback(_client.reset, _client.set(_open(scheduler, stack)))
        yield


def cluster_map(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """`ordered_map`, on the cluster if there is one."""
    if (client := _client.get()) is None:
        yield from ordered_map(function, items)
        return
    pending: deque[Any] = deque()
    # As a task and not as scattered data, so that it outlives the worker that holds it.
    shared = client.submit(_Held, function, pure=False)
    try:
        for item in items:
            pending.append(client.submit(_task, shared, item, pure=False))
            if len(pending) > _AHEAD * max(len(client.nthreads()), 1):
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())
    finally:
        client.cancel(list(pending))


def as_finished(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[tuple[Item, Result | Exception], None, None]:
    """Each item with its result or its error, from the connected cluster."""
    from distributed import as_completed

    client, held = _client.get(), _Held(function)
    futures = {client.submit(_task, held, _Held(item), pure=False): item for item in items}
    try:
        for future in as_completed(futures, loop=client.loop):
            try:
                result = _result(future)
            except Exception as error:
                result = error
            yield futures.pop(future), result
    finally:
        client.cancel(list(futures))


class _Held:
    """Dask looks inside tuples and dataclasses for tasks. It leaves this alone."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _task(function: _Held, item: Any) -> tuple[Any, list[str]]:
    # A task uses all of its worker's cores, and torch's seed and the warnings are the process's.
    with _one_task, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GammabridgeWarning)
        try:
            result = function.value(item.value if isinstance(item, _Held) else item)
        except GammabridgeError as error:  # Dask would log it, with a traceback
            result = error
    return result, [str(w.message) for w in caught if w.category is GammabridgeWarning]


def _result(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        result, messages = future.result()
    except KilledWorker:
        raise GammabridgeError(
            "Several workers in turn died on the same task. Give each more memory or time."
        ) from None
    for message in messages:
        warn(message)
    if isinstance(result, GammabridgeError):
        raise result
    return result


def _open(scheduler: Scheduler, stack: ExitStack) -> Any:
    from distributed import Client

    if isinstance(scheduler, Client):
        return scheduler
    options: dict[str, Any] = {"address": scheduler}
    if isinstance(scheduler, int | str | os.PathLike):
        name = str(scheduler)
        if name.isdecimal():
            options["address"] = stack.enter_context(_local(int(name)))
        elif name.lower().endswith((".yaml", ".yml")):
            options["address"] = stack.enter_context(_slurm(name))
        elif name.lower().endswith(".json"):
            options = {"scheduler_file": str(existing_file(name))}
        elif "://" not in name:
            raise GammabridgeError(
                f"'{name}' is no scheduler. Give a number of local workers, an address such as "
                "tcp://host:8786, Dask's scheduler file (.json) or SLURM's settings (.yaml)."
            )
    try:
        client = Client(**options, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GammabridgeError(
            f"Cannot reach the Dask scheduler {scheduler}: {error}. Check that it is running."
        ) from None
    stack.callback(client.close)
    return client


def _local(workers: int) -> Any:
    from distributed import LocalCluster

    if not 1 <= workers <= MAX_LOCAL_WORKERS:
        raise GammabridgeError(f"Give 1 to {MAX_LOCAL_WORKERS} local workers, not {workers}.")
    threads = str(max(usable_cores() // workers, 1))
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=0,
        host="127.0.0.1",
        security=True,  # whoever can reach a scheduler can run code through it
        scheduler_kwargs=_NO_DASHBOARD,
        silence_logs=logging.ERROR,
        env=dict.fromkeys((THREADS_VARIABLE, "OMP_NUM_THREADS"), threads) | {"TTY_COMPATIBLE": "0"},
    )


def _slurm(path: str) -> Any:
    """The file holds `jobs`, and the options of dask-jobqueue's `SLURMCluster`."""
    from gammabridge.core.config import read_yaml

    _require("dask_jobqueue")
    from dask_jobqueue import SLURMCluster

    options: dict[str, Any] = {"processes": 1, "security": True} | read_yaml(path)
    options["scheduler_options"] = _NO_DASHBOARD | options.get("scheduler_options", {})
    jobs = options.pop("jobs", 1)
    # A task uses all of a job's cores, so a worker must not be handed several at a time.
    options["worker_extra_args"] = ["--nthreads 1", *options.get("worker_extra_args", ())]
    try:
        return SLURMCluster(n_workers=jobs * options["processes"], **options)
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        cause = " ".join(str(error).split())
        raise GammabridgeError(f"{path}: SLURM's workers cannot be started: {cause}") from None


def _require(package: str) -> None:
    if find_spec(package) is None:
        raise GammabridgeError(
            "--scheduler needs Dask. Install gammabridge with its extra: pip install '.[cluster]'."
        )
