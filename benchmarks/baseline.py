"""The plain baseline: the paper's network in fp32 eager PyTorch, alone, at batch 64."""

import time

import torch

from gammabridge.image.views import N_CONTEXT, image_shape
from gammabridge.nets.assembly import build_network

BATCH, SECONDS = 64, 6


def events_per_second(training: bool) -> float:
    network = build_network({"name": "physnet"}).train(training)
    optimizer = torch.optim.Adam(network.parameters())
    inputs = torch.randn(BATCH, *image_shape("grid")), torch.zeros(BATCH, N_CONTEXT)

    def step() -> None:
        with torch.set_grad_enabled(training):
            outputs = network(*inputs)
        if training:
            optimizer.zero_grad()
            outputs.abs().mean().backward()
            optimizer.step()

    for _ in range(3):
        step()
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        step()
        steps += 1
    return BATCH * steps / elapsed


if __name__ == "__main__":
    print(events_per_second(False), events_per_second(True))
