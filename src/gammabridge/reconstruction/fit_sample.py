"""What training keeps of a stream of labelled events: a bounded sample, and few pixels of each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera, EventBatch, Rows
from gammabridge.core.parallel import ordered_map
from gammabridge.image.added_noise import AddedNoise
from gammabridge.instrument import frames
from gammabridge.instrument.lattice import lattice_of
from gammabridge.instrument.pedestals import in_camera
from gammabridge.likelihood.cutouts import Cutouts, with_pixels
from gammabridge.reconstruction.fit_images import Images
from gammabridge.reconstruction.validity import SAMPLE_EVENTS

_LEAKAGE, _MAX_LEAKAGE = 7, 0.1  # the centre of a truncated image says little of its depth
_FAR_SHARE = 0.015  # of the pixels away from the light, where a fit may yet stray
_IMPACT_RANGES_M = 0, 100, 160, np.inf
_COVERED = 0.02, 0.98  # the quantiles of energy between which templates must be filled


@dataclass(frozen=True)
class Labelled(Rows):
    lot: np.ndarray  # the events with the lowest are kept
    events: EventBatch  # without images
    images: Images
    source_deg: np.ndarray
    core_m: np.ndarray  # across the line of sight
    examples: Cutouts  # pixels to learn from, chosen without a look at their charge

    @classmethod
    def of(cls, events: EventBatch, options: Mapping[str, Any], rng: np.random.Generator) -> Self:
        images = Images.of(events, options)
        events = events[images.rows]
        truth, pointing = events.labels(), (events.pointing_alt_rad, events.pointing_az_rad)
        source = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing)
        axis, core = frames.direction(truth.alt_rad, truth.az_rad), frames.core_m(truth)
        core = core - axis * (core * axis).sum(axis=1, keepdims=True)
        core = frames.to_camera_axes(core, *pointing)[:, :2]
        wanted = np.zeros((len(events), events.camera.n_pixels), bool)
        rows = truth.is_gamma & (images.features[:, _LEAKAGE] < _MAX_LEAKAGE)
        near = _chances(events[rows].without_images(), images.centroid_deg[rows], core[rows])
        wanted[rows] = rng.random(near.shape, np.float32) < near
        examples = with_pixels(images.cutouts, events, wanted)
        header = replace(events.without_images(), parameters=None, skies=None)
        return cls(rng.random(len(events)), header, images, source, core, examples)

    @property
    def impact_m(self) -> np.ndarray:
        return np.hypot(*self.core_m.T).clip(1e-3)

    @property
    def log_energy(self) -> np.ndarray:
        return np.log(self.events.labels().energy_tev, dtype=float)

    @property
    def axis(self) -> np.ndarray:
        return self.core_m / self.impact_m[:, None]

    @property
    def centre_deg(self) -> np.ndarray:
        return ((self.images.centroid_deg - self.source_deg) * self.axis).sum(axis=1)


def _chances(events: EventBatch, centroid_deg: np.ndarray, core_m: np.ndarray) -> np.ndarray:
    """(event, pixel): high where such a shower's light may fall."""
    lattice, impact = lattice_of(events.camera), np.hypot(*core_m.T).clip(1e-3)[:, None]
    cos, sin = (core_m / impact).T[:, :, None].astype(np.float32)
    centre = centroid_deg.astype(np.float32)
    x, y = lattice.x_deg - centre[:, :1], lattice.y_deg - centre[:, 1:]
    size = events.labels().energy_tev[:, None].astype(np.float32) ** 0.08
    length = size * (0.3 + impact.astype(np.float32) / 500)
    reach = ((x * cos + y * sin) / length) ** 2 + ((y * cos - x * sin) / (0.24 * size)) ** 2
    return _FAR_SHARE + 1 / (1 + reach * reach * reach)


def collect(
    batches: Iterable[EventBatch],
    camera: Camera,
    options: Mapping[str, Any],
    added_noise: AddedNoise | None,
    most: tuple[int, int],
    seed: int,
) -> tuple[Labelled, EventBatch, np.ndarray]:
    """Up to `most` protons and gammas, shuffled, a few whole images, and the classes' sizes."""

    def reduce(numbered: tuple[int, EventBatch]) -> tuple[Labelled, EventBatch]:
        index, events = numbered
        events = added_noise.apply(events) if added_noise else events
        first = replace(events[np.arange(min(len(events), 16))], parameters=None)
        rng = np.random.default_rng([seed, index])
        return Labelled.of(events, options, rng), in_camera(first, camera)

    parts: list[Labelled] = []
    firsts: list[EventBatch] = []
    stride, seen = 1, np.zeros(2, np.int64)
    for index, (part, first) in enumerate(ordered_map(reduce, enumerate(batches))):
        parts.append(part)
        seen += np.bincount(part.events.labels().is_gamma, minlength=2)
        if sum(map(len, parts)) > 1.3 * sum(most):
            parts = [_lowest_lots(parts, most)]
        firsts += [first] * (index % stride == 0)
        if 8 * len(firsts) > SAMPLE_EVENTS:
            firsts, stride = firsts[::2], 2 * stride
    kept = _lowest_lots(parts, most)
    return kept[kept.lot.argsort()], EventBatch.concatenate(firsts), seen


def _lowest_lots(parts: list[Labelled], most: tuple[int, int]) -> Labelled:
    """`most` are for protons and gammas."""
    lots = np.concatenate([part.lot for part in parts])
    is_gamma = np.concatenate([part.events.labels().is_gamma for part in parts])
    ranked = (np.append(np.sort(lots[is_gamma == kind]), 1) for kind in (False, True))
    limits = np.array([r[min(n, len(r) - 1)] for r, n in zip(ranked, most, strict=True)])
    return Labelled.concatenate(
        [part[part.lot < limits[part.events.labels().is_gamma.astype(int)]] for part in parts]
    )


def require_coverage(gammas: Labelled, least: int) -> None:
    """Refuse gammas with fewer than `least` in any half decade of energy and range of impact."""
    remedy = "Simulate more gammas, spread over these ranges, or lower the model's min_gammas."
    if len(gammas) < 10:
        raise GammabridgeError(
            f"Only {len(gammas)} gamma images lie whole in the camera, so the templates are empty "
            "at all energies and impacts. Simulate more gammas."
        )
    low, high = np.quantile(gammas.log_energy, _COVERED)
    edges = np.linspace(low, high + 1e-6, max(round(2 * (high - low) / np.log(10)), 1) + 1)
    counts, _, _ = np.histogram2d(gammas.log_energy, gammas.impact_m, (edges, _IMPACT_RANGES_M))
    gaps = []
    for (near, far), column in zip(pairwise(_IMPACT_RANGES_M), counts.T, strict=True):
        runs = np.flatnonzero(np.diff(np.pad(column < least, 1))).reshape(-1, 2)
        impacts = f"{near} to {far} m" if np.isfinite(far) else f"over {near} m"
        gaps += [f"{a:.3g} to {b:.3g} TeV at {impacts}" for a, b in np.exp(edges[runs])]
    if gaps:
        raise GammabridgeError(
            f"The source is too thin to fill the templates. It has under {least} usable gammas "
            f"in each half decade of: {'; '.join(gaps)}. {remedy}"
        )
