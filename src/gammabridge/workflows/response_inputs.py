"""Simulations for a response: reconstructed under the data's noise, and sorted by pointing."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gammabridge.analysis.cuts import intensity_threshold_pe
from gammabridge.analysis.simulated import Simulated
from gammabridge.core.arrays import ARRAY
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch
from gammabridge.image.noise import typical_noise
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.frames import separation_deg
from gammabridge.io.array_stream import ArrayStream
from gammabridge.io.dl1 import is_built_in, open_dl1, read_provenance, read_thrown
from gammabridge.io.dl2 import read_dl2
from gammabridge.io.tables import open_hdf5, reading
from gammabridge.reconstruction.predictor import predict_file
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.workflows.array_conditions import NOISE_TOLERANCE as NOISE_TOLERANCE
from gammabridge.workflows.array_conditions import conditions_of, own_noise_pe, tuned_to
from gammabridge.workflows.array_sources import ArraySet

_SAME_POINTING_DEG = 0.5


@dataclass(frozen=True)
class Inputs:
    """`nodes` has the gammas of each pointing, and any protons."""

    nodes: list[tuple[Simulated, Simulated | None]]
    model_checksum: str
    is_built_in: bool
    noise_pe: float
    threshold_pe: float  # of the intensity


def require_real_simulations(simulations: Sequence[Path], data: Sequence[Path]) -> None:
    def origins(paths: Sequence[Path]) -> dict[bool, Path]:
        found = {}
        for path in paths:
            # A damaged file is reported where it is read.
            with suppress(GammabridgeError), open_hdf5(path) as file, reading(path):
                found[is_built_in(read_provenance(file))] = path
        return found

    if (built_in := origins(simulations).get(True)) and (real := origins(data).get(False)):
        raise built_in_refusal(built_in, real)


def built_in_refusal(response: Path, data: Path) -> GammabridgeError:
    return GammabridgeError(
        f"{response} comes from the built-in simulator, and {data.name} does not, so a flux would "
        "be wrong. Give CORSIKA simulations of that telescope, or go without a response."
    )


def from_dl2(paths: Sequence[Path]) -> Inputs:
    files = [read_dl2(path) for path in paths]
    for file in files:
        if not file.model_checksum or file.model_checksum != files[0].model_checksum:
            raise GammabridgeError(
                f"{file.path} is not from the same gammabridge model as the other files. "
                "Run 'gammabridge predict' on all the simulations with one model."
            )
    parts = {f.path: Simulated(f.header, f.predictions, f.thrown) for f in files}
    noises = [noise for file in files for noise in file.provenance.get("noise_pe", {}).values()]
    intensity = np.concatenate([file.predictions.intensity_pe for file in files])
    return Inputs(
        _by_pointing(parts),
        files[0].model_checksum,
        any(is_built_in(file.origin) for file in files),
        float(np.median(noises or 0)),
        intensity_threshold_pe(intensity),
    )


def from_dl1(
    model: Reconstructor, paths: Sequence[Path], data: Sequence[Path], light_scale: float | None
) -> Inputs:
    """With `data`, each simulated image is first taken again under its telescope's sky."""
    needs_images = model.needs_images or bool(data)
    simulations = ArraySet(paths, model.cameras, role="response", needs_images=needs_images)
    tunings: dict[int, Tuning] = {}
    threshold_pe = 0.0
    if data:
        require_real_simulations(paths, data)
        observed = ArraySet(
            data, model.cameras, role="target", needs_images=True, is_trained_on=False
        )
        tunings, threshold_pe = conditions_of(model, simulations, observed, light_scale)
    elif light_scale is not None:
        raise GammabridgeError("--light-scale describes the data. Name that with --data.")
    parts, noises, built_in = {}, [], False
    for path in paths:
        with open_dl1(path) as dl1:
            array = ArrayStream(dl1, simulations.streams_of(dl1))
            own = {stream.tel_id: own_noise_pe(stream) for stream in array.streams}
            changes = tuned_to(model, path, array.streams, own, tunings)
            found, _ = predict_file(model, dl1, False, changes.apply_to)
            joint = found.get(ARRAY, found[array.streams[0].tel_id])
            seen = array.is_seen
            parts[path] = Simulated(array.header[seen], joint[seen], read_thrown(dl1.hdf5))
            noises += [np.mean(known)] if (known := [*filter(None, own.values())]) else []
            built_in |= is_built_in(read_provenance(dl1.hdf5))
    if tunings:
        each = ([typical_noise(sky).std_pe for sky in t.skies] for t in tunings.values())
        noises = [np.mean([*map(np.median, each)])]
    intensity = np.concatenate([part.found.intensity_pe for part in parts.values()])
    threshold_pe = max(threshold_pe, intensity_threshold_pe(intensity))
    noise_pe = float(np.median(noises or 0))
    return Inputs(_by_pointing(parts), model.file.checksum, built_in, noise_pe, threshold_pe)


def _by_pointing(parts: dict[Path, Simulated]) -> list[tuple[Simulated, Simulated | None]]:
    places: list[EventBatch] = []
    groups: dict[tuple[int, bool], list[Simulated]] = defaultdict(list)
    for path, part in parts.items():
        _require_one_production(path, part)
        near = (
            i
            for i, first in enumerate(places)
            if _apart_deg(part.header, first) < _SAME_POINTING_DEG
        )
        place = next(near, len(places))
        places += [part.header] * (place == len(places))
        group = groups[place, bool(part.header.labels().is_gamma[0])]
        if group and not _same_beam(group[0], part):
            raise GammabridgeError(
                f"{path} and the files before it mix diffuse and point sources, or point sources "
                "at different offsets. Give one kind."
            )
        group.append(part)
    joined = {key: Simulated.joined(group) for key, group in groups.items()}
    nodes = [
        (gammas, joined.get((at, False))) for (at, is_gamma), gammas in joined.items() if is_gamma
    ]
    if not nodes:
        raise GammabridgeError("The simulations hold no gammas. A response needs them.")
    if not all(_same_beam(nodes[0][0], gammas) for gammas, _ in nodes):
        raise GammabridgeError("The gammas lie at other offsets in each pointing. Give one kind.")
    return nodes


def _require_one_production(path: Path, part: Simulated) -> None:
    truth = part.header.truth
    if not len(part.header):
        cause = "holds no events, so its particle is unknown. Merge it with the files of its kind"
    elif truth is None or not part.thrown:
        cause = "does not say which showers were thrown. Give simulations with their run headers"
    elif truth.is_gamma.any() != truth.is_gamma.all():
        cause = "mixes gammas with other particles. Give each in files of its own"
    elif _apart_deg(part.header, part.header) > _SAME_POINTING_DEG:
        cause = "mixes pointings. Give each in files of its own"
    elif not (truth.is_gamma[0] or part.is_diffuse):
        cause = "holds protons from one direction. Give diffuse ones"
    else:
        return
    raise GammabridgeError(f"{path} {cause}.")


def _apart_deg(events: EventBatch, reference: EventBatch) -> float:
    first = reference.pointing_alt_rad[0], reference.pointing_az_rad[0]
    return float(separation_deg(events.pointing_alt_rad, events.pointing_az_rad, *first).max())


def _same_beam(a: Simulated, b: Simulated) -> bool:
    if a.is_diffuse or b.is_diffuse:
        return a.is_diffuse == b.is_diffuse
    return bool(abs(a.offset_deg[0] - b.offset_deg[0]) < 0.02)
