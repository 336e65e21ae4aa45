"""Streaming a DL1 file through a model, on all cores."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from gammabridge.core.arrays import ARRAY
from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import EventBatch, Predictions
from gammabridge.core.parallel import ordered_map
from gammabridge.core.progress import progress_bar
from gammabridge.io.array_stream import ArrayStream
from gammabridge.io.dl1 import Dl1File
from gammabridge.io.stream import TelescopeStream
from gammabridge.reconstruction.array_mean import weighted_mean
from gammabridge.reconstruction.reconstructor import Reconstructor

Change = Callable[[EventBatch], EventBatch]
Advance = Callable[[int], None]

_CHECKED_EVENTS, _MAX_REMARKS = 128, 3


def predict_file(
    model: Reconstructor,
    dl1: Dl1File,
    extrapolate: bool = False,
    change: Change | Mapping[int, Change] = lambda events: events,
) -> tuple[dict[int, Predictions], list[str]]:
    """Each fitting telescope's predictions, row for row with its header, and any warnings.

    For ctapipe's family the key `ARRAY` has those of the array events. Where a model joins the
    telescopes, each image gets its array event's result. `change` comes between the file and the
    model, and may differ by telescope.
    """
    streams, remarks = _fitting_streams(model, dl1)
    changes = {
        s.tel_id: change[s.tel_id] if isinstance(change, Mapping) else change for s in streams
    }
    for stream in streams:
        found = _check(model, dl1, stream, extrapolate, changes[stream.tel_id])
        remarks += [f"telescope {stream.tel_id}: " * (len(streams) > 1) + text for text in found]
    del remarks[_MAX_REMARKS:]  # an array's telescopes all say much the same

    with progress_bar(dl1.path.name, sum(map(len, streams))) as advance:
        run = _together if model.joins_telescopes and len(streams) > 1 else _one_by_one
        results, n_unread = run(model, dl1, streams, changes, advance)
    if n_unread:
        remarks.append(f"{n_unread:,} shower events have no image, and no result")
    for remark in remarks:
        warn(f"{dl1.path}: {remark}.")
    return results, remarks


def _fitting_streams(model: Reconstructor, dl1: Dl1File) -> tuple[list[TelescopeStream], list[str]]:
    streams = [stream for stream in dl1.streams if model.fits(stream.camera)]
    others = [stream for stream in dl1.streams if stream not in streams]
    if not others:
        return streams, []
    cameras = "; ".join(dict.fromkeys(str(stream.camera) for stream in others))
    if not streams:
        raise GammabridgeError(
            f"{dl1.path} is from {cameras}, but {model.file.path} was trained for "
            f"{model.camera}. Train a model on simulations of that telescope."
        )
    ids = ", ".join(str(stream.tel_id) for stream in others)
    return streams, [f"the model does not fit telescopes {ids}, which are left out: {cameras}"]


def _one_by_one(
    model: Reconstructor,
    dl1: Dl1File,
    streams: Sequence[TelescopeStream],
    changes: Mapping[int, Change],
    advance: Advance,
) -> tuple[dict[int, Predictions], int]:
    def batch(stream: TelescopeStream, start: int) -> tuple[np.ndarray, Predictions]:
        rows, events = stream.read(start)
        return rows, model.predict(changes[stream.tel_id](events))

    results, n_unread = {}, 0
    for stream in streams:
        predictions, is_unread = Predictions.missing(len(stream.header)), stream.header.is_shower
        with closing(ordered_map(partial(batch, stream), stream.starts())) as batches:
            for rows, found in batches:
                predictions[rows], is_unread[rows] = found, False
                advance(len(rows))
        results[stream.tel_id], n_unread = predictions, n_unread + int(is_unread.sum())
    if dl1.family == "ctapipe":
        array = ArrayStream(dl1, streams)
        results[ARRAY] = weighted_mean(len(array), zip(array.rows, results.values(), strict=True))
    return results, n_unread


def _together(
    model: Reconstructor,
    dl1: Dl1File,
    streams: Sequence[TelescopeStream],
    changes: Mapping[int, Change],
    advance: Advance,
) -> tuple[dict[int, Predictions], int]:
    stream = ArrayStream(dl1, streams)

    def batch(start: int) -> tuple[slice, np.ndarray, Predictions]:
        array = stream.read(start).changed(lambda tel_id, images: changes[tel_id](images))
        found = model.predict_array(array) if array.images else Predictions.missing(len(array))
        return slice(start, start + len(array)), array.multiplicity, found

    joint, is_unread = Predictions.missing(len(stream)), stream.is_seen & stream.header.is_shower
    with closing(ordered_map(batch, stream.starts())) as batches:
        for rows, multiplicity, found in batches:
            joint[rows] = found
            is_unread[rows] &= multiplicity == 0
            advance(int(multiplicity.sum()))
    results = {own.tel_id: joint[rows] for own, rows in zip(streams, stream.rows, strict=True)}
    return results | {ARRAY: joint}, int(is_unread.sum())


def _check(
    model: Reconstructor, dl1: Dl1File, stream: TelescopeStream, extrapolate: bool, change: Change
) -> list[str]:
    if model.needs_images:
        dl1.require_images(stream)
    dl1.require_pointing(stream)
    mismatches = model.validity_for(stream.camera).mismatches(
        stream.header, change(stream.sample(_CHECKED_EVENTS)), model.needs_images
    )
    if mismatches and mismatches[0].is_severe and not extrapolate:
        raise GammabridgeError(
            f"{dl1.path} cannot be reconstructed with {model.file.path.name}: "
            f"{mismatches[0].message}. To run it regardless, pass --extrapolate."
        )
    return ["; and ".join(mismatch.message for mismatch in mismatches[:2])] if mismatches else []
