"""Training batches. Each is a pure function of the seed and the step, so a run can resume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gammabridge.core import tasks
from gammabridge.core.events import EventBatch
from gammabridge.core.parallel import ordered_map
from gammabridge.datasets.split import held_out_showers, validation_showers
from gammabridge.datasets.store import EventStore
from gammabridge.image.added_noise import AddedNoise
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.image.tuning import Tuning
from gammabridge.image.views import PEDESTAL, View, log_airmass, view_events
from gammabridge.instrument import frames

_MAX_VALIDATION_EVENTS = 4096
_COMMON_PE = 200
PEDESTAL_BLUR = 0.04
SOURCE, TARGET = range(2)


class Batch(NamedTuple):
    """Source events, then target events. Only the former have rows in `labels`."""

    images: np.ndarray
    context: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class TrainingData:
    source: EventStore
    target: EventStore | None = None
    changes: AddedNoise | Tuning | None = None  # to the source, drawn anew at every step
    stand_in: Tuning | None = None  # makes held-out source showers look like the target
    real: EventStore | None = None  # the target, for pre-training


class Batches:
    share = 0, 1  # this process's part of each batch, and the number of parts
    particles: tuple[int, ...] = ()  # those other than gammas that the labels tell apart

    def __init__(
        self, data: TrainingData, view: str, size: int, validation_fraction: float, seed: int
    ) -> None:
        self._data, self._view, self._seed = data, view, seed
        truth = data.source.header.labels()
        is_held_out = validation_showers(truth, validation_fraction)
        self.training_rows = np.flatnonzero(~is_held_out)
        self.validation_rows = np.flatnonzero(is_held_out)
        self.size = min(size, len(self.training_rows))
        self.steps_per_epoch = len(self.training_rows) // self.size
        self.gamma_fraction = float(truth.is_gamma[self.training_rows].mean())
        airmass = log_airmass(data.source.header.pointing_alt_rad)
        self.airmass_range = float(airmass.min()), float(airmass.max())
        self._unlabelled_rows = self.training_rows

    def keep_labels(self, share: float) -> None:
        """Of that share of the showers. Pre-training still sees all, and epochs stay as long."""
        truth = self._data.source.header.labels()[self.training_rows]
        self.training_rows = self.training_rows[held_out_showers(truth, share)]
        self.size = min(self.size, len(self.training_rows))

    def favour_bright(self, power: float) -> None:
        """Draw the rare bright images more often. Epochs stay as long.

        Choosing by the image, and not by the energy, leaves the best answer for an image the same.
        """
        if not power:
            return
        parts = np.array_split(self.training_rows, len(self.training_rows) // 512 + 1)
        light = ordered_map(self._intensity_pe, parts)
        shares = (np.nan_to_num(np.concatenate(list(light))) / _COMMON_PE).clip(1, 100) ** power
        # Whole copies, with the rounding carried from each event to the next.
        copies = np.diff(np.cumsum(shares, dtype=float).round().astype(int), prepend=0)
        self.training_rows = np.repeat(self.training_rows, copies)

    def _intensity_pe(self, rows: np.ndarray) -> np.ndarray:
        return cleaned_intensity_pe(self._data.source.take(rows))

    def training(self, step: int) -> Batch:
        rows = self.training_rows[self._positions(SOURCE, len(self.training_rows), step)]
        batch = self._labelled(rows, self._data.changes, step + 1)
        return self._with_target(batch, self._data.target, step)

    def unlabelled(self, step: int) -> Batch:
        """For pre-training."""
        rows = self._unlabelled_rows[self._positions(SOURCE, len(self._unlabelled_rows), step)]
        batch = self._labelled(rows, self._data.changes, step + 1)
        return self._with_target(batch._replace(labels=batch.labels[:0]), self._data.real, step)

    def _with_target(self, batch: Batch, target: EventStore | None, step: int) -> Batch:
        if target is None:
            return batch
        events = target.take(np.sort(self._positions(TARGET, len(target), step)))
        view = view_events(self._view, events, self.airmass_range)
        return Batch(
            np.concatenate([batch.images, view.images]),
            np.concatenate([batch.context, view.context]),
            batch.labels,
        )

    def validation(self, changes: AddedNoise | Tuning | None) -> list[Batch]:
        return list(self.held_out(changes, _MAX_VALIDATION_EVENTS))

    def held_out(self, changes: AddedNoise | Tuning | None, most: int) -> Iterator[Batch]:
        rows = self.validation_rows[:: len(self.validation_rows) // most + 1]
        parts = max(len(rows) // self.size, 1)
        return (self._labelled(rows[i::parts], changes, 0) for i in range(parts) if len(rows))

    def _labelled(self, rows: np.ndarray, changes: AddedNoise | Tuning | None, draw: int) -> Batch:
        events = self._data.source.take(np.sort(rows))
        if changes is not None:
            events = changes.apply(events, draw % 2**23 + 1)
        view = view_events(self._view, events, self.airmass_range)
        if PEDESTAL in self._view:
            # Each run's pedestal is one exact number, and a run holds one class. Blur that away.
            blur = np.random.default_rng(draw).normal(0, PEDESTAL_BLUR, (len(rows), 1, 1))
            view.images[:, -1] += blur
        return Batch(view.images, view.context, labels_in_view(events, view, self.particles))

    def _positions(self, domain: int, n_events: int, step: int) -> np.ndarray:
        epoch, place = divmod(step, max(n_events // self.size, 1))
        order, (part, parts) = _shuffled(self._seed, domain, n_events, epoch), self.share
        return order[place * self.size : (place + 1) * self.size][part::parts]


@lru_cache(maxsize=4)
def _shuffled(seed: int, domain: int, n_events: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, domain, epoch]).permutation(n_events)


def labels_in_view(events: EventBatch, view: View, particles: Sequence[int] = ()) -> np.ndarray:
    truth, pointing = events.labels(), (events.pointing_alt_rad, events.pointing_az_rad)
    source_deg = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing)
    core, axis = (
        frames.to_camera_axes(vector, *pointing)
        for vector in (frames.core_m(truth), frames.direction(truth.alt_rad, truth.az_rad))
    )
    impact_m = core[:, :2] - axis[:, :2] * core[:, 2:] / axis[:, 2:]
    labels = np.empty((len(events), tasks.OFFSET + 1), np.float32)
    labels[:, tasks.ENERGY] = np.log10(truth.energy_tev)[:, None]
    labels[:, tasks.DIRECTION] = view.to_view(source_deg - view.origin_deg)
    labels[:, tasks.IMPACT] = view.to_view(impact_m / tasks.IMPACT_UNIT_M)
    labels[:, tasks.CLASS] = truth.is_gamma[:, None]
    labels[:, tasks.KIND] = np.searchsorted(particles, truth.particle) * ~truth.is_gamma
    labels[:, tasks.OFFSET] = np.hypot(*source_deg.T)
    return labels
