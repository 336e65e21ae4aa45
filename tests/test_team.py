"""Training in several processes. `fit` itself fails if their weights or task weights differ."""

import subprocess
import sys
from pathlib import Path

import pytest

import gammabridge
from gammabridge.core.tasks import overall_loss
from gammabridge.reconstruction.model_file import read_model

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
TORCHRUN += [
    "--rdzv-backend",
    "c10d",
    "--rdzv-endpoint",
    "127.0.0.1:0",
    "--local-addr",
    "127.0.0.1",
]


def test_two_processes_reach_the_loss_of_one(small_source, tmp_path):
    losses = []
    for devices in (1, 2):
        options = {"steps": 60, "batch_size": 128, "validation_fraction": 0.3, "devices": devices}
        path = gammabridge.train(source=small_source, out=tmp_path / str(devices), **options)
        losses.append(overall_loss(read_model(path).header["history"]["validation"][-1]))
    assert losses[1] < 1.08 * losses[0] and losses[0] != losses[1]


@pytest.mark.slow
def test_every_method_and_balancer_keeps_the_processes_in_step(small_source, tmp_path):
    script = Path(__file__).with_name("in_step.py")
    done = subprocess.run([*TORCHRUN, script, tmp_path, *small_source], stdout=subprocess.PIPE)
    assert done.returncode == 0
    assert done.stdout.split().count(b"same") == 2 * 7 and done.stdout.count(b"apart") == 2
