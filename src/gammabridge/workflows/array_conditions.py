"""The sky and the optics of each telescope in some data, for the simulations of its response."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gammabridge.analysis.cuts import intensity_threshold_pe
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, Skies
from gammabridge.core.progress import note
from gammabridge.image.array_changes import ArrayChanges
from gammabridge.image.array_light import mean_intensity_pe
from gammabridge.image.noise import typical_noise
from gammabridge.image.tuning import Optics, Tuning
from gammabridge.instrument.lattice import pixel_order, same_telescope
from gammabridge.instrument.pedestals import reordered
from gammabridge.io.stream import TelescopeStream
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.workflows.array_sources import ArraySet

NOISE_TOLERANCE = 1.1  # between a response's noise and its data's

_SAMPLE_EVENTS, _FITTED_EVENTS, _MAX_SKIES = 6000, 40_000, 16


def conditions_of(
    model: Reconstructor, simulations: ArraySet, data: ArraySet, light_scale: float | None
) -> tuple[dict[int, Tuning], float]:
    """For each simulated telescope, in the model's pixel order, and the data's threshold."""
    intensities, skies = [], defaultdict(list)
    for array in data.arrays(_SAMPLE_EVENTS):
        intensities.append(mean_intensity_pe(array))
        for tel_id, images in zip(array.tel_ids, array.images, strict=True):
            order = pixel_order(images.camera, _models_own(model, images.camera))
            own = images.known_skies().in_use()
            skies[tel_id].append(Skies(own.index, tuple(reordered(s, order) for s in own.known)))
    if not skies:
        raise GammabridgeError(f"{data.paths[0]} holds no shower events. Give other --data.")
    twins = _twins(simulations, sorted(skies))
    optics, tunings = _optics(model, simulations, data, light_scale), {}
    for simulated, observed in twins.items():
        seen = Skies.concatenate(skies[observed])
        chosen = seen[:: -(-len(seen) // _MAX_SKIES)]
        tunings[simulated] = Tuning(tuple(chosen.known[n] for n in chosen.index), optics[simulated])
    return tunings, intensity_threshold_pe(np.concatenate(intensities))


def own_noise_pe(stream: TelescopeStream) -> float:
    """Zero if it is unknown."""
    skies = stream.sample(_MAX_SKIES).skies
    known = [typical_noise(sky).std_pe for sky in (skies.known if skies else ()) if sky.in_images]
    return float(np.median(known or 0))


def tuned_to(
    model: Reconstructor,
    path: Path,
    streams: Sequence[TelescopeStream],
    own_pe: Mapping[int, float],
    tunings: Mapping[int, Tuning],
) -> ArrayChanges:
    """The tunings in the pixel order of that file."""
    changes = ArrayChanges({})
    for stream in (stream for stream in streams if stream.tel_id in tunings):
        tuning, own = tunings[stream.tel_id], own_pe[stream.tel_id]
        wanted = min(typical_noise(sky).std_pe for sky in tuning.skies)
        if own > NOISE_TOLERANCE * wanted:
            raise GammabridgeError(
                f"{path} has more noise ({own:.2f} p.e.) than the data ({wanted:.2f}), "
                "and noise cannot be taken away. Give simulations of a darker sky."
            )
        order = pixel_order(_models_own(model, stream.camera), stream.camera)
        skies = tuple(reordered(sky, order) for sky in tuning.skies)
        changes.by_telescope[stream.tel_id] = replace(tuning, skies=skies)
    return changes


def _models_own(model: Reconstructor, camera: Camera) -> Camera:
    return next(known for known in model.cameras if same_telescope(camera, known))


def _twins(simulations: ArraySet, observed: list[int]) -> dict[int, int]:
    """The data's telescope for each simulated one. Alone, a telescope may have any id."""
    simulated = sorted(simulations.paths_of)
    if len(observed) == 1 and not simulations.is_array:
        return dict.fromkeys(simulated, observed[0])
    if simulated != observed:
        raise GammabridgeError(
            f"The data is from telescopes {', '.join(map(str, observed))}, and the simulations "
            f"from {', '.join(map(str, simulated))}, so the response would be wrong. "
            "Give simulations of the telescopes that took the data."
        )
    return dict(zip(simulated, observed, strict=True))


def _optics(
    model: Reconstructor, simulations: ArraySet, data: ArraySet, light_scale: float | None
) -> dict[int, Optics]:
    """A model that was tuned to other optics is a sign that the simulations need the same.

    They may have been made for this night already, so the optics are fitted anew.
    """
    tuned = model.file.header["training"].get("tuning") or {}
    each = {n: tuned.get("telescopes", {}).get(str(n), tuned) for n in simulations.paths_of}
    known = {n: Optics(own.get("light_scale", 1), own.get("spill", 0)) for n, own in each.items()}
    if all(optics == Optics() for optics in known.values()):
        return dict.fromkeys(known, Optics(light_scale or 1))
    if simulations.n_gammas < simulations.n_events:
        return _fitted(simulations, data, light_scale)
    typical = float(np.median([optics.light_scale for optics in known.values()]))
    if light_scale is None:
        raise GammabridgeError(
            f"{model.file.path.name} was tuned to other optics than its source's (light × "
            f"{typical:.2f}). Add simulated protons, so that these simulations can be "
            "tuned too, or pass --light-scale: 1 if they were made for this night."
        )
    if light_scale == 1:
        return dict.fromkeys(known, Optics())
    return {n: Optics(light_scale * o.light_scale / typical, o.spill) for n, o in known.items()}


def _fitted(simulations: ArraySet, data: ArraySet, light_scale: float | None) -> dict[int, Optics]:
    from gammabridge.datasets.array_store import ArrayStore  # needs torch, which is slow to import
    from gammabridge.datasets.array_tuning import array_tuning
    from gammabridge.datasets.tuning import tuning_to

    share = simulations.n_events / (simulations.n_events - simulations.n_gammas)
    with tempfile.TemporaryDirectory(prefix="gammabridge-") as scratch:
        arrays = simulations.arrays(round(_FITTED_EVENTS * min(share, 4)))
        source = ArrayStore.stage(Path(scratch, "source"), arrays, labelled=True)
        seen = ArrayStore.stage(Path(scratch, "data"), data.arrays(_FITTED_EVENTS), labelled=False)
        if simulations.is_array:
            fits = array_tuning(source, seen, light_scale)[1]
        else:
            found = tuning_to(source.types[0], seen.types[0], light_scale)[1]
            fits = dict.fromkeys(simulations.paths_of, found)
    for tel_id, found in fits.items():
        whose = f" of telescope {tel_id}" * simulations.is_array
        note(
            f"The simulations{whose} get light × {found.light_scale:.2f}, "
            f"{found.spill:.0%} of it spilled."
        )
    return {tel_id: Optics(found.light_scale, found.spill) for tel_id, found in fits.items()}
