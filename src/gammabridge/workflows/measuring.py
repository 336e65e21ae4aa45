"""Reading from DL1 files what `diagnose` needs of one run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gammabridge.analysis.beside import Described, set_beside
from gammabridge.analysis.diagnosis import Measured
from gammabridge.analysis.livetime import triggers_of
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Sky
from gammabridge.core.parallel import ordered_map
from gammabridge.datasets.moments import shapes
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.image.noise import event_noise, is_volume_reduced, typical_noise
from gammabridge.image.timing import lag_sums, time_scatter_ns
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.lattice import same_telescope
from gammabridge.instrument.pedestals import in_camera
from gammabridge.io.dl1 import Dl1File, open_dl1
from gammabridge.io.stream import BATCH_EVENTS, TelescopeStream
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.reconstruction.reference import Reference, feature_stride

_EVENTS, _FILES = 15_000, 8  # of each run
_NOISE_EVENTS, _RATE_PARTS, _MAX_SIMULATED_RUNS = 64, 10, 20


@dataclass(frozen=True)
class Part:
    """One run's showers in one file."""

    path: Path
    obs_id: int | None  # None: all of a simulation of many runs, which share their conditions
    n_events: int
    alt_rad: np.ndarray  # the lowest, the median and the highest pointing
    rates_hz: np.ndarray  # over its time, in `_RATE_PARTS` parts; empty if it has no clock


def parts_by_run(model: Reconstructor, path: Path) -> dict[int, Part]:
    found = {}
    with open_dl1(path) as dl1:
        stream = stream_for(model, dl1)
        header = stream.header[stream.header.is_shower]
        runs = np.unique(header.obs_id).tolist()
        is_whole = header.truth is not None and len(runs) > _MAX_SIMULATED_RUNS
        for run in runs[:1] if is_whole else runs:
            own = header if is_whole else header[header.obs_id == run]
            alt_rad = np.quantile(own.pointing_alt_rad, [0, 0.5, 1])
            found[run] = Part(path, None if is_whole else run, len(own), alt_rad, _rates_hz(own))
    return found


def grouped(parts: Sequence[dict[int, Part]]) -> dict[int, list[Part]]:
    runs = defaultdict(list)
    for of_file in parts:
        for run, part in of_file.items():
            runs[run].append(part)
    return dict(sorted(runs.items()))


def measure(
    model: Reconstructor, reference: Reference | None, parts: Sequence[Part]
) -> tuple[Measured, np.ndarray]:
    """And a sample of the run's intensities."""
    chosen = parts[:: -(-len(parts) // _FILES)]
    share = _EVENTS / sum(part.n_events for part in chosen)
    described, skies, noises, lags = [], [], [], []
    for part in chosen:
        for found, sky, noise, sums in _read(model, reference, part, share):
            described.append(found)
            skies += [sky] * (sky.in_images is not None)
            noises += noise
            lags += sums
    data = Described.concatenate(described)
    skies.sort(key=lambda sky: typical_noise(sky).std_pe)
    alt_rad = np.array([part.alt_rad for part in parts])
    rates = np.concatenate([part.rates_hz for part in parts])
    measured = Measured(
        skies[len(skies) // 2] if skies else Sky(None),
        np.quantile(noises, 0.25, axis=0) if noises else None,  # large showers raise both
        np.array([alt_rad[:, 0].min(), np.median(alt_rad[:, 1]), alt_rad[:, 2].max()]),
        rates.reshape(_RATE_PARTS, -1).mean(axis=1) if len(rates) else None,
        (_RATE_PARTS / sum(part.n_events for part in parts)) ** 0.5,
        time_scatter_ns(np.sum(lags, axis=0)) if lags else None,
        set_beside(data[np.isfinite(data.shapes[:, 0])], reference)
        if reference and skies
        else None,
        data.anomaly[np.isfinite(data.anomaly)],
    )
    return measured, data.intensity_pe


def stream_for(model: Reconstructor, dl1: Dl1File) -> TelescopeStream:
    streams = [stream for stream in dl1.streams if same_telescope(stream.camera, model.camera)]
    if not streams:
        raise GammabridgeError(
            f"{dl1.path} has no events of {model.camera}, which {model.file.path.name} is for. "
            "Train a model on simulations of that telescope."
        )
    stream = max(streams, key=len)
    if model.needs_images:
        dl1.require_images(stream)
    dl1.require_pointing(stream)
    return stream


def _rates_hz(header: EventBatch) -> np.ndarray:
    good = triggers_of(header.time_s, header.event_id).good_times_s
    if header.truth is not None or not len(good) or len(header) < 100 * _RATE_PARTS:
        return np.zeros(0)
    elapsed = np.append(0, np.diff(good)[:, 0].cumsum())
    clock = np.interp(header.time_s, good.ravel(), np.repeat(elapsed, 2)[1:-1])
    return np.histogram(clock, _RATE_PARTS, (0, elapsed[-1]))[0] * _RATE_PARTS / elapsed[-1]


def _read(
    model: Reconstructor, reference: Reference | None, part: Part, share: float
) -> Iterator[tuple[Described, Sky, list[np.ndarray], list[np.ndarray]]]:
    with open_dl1(part.path) as dl1:
        stream = stream_for(model, dl1)
        header = stream.header
        rows = np.flatnonzero(
            header.is_shower & (part.obs_id is None or header.obs_id == part.obs_id)
        )
        batches = np.array_split(rows, -(-len(rows) // BATCH_EVENTS))
        wanted = np.linspace(
            0, len(batches) - 1, min(round(share * len(batches)) or 1, len(batches))
        )

        def describe(place: float) -> tuple[Described, Sky, list[np.ndarray], list[np.ndarray]]:
            events = stream.at(batches[round(place)])
            intensity = cleaned_intensity_pe(events)
            width = reference.axes.shape[1] if reference else 0
            nothing = (np.full((len(events), n), np.nan, np.float32) for n in (6, 6, 2, width))
            raw, retaken, scores, features = nothing
            found = Described(intensity, raw, retaken, scores[:, 0], features, scores[:, 1])
            skies = events.skies.in_use().known if events.skies else ()
            if not skies or is_volume_reduced(events) or any(s.in_images is None for s in skies):
                return found, Sky(None), [], []
            events = in_camera(replace(events, truth=None), model.camera)
            if reference is not None:
                _fill(found, model, reference, events, round(min(share, 1) * part.n_events))
            noise = list(event_noise(events[:_NOISE_EVENTS]))
            return found, events.known_skies().in_use().known[0], noise, [lag_sums(events)]

        yield from ordered_map(describe, wanted)


def _fill(
    found: Described, model: Reconstructor, reference: Reference, events: EventBatch, n_events: int
) -> None:
    sky = Sky(replace(reference.sky.pedestal(), kept_rings=None))  # the data's own is enough
    retaken = Tuning((sky,)).apply(events)
    found.raw_shapes[:], found.shapes[:] = shapes(events), shapes(retaken)
    judged = slice(
        None, None, feature_stride(model, events, _EVENTS if n_events > 5000 else n_events)
    )
    results = model.predict(retaken[judged])
    found.gammaness[judged] = results.gammaness
    if results.anomaly is not None:
        found.anomaly[judged] = results.anomaly
    found.features[judged] = model.features(retaken[judged]) @ reference.axes
