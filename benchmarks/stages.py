"""Each stage of `predict` on one core, beside its limit: stages.py LSTCHAIN_DL1 MODEL..."""

import sys
import timeit
from collections.abc import Callable

import numpy as np
import torch
from numcodecs import blosc
from torch.utils.flop_counter import FlopCounterMode

import gammabridge
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.io import layout
from gammabridge.reconstruction.network import NetworkReconstructor
from gammabridge.reconstruction.network_torch import network_of


def seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=4))


def row(stage: str, event_s: float, limit: str, limit_s: float) -> None:
    cells = stage, f"{1e6 * event_s:.1f}", limit, f"{1e6 * limit_s:.1f}", f"{limit_s / event_s:.0%}"
    print("|", " | ".join(cells), "|")


def time_network(model: NetworkReconstructor, events: object, flops: float, copy_s: float) -> None:
    name, view = model.file.header["recipe"]["model"]["name"], model.view(events)
    row(f"view, `{name}`", seconds(lambda: model.view(events)) / len(view), "a copy", copy_s)
    view = view[:128]
    with FlopCounterMode(display=False) as counter:
        network_of(model.file)(torch.tensor(view.images[:1]), torch.tensor(view.context[:1]))
    event_s = seconds(lambda: model._run(view.images, view.context, "outputs")) / len(view)
    work = counter.get_total_flops()
    row(f"network, `{name}`", event_s, f"{work / 1e6:.1f} MFLOP", work / flops)


def main(path: str, *models: str) -> None:
    torch.set_num_threads(1)
    blosc.use_threads = False
    square = torch.rand(1024, 1024)
    flops = 2 * 1024**3 / seconds(lambda: square @ square)
    print(f"One core multiplies fp32 matrices at {flops / 1e9:.0f} GFLOP/s.\n")
    print(
        "| Stage | µs an event | Limit | µs | Share of the limit's speed |\n" + "| --- " * 5 + "|"
    )
    with gammabridge.open_dl1(path) as dl1:
        stream, images = dl1.streams[0], dl1.hdf5[layout.LST_IMAGES]
        events, (_, chunk) = stream.read(0)[1], images.id.read_direct_chunk((0,))
        unpacking_s = seconds(lambda: blosc.decompress(chunk)) / images.chunks[0]
        row("reading", seconds(lambda: stream.read(0)) / len(events), "decompression", unpacking_s)
    copy_s = seconds(lambda: [*map(np.copy, events.images())]) / len(events)
    row("cleaning", seconds(lambda: cleaned_intensity_pe(events)) / len(events), "a copy", copy_s)
    for model in map(gammabridge.load_model, models):
        if isinstance(model, NetworkReconstructor):
            time_network(model, events, flops, copy_s)


if __name__ == "__main__":
    main(*sys.argv[1:])
