"""Large inputs for timing."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path

import h5py
import numpy as np
import tables
from published import DATA

from gammabridge import open_dl1
from gammabridge.core.events import EventBatch
from gammabridge.instrument import sky
from gammabridge.instrument.lattice import pixel_order
from gammabridge.io import layout

TRIGGER_HZ = 8000
CRAB_DEG = 83.6331, 22.0145

_START_S = 1669252260.0  # the Crab is 20° from the zenith
_TABLES = layout.LST_IMAGES, layout.LST_PARAMETERS


def events_in(paths: Iterable[Path], n_events: int) -> Iterator[EventBatch]:
    for path in cycle(paths):
        with open_dl1(path) as dl1:
            for events in dl1.batches():
                yield events[:n_events]
                if (n_events := n_events - len(events)) <= 0:
                    return


def as_lstchain(simulated: Iterable[EventBatch], out: Path) -> Path:
    """Simulated images in a real run's layout: unrounded floats, in small Blosc chunks."""
    shutil.copyfile(DATA / "lstchain/real_run4192.h5", out)
    with open_dl1(out) as real:
        camera, rng = real.streams[0].camera, np.random.default_rng(0)
    with tables.open_file(out, "r+") as file:
        both = [file.get_node(path) for path in _TABLES]
        shower = int(np.flatnonzero(both[1].col("event_type") == 32)[0])
        templates = [table[shower : shower + 1] for table in both]
        for table in both:
            table.truncate(0)
        file.remove_node(layout.LST_MONITORING, recursive=True)  # it is of another sky
        for events in simulated:
            order = pixel_order(events.camera, camera)
            images, parameters = (row.repeat(len(events)) for row in templates)
            for name, values in zip(("image", "peak_time"), events.images(), strict=True):
                images[name] = values[:, order] + rng.uniform(-1 / 64, 1 / 64, values.shape)
            parameters["event_type"] = events.event_type
            for table, rows in zip(both, (images, parameters), strict=True):
                rows["event_id"] = table.nrows + np.arange(len(rows))
                table.append(rows)
    return taken_at(out, 0)


def repeated(path: Path, n_events: int, out: Path) -> Path:
    """The file's whole chunks over and over, which is far quicker than compressing new ones."""
    shutil.copyfile(path, out)
    with h5py.File(path) as source, h5py.File(out, "r+") as file:
        images, step = file[layout.LST_IMAGES], file[layout.LST_IMAGES].chunks[0]
        period = len(images) // step * step
        images.resize((n_events,))
        for start in range(period, n_events, step):
            mask, chunk = source[layout.LST_IMAGES].id.read_direct_chunk((start % period,))
            images.id.write_direct_chunk((start,), chunk, mask)
        images.attrs.modify("NROWS", n_events)
    with tables.open_file(out, "r+") as file:
        table = file.get_node(layout.LST_PARAMETERS)
        rows = table[:period]
        table.truncate(0)
        for start in range(0, n_events, period):
            table.append(rows[: n_events - start])
    return taken_at(out, 0)


def taken_at(path: Path, seconds: float) -> Path:
    """Give the events times from `seconds` into a wobble run on the Crab, at the top rate."""
    with tables.open_file(path, "r+") as file:
        table = file.get_node(layout.LST_PARAMETERS)
        rows = table[:]
        gaps_s = 7e-6 + np.random.default_rng(0).exponential(1 / TRIGGER_HZ - 7e-6, len(rows))
        rows["dragon_time"] = time_s = _START_S + seconds + gaps_s.cumsum()
        log_s = np.linspace(time_s[0], time_s[-1], 9)
        track = sky.track(*sky.offset_east(*CRAB_DEG, 0.4), log_s)
        rows["alt_tel"], rows["az_tel"] = (np.interp(time_s, log_s, angle) for angle in track)
        table.modify_rows(rows=rows)
    return path
