"""Streaming a DL1 file through a model, on all cores."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.core.parallel import ordered_map
from gammabridge.core.progress import progress_bar
from gammabridge.instrument.lattice import same_telescope
from gammabridge.io.dl1 import Dl1File
from gammabridge.io.stream import TelescopeStream
from gammabridge.reconstruction.reconstructor import Reconstructor

Change = Callable[[EventBatch], EventBatch]

_CHECKED_EVENTS, _MAX_REMARKS = 128, 3


def predict_file(
    model: Reconstructor, dl1: Dl1File, extrapolate: bool = False, change: Change = lambda e: e
) -> tuple[dict[int, Predictions], list[str]]:
    """Each fitting telescope's predictions, row for row with its header, and any warnings.

    `change` comes between the file and the model.
    """
    streams = [stream for stream in dl1.streams if same_telescope(stream.camera, model.camera)]
    others = [stream for stream in dl1.streams if stream not in streams]
    cameras = "; ".join(dict.fromkeys(str(stream.camera) for stream in others))
    if others and not streams:
        raise GammabridgeError(
            f"{dl1.path} is from {cameras}, but {model.file.path} was trained for "
            f"{model.camera}. Train a model on simulations of that telescope."
        )
    remarks = []
    if others:
        ids = ", ".join(str(stream.tel_id) for stream in others)
        remarks.append(f"the model does not fit telescopes {ids}, which are left out: {cameras}")
    for stream in streams:
        remarks += _check(model, dl1, stream, extrapolate, change)
    del remarks[_MAX_REMARKS:]  # an array's telescopes all say much the same

    results = {}
    with progress_bar(dl1.path.name, sum(map(len, streams))) as advance:
        for stream in streams:
            predictions = Predictions.missing(len(stream.header))
            is_unread = stream.header.is_shower
            with closing(
                ordered_map(partial(_batch, model, stream, change), stream.starts())
            ) as batches:
                for rows, batch in batches:
                    predictions[rows], is_unread[rows] = batch, False
                    advance(len(rows))
            if is_unread.any():
                remarks.append(f"{is_unread.sum():,} shower events have no image, and no result")
            results[stream.tel_id] = predictions
    for remark in remarks:
        warn(f"{dl1.path}: {remark}.")
    return results, remarks


def _check(
    model: Reconstructor, dl1: Dl1File, stream: TelescopeStream, extrapolate: bool, change: Change
) -> list[str]:
    if model.needs_images:
        dl1.require_images(stream)
    dl1.require_pointing(stream)
    mismatches = model.validity.mismatches(
        stream.header, change(stream.sample(_CHECKED_EVENTS)), model.needs_images
    )
    if mismatches and mismatches[0].is_severe and not extrapolate:
        raise GammabridgeError(
            f"{dl1.path} cannot be reconstructed with {model.file.path.name}: "
            f"{mismatches[0].message}. To run it regardless, pass --extrapolate."
        )
    return ["; and ".join(mismatch.message for mismatch in mismatches[:2])] if mismatches else []


def _batch(
    model: Reconstructor, stream: TelescopeStream, change: Change, start: int
) -> tuple[np.ndarray, Predictions]:
    rows, events = stream.read(start)
    return rows, model.predict(change(events))
