"""Several processes on one training. The first has read the data, and sends the others the job."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import distributed, nn

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.parallel import THREADS_VARIABLE, launched_rank, usable_cores

_STAGING = timedelta(hours=24)  # for which the others may have to wait
_STARTING = timedelta(minutes=10)
_FOLLOW = "import sys; from gammabridge.training.loop import follow; follow(*sys.argv[1:])"


class Team(LightningEnvironment):
    """It also keeps Lightning from taking a SLURM job's tasks for training processes."""

    def __init__(self, rank: int = 0, size: int = 1, on_node: int = 1) -> None:
        super().__init__()
        self.rank, self.size, self._on_node = rank, size, on_node

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.rank % self._on_node

    def node_rank(self) -> int:
        return self.rank // self._on_node

    def trainer_options(self, has_idle_layers: bool) -> dict[str, Any]:
        options = {"plugins": [self], "devices": self._on_node}
        if self.size == 1:
            return options
        strategy = DDPStrategy(find_unused_parameters=has_idle_layers)
        return options | {"strategy": strategy, "num_nodes": self.size // self._on_node}

    def exchange(self, job: Any = None) -> Any:
        """The first process gives `job`, and all return it."""
        if self.size == 1:
            return job
        held = [cloudpickle.dumps(job)]
        distributed.broadcast_object_list(held)
        return cloudpickle.loads(held[0]) if self.rank else job

    def require_same(self, module: nn.Module) -> None:
        if self.size == 1:
            return
        digest = hashlib.sha256()
        for weights in module.parameters():
            digest.update(weights.detach().cpu().numpy().tobytes())
        digests: list[Any] = [None] * self.size
        distributed.all_gather_object(digests, digest.digest())
        if len(set(digests)) > 1:
            raise GammabridgeError(
                "The processes ended with different weights, so a method changes its own outside "
                "the gradients. Train it on one device."
            )


@contextmanager
def leading(devices: int) -> Iterator[Team]:
    """The processes that torchrun started, or else `devices` of them on this machine."""
    if launched_rank() is not None:
        with joining() as team:
            yield team
        return
    if devices == 1:
        yield Team()
        return
    if 0 < (gpus := torch.cuda.device_count()) < devices:
        raise GammabridgeError(f"There are {gpus} GPUs here, not {devices}. Lower --devices.")
    threads = max(usable_cores() // devices, 1)
    environment = dict.fromkeys((THREADS_VARIABLE, "OMP_NUM_THREADS"), str(threads))
    # These processes meet through a private folder and the loopback interface only.
    environment |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, environment))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        store = str(Path(stack.enter_context(tempfile.TemporaryDirectory()), "store"))
        for rank in range(1, devices):
            command = [sys.executable, "-P", "-c", _FOLLOW, store, str(rank), str(devices)]
            follower = stack.enter_context(subprocess.Popen(command, start_new_session=True))
            stack.callback(follower.kill)
        yield stack.enter_context(joining(store, "0", str(devices)))


@contextmanager
def joining(store: str = "", rank: str = "", size: str = "") -> Iterator[Team]:
    """Without arguments, as torchrun's environment says."""
    options: dict[str, Any] = {"timeout": _STAGING}
    if store:
        team = Team(int(rank), int(size), int(size))
        options = {"store": distributed.FileStore(store, team.size), "timeout": _STARTING}
    else:
        team = Team(*(int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))
    if on_gpu := torch.cuda.is_available():
        torch.cuda.set_device(team.local_rank())
    backend = "nccl" if on_gpu else "gloo"
    distributed.init_process_group(backend, rank=team.rank, world_size=team.size, **options)
    try:
        yield team
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error):
            raise
        raise GammabridgeError(
            "Another process of this training has ended. The same command resumes."
        ) from error
    finally:
        distributed.destroy_process_group()
