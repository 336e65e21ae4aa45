"""Streaming a DL1 file through a model, on all cores."""

from collections.abc import Callable, Sequence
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

Change = Callable[[int, EventBatch], EventBatch]  # gets a telescope's id and its events
Advance = Callable[[int], None]

_CHECKED_EVENTS, _FEW_IMAGES, _MAX_REMARKS = 128, 16, 3


def _unchanged(tel_id: int, events: EventBatch) -> EventBatch:
    return events


def predict_file(
    model: Reconstructor,
    dl1: Dl1File,
    extrapolate: bool = False,
    change: Change = _unchanged,
) -> tuple[dict[int, Predictions], list[str]]:
    """Each fitting telescope's predictions, row for row with its header, and any warnings.

    For ctapipe's family the key `ARRAY` has those of the array events. Where a model joins the
    telescopes, each image gets its array event's result. `change` comes between the file and the
    model.
    """
    streams, remarks = checked_streams(model, dl1, extrapolate, change)
    with progress_bar(dl1.path.name, sum(map(len, streams))) as advance:
        run = _together if model.joins_telescopes and len(streams) > 1 else _one_by_one
        results, n_unread = run(model, dl1, streams, change, advance)
    if n_unread:
        remarks.append(f"{n_unread:,} shower events have no image, and no result")
    for remark in remarks:
        warn(f"{dl1.path}: {remark}.")
    return results, remarks


def checked_streams(
    model: Reconstructor, dl1: Dl1File, extrapolate: bool, change: Change = _unchanged
) -> tuple[list[TelescopeStream], list[str]]:
    """Those that the model fits, and any warnings. Data that is far off is refused."""
    streams, remarks = _fitting_streams(model, dl1)
    # One large shower can pass for a bright sky, so telescopes with few images are judged together.
    groups: dict[object, list[TelescopeStream]] = {}
    for stream in streams:
        kind = id(model.validity_for(stream.camera))
        groups.setdefault(stream if len(stream) >= _FEW_IMAGES else kind, []).append(stream)
    for group in groups.values():
        ids = ", ".join(str(stream.tel_id) for stream in group)
        whose = f"telescope{'s' * (len(group) > 1)} {ids}: " * (len(streams) > 1)
        remarks += _check(model, dl1, group, whose, extrapolate, change)
    return streams, remarks[:_MAX_REMARKS]  # an array's telescopes all say much the same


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
    change: Change,
    advance: Advance,
) -> tuple[dict[int, Predictions], int]:
    def batch(stream: TelescopeStream, start: int) -> tuple[np.ndarray, Predictions]:
        rows, events = stream.read(start)
        return rows, model.predict(change(stream.tel_id, events))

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
    change: Change,
    advance: Advance,
) -> tuple[dict[int, Predictions], int]:
    stream = ArrayStream(dl1, streams)

    def batch(start: int) -> tuple[slice, np.ndarray, Predictions]:
        array = stream.read(start).changed(change)
        found = model.predict_any(array)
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
    model: Reconstructor,
    dl1: Dl1File,
    streams: Sequence[TelescopeStream],
    whose: str,
    extrapolate: bool,
    change: Change,
) -> list[str]:
    for stream in streams:
        if model.needs_images:
            dl1.require_images(stream)
        dl1.require_pointing(stream)
    headers = [stream.header for stream in streams]
    mismatches = model.validity_for(streams[0].camera).mismatches(
        EventBatch.concatenate(headers) if len(headers) > 1 else headers[0],
        EventBatch.concatenate([change(s.tel_id, s.sample(_CHECKED_EVENTS)) for s in streams]),
        model.needs_images,
    )
    if mismatches and mismatches[0].is_severe and not extrapolate:
        raise GammabridgeError(
            f"{dl1.path} cannot be reconstructed with {model.file.path.name}: {whose}"
            f"{mismatches[0].message}. To run it regardless, pass --extrapolate."
        )
    messages = [mismatch.message for mismatch in mismatches[:2]]
    return [whose + "; and ".join(messages)] if messages else []
