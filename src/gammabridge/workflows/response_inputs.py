"""Simulations for a response: reconstructed under the data's noise, and sorted by pointing."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gammabridge.analysis.cuts import intensity_threshold_pe
from gammabridge.analysis.simulated import Simulated
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Skies
from gammabridge.core.progress import note
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.image.noise import typical_noise
from gammabridge.image.tuning import Optics, Tuning
from gammabridge.instrument.frames import separation_deg
from gammabridge.instrument.lattice import pixel_order
from gammabridge.instrument.pedestals import reordered
from gammabridge.io.dl1 import is_built_in, open_dl1, read_provenance, read_thrown
from gammabridge.io.dl2 import read_dl2
from gammabridge.io.tables import open_hdf5, reading
from gammabridge.reconstruction.predictor import predict_file
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.workflows.sources import FileSet

NOISE_TOLERANCE = 1.1  # between a response's noise and its data's

_SAME_POINTING_DEG = 0.5
_SAMPLE_EVENTS, _FITTED_EVENTS, _MAX_SKIES = 6000, 40_000, 16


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
    """With `data`, each simulated image is first taken again under its sky."""
    needs_images = model.needs_images or bool(data)
    simulations = FileSet(paths, role="response", needs_images=needs_images, camera=model.camera)
    tuning, threshold_pe = None, None
    if data:
        require_real_simulations(paths, data)
        observed = FileSet(
            data, role="target", needs_images=True, camera=model.camera, is_trained_on=False
        )
        tuning, threshold_pe = _conditions(model, simulations, observed, light_scale)
    elif light_scale is not None:
        raise GammabridgeError("--light-scale describes the data. Name that with --data.")
    parts, noises, built_in = {}, [], False
    for path in paths:
        with open_dl1(path) as dl1:
            streams = simulations.streams_of(dl1)
            if len(streams) > 1:
                raise GammabridgeError(
                    f"{path} holds {len(streams)} telescopes, and a response from DL1 is for one. "
                    "Run 'gammabridge predict' on it, and give the DL2."
                )
            (stream,) = streams
            sample = stream.sample(_MAX_SKIES).skies
            own = [typical_noise(s).std_pe for s in (sample.known if sample else ()) if s.in_images]
            changes = []
            if tuning is not None:
                _require_quieter(path, own, tuning)
                order = pixel_order(model.camera, stream.camera)
                changes = [
                    replace(tuning, skies=tuple(reordered(s, order) for s in tuning.skies)).apply
                ]
            found, _ = predict_file(model, dl1, False, *changes)
            parts[path] = Simulated(stream.header, found[stream.tel_id], read_thrown(dl1.hdf5))
            noises += own
            built_in |= is_built_in(read_provenance(dl1.hdf5))
    noises = [typical_noise(sky).std_pe for sky in tuning.skies] if tuning else noises
    intensity = np.concatenate([part.found.intensity_pe for part in parts.values()])
    threshold_pe = max(threshold_pe or 0, intensity_threshold_pe(intensity))
    noise_pe = float(np.median(noises or 0))
    return Inputs(_by_pointing(parts), model.file.checksum, built_in, noise_pe, threshold_pe)


def _conditions(
    model: Reconstructor, simulations: FileSet, data: FileSet, light_scale: float | None
) -> tuple[Tuning, float]:
    """The data's skies, in the model's pixel order, its optics and its intensity threshold."""
    intensities, skies = [], []
    for events in data.batches(_SAMPLE_EVENTS):
        order, own = pixel_order(events.camera, model.camera), events.known_skies().in_use()
        intensities.append(cleaned_intensity_pe(events))
        skies.append(Skies(own.index, tuple(reordered(sky, order) for sky in own.known)))
    if not skies:
        raise GammabridgeError(f"{data.paths[0]} holds no shower events. Give other --data.")
    seen = Skies.concatenate(skies)
    chosen = seen[:: -(-len(seen) // _MAX_SKIES)]
    optics = _optics(model, simulations, data, light_scale)
    tuning = Tuning(tuple(chosen.known[place] for place in chosen.index), optics)
    return tuning, intensity_threshold_pe(np.concatenate(intensities))


def _optics(
    model: Reconstructor, simulations: FileSet, data: FileSet, light_scale: float | None
) -> Optics:
    """A model that was tuned to other optics is a sign that the simulations need the same.

    They may have been made for this night already, so the optics are fitted anew.
    """
    tuned = model.file.header["training"].get("tuning") or {}
    if (tuned.get("light_scale", 1), tuned.get("spill", 0)) == (1, 0):
        return Optics(light_scale or 1)
    if simulations.n_gammas == simulations.n_events:
        if light_scale is not None:
            return Optics(light_scale, tuned["spill"] * (light_scale != 1))
        raise GammabridgeError(
            f"{model.file.path.name} was tuned to other optics than its source's (light × "
            f"{tuned['light_scale']:.2f}). Add simulated protons, so that these simulations can be "
            "tuned too, or pass --light-scale: 1 if they were made for this night."
        )
    from gammabridge.datasets.store import EventStore  # needs torch, which is slow to import
    from gammabridge.datasets.tuning import tuning_to

    share = simulations.n_events / (simulations.n_events - simulations.n_gammas)
    with tempfile.TemporaryDirectory(prefix="gammabridge-") as scratch:
        source = simulations.batches(round(_FITTED_EVENTS * min(share, 4)))
        stores = (
            EventStore.stage(Path(scratch, "source"), source, labelled=True),
            EventStore.stage(Path(scratch, "data"), data.batches(_FITTED_EVENTS), labelled=False),
        )
        _, found = tuning_to(*stores, light_scale)
    note(f"The simulations get light × {found.light_scale:.2f}, {found.spill:.0%} of it spilled.")
    return Optics(found.light_scale, found.spill)


def _require_quieter(path: Path, own_pe: list[float], tuning: Tuning) -> None:
    wanted = min(typical_noise(sky).std_pe for sky in tuning.skies)
    if own_pe and np.median(own_pe) > NOISE_TOLERANCE * wanted:
        raise GammabridgeError(
            f"{path} has more noise ({np.median(own_pe):.2f} p.e.) than the data ({wanted:.2f}), "
            "and noise cannot be taken away. Give simulations of a darker sky."
        )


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
