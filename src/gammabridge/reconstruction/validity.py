"""The conditions that a model was trained for, and whether data lies within them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gammabridge.core.events import EventBatch
from gammabridge.image.noise import event_noise, is_volume_reduced
from gammabridge.image.views import log_airmass

Range = Sequence[float]

# Beyond the first of each pair, results are degraded; beyond the second, they are wrong.
WIDTH_RATIOS = 1.15, 2.0
LEVEL_WIDTHS = 1.0, 3.0
AIRMASS_RATIOS = 1.02, 1.08

SAMPLE_EVENTS = 1000  # of a training set, to find its noise

_MIN_RUN_EVENTS = 16


class Mismatch(NamedTuple):
    is_severe: bool
    message: str


@dataclass(frozen=True)
class Validity:
    """Noise ranges are None for a model that was trained without images."""

    zenith_deg: Range
    energy_tev: Range
    noise_level_pe: Range | None
    noise_width_pe: Range | None

    @classmethod
    def of_training(cls, source: EventBatch, samples: Sequence[EventBatch]) -> Self:
        """`samples` are images as training saw them: the source's, and the target's if adapted."""
        zenith, truth = 90 - np.degrees(source.pointing_alt_rad, dtype=float), source.labels()
        energy = truth.energy_tev[truth.is_gamma].astype(float)
        level = width = None
        if samples:
            ends = np.concatenate(
                [np.quantile(event_noise(s), [0.05, 0.9], axis=0) for s in samples]
            )
            level, width = ([float(column.min()), float(column.max())] for column in ends.T)
        return cls([zenith.min(), zenith.max()], [energy.min(), energy.max()], level, width)

    def mismatches(
        self, header: EventBatch, sample: EventBatch, needs_noise: bool
    ) -> list[Mismatch]:
        """Compare all of a file's pointings, and the images of a sample of its events."""
        found = list(self._pointing(header.pointing_alt_rad[header.is_shower]))
        sample = sample[sample.is_shower]
        if len(sample) and sample.charge_pe is not None:
            runs, counts = np.unique(sample.obs_id, return_counts=True)
            parts = [sample[sample.obs_id == run] for run in runs[counts >= _MIN_RUN_EVENTS]]
            found += [
                mismatch
                for part in parts or [sample]
                for mismatch in self._noise(part, needs_noise)
            ]
        return sorted(found, key=lambda mismatch: not mismatch.is_severe)

    def airmass_beyond(self, alt_rad: np.ndarray) -> np.ndarray:
        """By what factor each pointing's airmass lies outside the range."""
        low, high = log_airmass(np.radians(90 - np.array(self.zenith_deg)))
        return np.exp(np.maximum(low - log_airmass(alt_rad), log_airmass(alt_rad) - high))

    def _pointing(self, alt_rad: np.ndarray) -> Iterator[Mismatch]:
        if not len(alt_rad):
            return
        seen = np.array([alt_rad.max(), alt_rad.min()])
        beyond = self.airmass_beyond(seen)
        if beyond.max() > AIRMASS_RATIOS[0]:
            yield Mismatch(
                beyond.max() > AIRMASS_RATIOS[1],
                f"its zenith angle reaches {90 - math.degrees(seen[beyond.argmax()]):.0f}°, and "
                f"the model was trained at {_span(self.zenith_deg, '.0f')}°, which biases "
                "energies. Train on simulations at that zenith angle",
            )

    def noise_beyond(self, level: float, width: float) -> tuple[float, float] | None:
        """By what factor the width lies outside the range, and by how many widths the level."""
        if self.noise_level_pe is None or self.noise_width_pe is None:
            return None
        ratio = max(width / self.noise_width_pe[1], self.noise_width_pe[0] / width)
        shift = max(level - self.noise_level_pe[1], self.noise_level_pe[0] - level)
        return ratio, shift / self.noise_width_pe[1]

    def _noise(self, events: EventBatch, needs_noise: bool) -> Iterator[Mismatch]:
        if self.noise_level_pe is None or self.noise_width_pe is None:
            return
        if is_volume_reduced(events):
            if needs_noise and self.noise_width_pe[0] > 0.3:
                yield Mismatch(
                    True,
                    "most of its pixels are zero, as after data volume reduction, and nothing in "
                    "it shows the noise to put back. Give files that keep their pedestal events, "
                    "their monitoring or a ring of pixels around each shower",
                )
            return
        # The lower quartile, because large showers raise both.
        level, width = np.quantile(event_noise(events), 0.25, axis=0)
        ratio, shift = self.noise_beyond(level, width) or (1, 0)
        if ratio > WIDTH_RATIOS[0] or shift > LEVEL_WIDTHS[0]:
            yield Mismatch(
                ratio > WIDTH_RATIOS[1] or shift > LEVEL_WIDTHS[1],
                f"its pixel noise (level {level:.1f} p.e., width {width:.1f}) is outside what the "
                f"model was trained for (level {_span(self.noise_level_pe)}, width "
                f"{_span(self.noise_width_pe)}). Check the calibration, or train with this file "
                "as --target, which 'train --from' does in minutes",
            )


def _span(ends: Range, style: str = ".1f") -> str:
    return " to ".join(dict.fromkeys(format(end, style) for end in ends))
