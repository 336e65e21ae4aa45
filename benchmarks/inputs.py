"""Large inputs for timing."""

import shutil
from pathlib import Path

import numpy as np
import tables
from published import DATA

from gammabridge import open_dl1
from gammabridge.instrument.lattice import pixel_order
from gammabridge.io import layout


def as_lstchain(simulated: list[Path], out: Path) -> Path:
    """Simulated images in a real run's layout: unrounded floats, in Blosc chunks of 14 events."""
    shutil.copyfile(DATA / "lstchain/real_run4192.h5", out)
    with open_dl1(out) as real:
        camera, rng = real.streams[0].camera, np.random.default_rng(0)
    with tables.open_file(out, "r+") as file:
        both = [file.get_node(path) for path in (layout.LST_IMAGES, layout.LST_PARAMETERS)]
        shower = int(np.flatnonzero(both[1].col("event_type") == 32)[0])
        templates = [table[shower : shower + 1] for table in both]
        for table in both:
            table.truncate(0)
        for path in simulated:
            with open_dl1(path) as dl1:
                order = pixel_order(dl1.streams[0].camera, camera)
                for events in dl1.batches():
                    images, parameters = (row.repeat(len(events)) for row in templates)
                    for name, values in zip(("image", "peak_time"), events.images(), strict=True):
                        images[name] = values[:, order] + rng.uniform(-1 / 64, 1 / 64, values.shape)
                    for table, rows in zip(both, (images, parameters), strict=True):
                        rows["event_id"] = table.nrows + np.arange(len(rows))
                        table.append(rows)
    return out
