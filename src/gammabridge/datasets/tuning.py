"""From a staged source and target to the tuning that makes one like the other."""

import json
import math
from contextlib import closing
from dataclasses import asdict, replace

import numpy as np

from gammabridge.core.errors import GammabridgeError, warn
from gammabridge.core.events import Sky
from gammabridge.core.files import write_bytes
from gammabridge.core.parallel import ordered_map
from gammabridge.core.provenance import digest_of
from gammabridge.datasets.moments import TooFewShowersError, shapes
from gammabridge.datasets.optics_fit import OpticsFit, fit_optics
from gammabridge.datasets.store import EventStore
from gammabridge.image.noise import Noise, typical_noise
from gammabridge.image.tuning import Optics, Tuning
from gammabridge.image.views import log_airmass
from gammabridge.instrument.lattice import pixel_order
from gammabridge.instrument.pedestals import reordered

FITTED_EVENTS = 30_000  # of the target, and of the source's protons
MAX_AIRMASS_RATIO = 1.2  # as far as the powers in `image.tuning` were measured

_FITTED_GAMMAS, _MAX_SKIES, _BATCH_EVENTS = 4000, 16, 512
_POOR_FIT, _VAGUE_FIT = 5.0, 0.05


def skies_of(store: EventStore, like: EventStore | None = None) -> tuple[Sky, ...]:
    """Skies spread over the store's events, in the pixel order of `like`."""
    skies = store.sample(_MAX_SKIES).known_skies().in_use().known
    order = pixel_order(store.header.camera, (like or store).header.camera)
    return tuple(reordered(sky, order) for sky in skies)


def darkest_sky(store: EventStore) -> Sky:
    return min(skies_of(store), key=lambda sky: typical_noise(sky).std_pe)


def tuning_to(
    source: EventStore, target: EventStore, light_scale: float | None = None
) -> tuple[Tuning, OpticsFit]:
    """The fit is kept beside the target's events, for the trainings that share them."""
    ratio = airmass_ratio(source.header.pointing_alt_rad, target.header.pointing_alt_rad)
    tuning = Tuning(skies_of(target, source))
    inputs = [light_scale, *((s.name or s.folder.name, repr(s.noise)) for s in (source, target))]
    kept = target.folder / f"optics-{digest_of(inputs)}.json"
    if not kept.exists():
        write_bytes(kept, json.dumps(asdict(_fit(source, target, tuning, light_scale))).encode())
    found = OpticsFit(**json.loads(kept.read_bytes()))
    if found.misfit > _POOR_FIT:
        warn(
            f"The tuned simulations do not look like the target (χ² of {found.misfit:.0f} for each "
            "degree of freedom), so the fit has moved the light scale less than it would have. "
            "If muons or the cosmic rate give you that scale, pass --light-scale."
        )
    elif found.light_scale_error > _VAGUE_FIT:
        warn(
            f"The light scale is known only to ±{found.light_scale_error:.0%}, and so are the "
            f"energies. Give {FITTED_EVENTS:,} target events and as many simulated protons."
        )
    return replace(tuning, optics=Optics(found.light_scale, found.spill, ratio)), found


def airmass_ratio(source_alt_rad: np.ndarray, target_alt_rad: np.ndarray) -> float:
    """How far the target's typical airmass lies outside the source's."""
    source, typical = log_airmass(source_alt_rad), float(np.median(log_airmass(target_alt_rad)))
    beyond = typical - float(np.clip(typical, source.min(), source.max()))
    if abs(beyond) > math.log(MAX_AIRMASS_RATIO):
        zenith = 90 - np.degrees([np.median(target_alt_rad), *np.quantile(source_alt_rad, [1, 0])])
        raise GammabridgeError(
            f"The target's zenith angle is {zenith[0]:.0f}°, and the source's {zenith[1]:.0f}° to "
            f"{zenith[2]:.0f}°. That is too far to tune. Give simulations nearer that zenith angle."
        )
    return round(math.exp(beyond), 3)


def _fit(
    source: EventStore, target: EventStore, tuning: Tuning, light_scale: float | None
) -> OpticsFit:
    truth = source.header.labels()
    is_fit = _not_noisier(source, max(map(typical_noise, tuning.skies), key=lambda n: n.std_pe))
    protons, gammas = (np.flatnonzero(is_fit & (truth.is_gamma == kind)) for kind in (False, True))
    rows = np.sort(
        np.append(spread_rows(protons, FITTED_EVENTS), spread_rows(gammas, _FITTED_GAMMAS))
    )

    def retaken(scale: float, spill: float) -> np.ndarray:
        return _shapes(source, rows, replace(tuning, optics=Optics(scale, spill)))

    seen = _shapes(target, spread_rows(np.arange(len(target)), FITTED_EVENTS), None)
    try:
        return fit_optics(seen, retaken, truth.energy_tev[rows], truth.is_gamma[rows], light_scale)
    except TooFewShowersError:
        raise GammabridgeError(
            "The source's protons and the target have too few bright images in common to tune the "
            "optics. Give some thousands of each, or pass --match-noise to match only the noise."
        ) from None


def _not_noisier(source: EventStore, target: Noise) -> np.ndarray:
    """Noise cannot be taken away. If most protons have too much, all events count after all."""
    skies = source.header.known_skies()
    widths = np.array([typical_noise(sky).std_pe if sky.in_images else 0 for sky in skies.known])
    is_quiet = widths[skies.index] < 1.1 * target.std_pe
    return is_quiet | (is_quiet[~source.header.labels().is_gamma].mean() < 0.2)


def spread_rows(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]


def _shapes(store: EventStore, rows: np.ndarray, tuning: Tuning | None) -> np.ndarray:
    def of_part(part: np.ndarray) -> np.ndarray:
        events = store.take(part)
        return shapes(tuning.apply(events) if tuning else events)

    parts = np.array_split(rows, -(-len(rows) // _BATCH_EVENTS))
    with closing(ordered_map(of_part, parts)) as found:
        return np.concatenate(list(found))
