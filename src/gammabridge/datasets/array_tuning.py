"""Tuning each telescope of an array to its own sky and optics."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.parallel import ordered_map
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.datasets.optics_fit import OpticsFit
from gammabridge.datasets.tuning import FITTED_EVENTS, spread_rows, tuning_to
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.image.tuning import Tuning
from gammabridge.instrument.lattice import same_telescope

_BRIGHT_SHARE = 0.25  # of the target's events: far enough above every telescope's trigger
_MIN_BRIGHT_IMAGES = 300
_ROUNDS, _INTENSITY_POWER = 2, 1.2  # cleaning keeps more of a brighter image
_BATCH_EVENTS = 512


def shared_telescopes(source: ArrayStore, target: ArrayStore) -> list[int]:
    """Those of the target, which must all have been simulated under the same ids."""
    for tel_id, station in target.stations.items():
        twin = source.stations.get(tel_id)
        if twin is None or not same_telescope(
            station.images.header.camera, twin.images.header.camera
        ):
            raise GammabridgeError(
                f"The target's telescope {tel_id} is not among the simulated ones "
                f"({', '.join(map(str, source.stations))}). Give simulations of the same array."
            )
    if unseen := source.stations.keys() - target.stations.keys():
        ids = ", ".join(map(str, sorted(unseen)))
        warn(f"The target has no images of telescopes {ids}, so those stay as they were simulated.")
    return list(target.stations)


def array_tuning(
    source: ArrayStore, target: ArrayStore, light_scale: float | None = None
) -> tuple[dict[int, Tuning], dict[int, OpticsFit]]:
    """A given `light_scale` is that of the typical telescope."""
    tunings, fits = {}, {}
    for tel_id in shared_telescopes(source, target):
        own, seen = (store.stations[tel_id].images for store in (source, target))
        tuning, fits[tel_id] = tuning_to(own, seen, light_scale)
        # Relabelling for another zenith angle moves each image's source apart from the others'.
        tunings[tel_id] = replace(tuning, optics=replace(tuning.optics, airmass_ratio=1.0))
    is_proton = ~source.header.labels().is_gamma
    for kind in source.types:
        alike = {
            n: t for n, t in tunings.items() if source.stations[n].images.folder == kind.folder
        }
        for tel_id, factor in relative_light(source, is_proton, target, alike).items():
            tunings[tel_id] = _brighter(tunings[tel_id], factor)
            fits[tel_id] = replace(fits[tel_id], light_scale=tunings[tel_id].optics.light_scale)
    return tunings, fits


def relative_light(
    source: ArrayStore, is_like: np.ndarray, target: ArrayStore, tunings: Mapping[int, Tuning]
) -> dict[int, float]:
    """What each tuning's light lacks, beside the typical telescope's.

    All the telescopes see the same cosmic rays, so their n-th brightest images differ by their
    light and their places alone. That is more precise than each telescope's own fit.
    `is_like` marks the source's events of the target's kind.
    """
    if len(tel_ids := list(tunings)) < 2:
        return {}
    is_complete = np.ones(len(target), bool)
    for tel_id in tel_ids:
        is_complete &= np.isin(target.header.obs_id, target.stations[tel_id].images.header.obs_id)
    seen = _sorted_light(target, is_complete, dict.fromkeys(tel_ids))
    count = min(int(_BRIGHT_SHARE * is_complete.sum()), *(len(light) // 2 for light in seen))
    if count < _MIN_BRIGHT_IMAGES:
        return {}
    faintest = np.median([light[count] for light in seen])
    factors = np.ones(len(tel_ids))
    for _ in range(_ROUNDS):
        tried = dict(zip(tel_ids, map(_brighter, tunings.values(), factors), strict=True))
        simulated = _sorted_light(source, is_like, tried)
        as_bright = int(np.median([(light > faintest).sum() for light in simulated]))
        if not _MIN_BRIGHT_IMAGES <= as_bright <= min(map(len, simulated)):
            return {}
        lacking = [
            a[:count].mean() - b[:as_bright].mean() for a, b in zip(seen, simulated, strict=True)
        ]
        factors *= np.exp((lacking - np.median(lacking)) / _INTENSITY_POWER)
    return dict(zip(tel_ids, factors.tolist(), strict=True))


def _brighter(tuning: Tuning, factor: float) -> Tuning:
    scale = round(float(tuning.optics.light_scale * factor), 4)
    return replace(tuning, optics=replace(tuning.optics, light_scale=scale))


def _sorted_light(
    store: ArrayStore, is_wanted: np.ndarray, tunings: Mapping[int, Tuning | None]
) -> list[np.ndarray]:
    """Each telescope's log intensities in the same events, the brightest first."""
    events, found = spread_rows(np.flatnonzero(is_wanted), FITTED_EVENTS), []
    for tel_id, tuning in tunings.items():
        station = store.stations[tel_id]

        def light(rows: np.ndarray, own: Tuning | None = tuning, tel: int = tel_id) -> np.ndarray:
            images = store.stations[tel].images.take(rows)
            return cleaned_intensity_pe(own.apply(images) if own else images)

        rows = np.flatnonzero(np.isin(station.rows, events))
        parts = (rows[at : at + _BATCH_EVENTS] for at in range(0, len(rows), _BATCH_EVENTS))
        intensity = np.concatenate([np.zeros(0), *ordered_map(light, parts)])
        found.append(-np.sort(-np.log(intensity[intensity > 0])))
    return found
