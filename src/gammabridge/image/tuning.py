"""Tuned simulations: the source as the target's telescope and sky would have recorded it.

Cosmic rays set the tuning, and gammas go through it too. That is how it reaches them although the
target holds next to none.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gammabridge.core.draws import pool_starts
from gammabridge.core.events import EventBatch, Pedestal, Skies, Sky
from gammabridge.image.hillas import X, Y, image_parameters
from gammabridge.image.noise import Noise, noise_of_each, typical_noise
from gammabridge.image.retake import FOLLOWS_PEAK, noise_pool, retake
from gammabridge.instrument import frames
from gammabridge.instrument.lattice import lattice_of
from gammabridge.instrument.reduced import reduced_again

# For a given image, these go as powers of the airmass, in gammas simulated from 5° to 35°.
_ENERGY_POWER, _DISP_POWER = 1.45, -0.35
_WIDTH_POWER = 0.42  # of the noise in images over the night-sky rate, in simulated waveforms
_LADDER_STEPS = 8


@dataclass(frozen=True)
class Optics:
    """How the target's light differs from the source's."""

    light_scale: float = 1.0  # of the mirrors and the air together
    spill: float = 0.0  # the share of a pixel's light that a wider PSF moves to its neighbours
    airmass_ratio: float = 1.0


@dataclass(frozen=True, eq=False)
class Tuning:
    skies: tuple[Sky, ...]  # each event gets one of them at random
    optics: Optics = Optics()

    def for_every_night(self, darkest: Noise, brightest_sky: float) -> Self:
        """Add the same stars and dead pixels under skies from `darkest` to that many times it.

        The present skies keep a third of the events.
        """
        noises = [typical_noise(sky) for sky in self.skies]
        widest = max(darkest.std_pe * brightest_sky**_WIDTH_POWER, *(n.std_pe for n in noises))
        rounds = -(-len(self.skies) // (_LADDER_STEPS // 2))
        # Rungs crowd at the dark end, where a little more noise costs the faintest showers most.
        rungs = np.linspace(0, 1, _LADDER_STEPS * rounds) ** 2
        widths = darkest.std_pe + rungs * (1.04 * widest - darkest.std_pe)
        ladder = [
            _with_width(self.skies[step % len(self.skies)], width)
            for step, width in enumerate(widths)
        ]
        present = [self.skies[step % len(self.skies)] for step in range(len(ladder) // 2)]
        return replace(self, skies=(*present, *ladder))

    def apply(self, events: EventBatch, draw: int = 0) -> EventBatch:
        """An event changes in the same way for the same `draw`, whatever its batch mates."""
        starts = pool_starts(events, draw)
        chosen = (starts % len(self.skies)).astype(np.int32)
        own, own_noise = events.known_skies().in_use(), noise_of_each(events)
        charge, time = retake(
            *events.images(),
            lattice_of(events.camera).neighbours,
            float(self.optics.light_scale),
            float(self.optics.spill),
            own_noise,
            self._maps,
            chosen,
            bool(self._noises[:, 0].mean() > FOLLOWS_PEAK * self._noises[:, 1].mean()),
            noise_pool(),
            starts,
        )
        stays = own_noise[:, 1] > 1.05 * self._noises[chosen, 1]
        index = np.where(stays, own.index + len(self.skies), chosen)
        skies = Skies(index, self.skies + own.known)
        tuned = replace(events, charge_pe=charge, peak_time_ns=time, skies=skies)
        return _further_away(reduced_again(tuned), self.optics.airmass_ratio)

    def describe(self) -> dict[str, Any]:
        ends = np.stack([self._noises.min(axis=0), self._noises.max(axis=0)], axis=1)
        widths = self._maps[:, 1]
        return vars(self.optics) | {
            "noise_mean_pe": ends[0].tolist(),
            "noise_std_pe": ends[1].tolist(),
            "dead_pixels": int((widths == 0).sum(axis=1).max()),
            "noisy_pixels": int((widths > 1.1 * self._noises[:, 1:]).sum(axis=1).max()),
        }

    @cached_property
    def _maps(self) -> np.ndarray:
        pedestals = [sky.pedestal() for sky in self.skies]
        return np.array([(p.mean_pe, p.std_pe) for p in pedestals], np.float32)

    @cached_property
    def _noises(self) -> np.ndarray:
        return np.array([*map(typical_noise, self.skies)])


def _with_width(sky: Sky, width_pe: float) -> Sky:
    pedestal, noise = sky.pedestal(), typical_noise(sky)
    is_alive = pedestal.std_pe > 0
    starlight = np.maximum(pedestal.std_pe**2 - noise.std_pe**2, 0)
    widths = np.sqrt(starlight + width_pe**2) * is_alive
    # The extractor's bias grows in step with the noise.
    return Sky(Pedestal(widths * noise.mean_pe / noise.std_pe, widths, pedestal.kept_rings))


def _further_away(events: EventBatch, airmass_ratio: float) -> EventBatch:
    """Through more air, the same image belongs to a more energetic shower, nearer its source."""
    if (truth := events.truth) is None or airmass_ratio == 1:
        return events
    pointing = events.pointing_alt_rad, events.pointing_az_rad
    source_deg = frames.sky_to_field(truth.alt_rad, truth.az_rad, *pointing)
    disp_deg = np.nan_to_num(source_deg - image_parameters(events)[:, [X, Y]])
    source_deg += (airmass_ratio**_DISP_POWER - 1) * disp_deg
    alt, az = frames.field_to_sky(source_deg, *pointing)
    energy = truth.energy_tev * np.float32(airmass_ratio**_ENERGY_POWER)
    return replace(events, truth=replace(truth, energy_tev=energy, alt_rad=alt, az_rad=az))
