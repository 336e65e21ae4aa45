"""The sample of simulations that a model carries, so that data can be set beside it anywhere.

It holds a few numbers for each event, and no images.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gammabridge.core.events import EventBatch, Pedestal, Sky
from gammabridge.core.parallel import ordered_map
from gammabridge.datasets.moments import shapes
from gammabridge.datasets.optics_fit import stepped
from gammabridge.image.noise import typical_noise
from gammabridge.image.tuning import Optics, Tuning
from gammabridge.instrument.pedestals import in_camera
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.reconstruction.reconstructor import Reconstructor, reconstructor_of

PROTONS, GAMMAS = 12_000, 2500

_PREFIX = "reference."
_COMPONENTS = 24
_FEATURE_EVENTS, _FEATURE_VALUES = 5000, 1 << 23


@dataclass(frozen=True)
class Reference:
    """Events as the source had them (`raw`), and under the brightest sky that training saw."""

    pedestal: np.ndarray  # that sky's, packed
    energy_tev: np.ndarray
    is_gamma: np.ndarray
    raw_shapes: np.ndarray
    shapes: np.ndarray  # (3, event, shape): with the model's optics, more light, more spill
    raw_gammaness: np.ndarray
    gammaness: np.ndarray
    judged: np.ndarray  # the rows that have the two above, and features
    features: np.ndarray  # along `axes`; a forest has none
    axes: np.ndarray  # (feature, component)
    anomaly: np.ndarray | None = None  # of the judged rows, if the model has an autoencoder

    @property
    def sky(self) -> Sky:
        return Sky(Pedestal.unpacked(self.pedestal))

    @classmethod
    def of(cls, model: ModelFile) -> Self | None:
        arrays = model.section(_PREFIX)
        widened = {
            k: a.astype(np.float32) if a.dtype == np.float16 else a for k, a in arrays.items()
        }
        return cls(**widened) if arrays else None


def with_reference(
    model: ModelFile, source: Iterable[EventBatch], skies: Iterable[Sky], optics: Optics | None
) -> ModelFile:
    """`skies` are those that training saw beside the source's own, in the model's pixel order."""
    parts = _kept(source, model)
    known = [*skies, *(sky for part in parts for sky in part.known_skies().in_use().known)]
    known = [sky for sky in known if sky.in_images is not None]
    if not known or not parts:
        return model
    # Monitoring is left out, since data is compared in the same way.
    sky = Sky(max(known, key=lambda sky: typical_noise(sky).std_pe).in_images)
    optics = optics or Optics()
    tunings = [Tuning((sky,), Optics(*step)) for step in stepped(optics.light_scale, optics.spill)]
    reconstructor = reconstructor_of(model)
    every = feature_stride(reconstructor, parts[0], sum(map(len, parts)))

    def describe(events: EventBatch) -> tuple[np.ndarray, ...]:
        retaken = [tuning.apply(events) for tuning in tunings]
        has_features = np.arange(len(events)) % every == 0
        plain, tuned = (reconstructor.predict(e[has_features]) for e in (events, retaken[0]))
        tables = np.stack([*map(shapes, retaken)], axis=1)
        return (
            shapes(events),
            tables,
            plain.gammaness,
            tuned.gammaness,
            np.zeros(0) if tuned.anomaly is None else tuned.anomaly,
            has_features,
            reconstructor.features(retaken[0][has_features]),
        )

    raw, tables, raw_gammaness, gammaness, anomaly, has_features, values = map(
        np.concatenate, zip(*ordered_map(describe, parts), strict=True)
    )
    axes = _main_axes(values)
    truth = EventBatch.concatenate([part.without_images() for part in parts]).labels()
    reference = Reference(
        sky.pedestal().packed(),
        truth.energy_tev,
        truth.is_gamma,
        raw.astype(np.float16),
        tables.swapaxes(0, 1).astype(np.float16),
        raw_gammaness.astype(np.float16),
        gammaness.astype(np.float16),
        np.flatnonzero(has_features).astype(np.int32),
        (values @ axes.astype(np.float32)).astype(np.float16),
        axes,
        anomaly.astype(np.float16) if len(anomaly) else None,
    )
    arrays = {_PREFIX + key: array for key, array in vars(reference).items() if array is not None}
    return replace(model, arrays=model.arrays | arrays)


def feature_stride(model: Reconstructor, sample: EventBatch, n_events: int) -> int:
    """Of how many events one gets features: fewer for a wide network, which is slow too."""
    width = max(model.features(sample[:1]).shape[1], 1)
    return max(-(-n_events // min(_FEATURE_EVENTS, _FEATURE_VALUES // width)), 1)


def _kept(source: Iterable[EventBatch], model: ModelFile) -> list[EventBatch]:
    """The first protons and gammas that are wanted, in the model's pixel order."""
    parts, left, camera = [], np.array([PROTONS, GAMMAS]), model.camera
    for events in source:
        if events.charge_pe is None:
            continue
        is_gamma = events.labels().is_gamma
        rank = np.where(is_gamma, is_gamma.cumsum(), (~is_gamma).cumsum())
        events = events[rank <= left[is_gamma.astype(int)]]
        left -= np.bincount(events.labels().is_gamma, minlength=2)
        parts += [in_camera(events, camera)] * bool(len(events))
    return parts


def _main_axes(features: np.ndarray) -> np.ndarray:
    """Scaled so that the features spread by one along the first."""
    _, spread, axes = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    scale = np.sqrt(len(features)) / spread.max(initial=1e-6)
    return (scale * axes[:_COMPONENTS].T).astype(np.float16)
