"""A wobble run as the telescope takes it: at natural rates, in time order, with dead time."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from gammabridge.core.arrays import ArrayBatch, images_of
from gammabridge.core.cluster import cluster_map
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Truth
from gammabridge.instrument import frames, sky
from gammabridge.simulation.config import MAX_ZENITH_DEG, Beam, Night
from gammabridge.simulation.run import REUSE, Selection
from gammabridge.simulation.showers import Thrower

DEAD_TIME_S = 7e-6
PEDESTAL_RATE_HZ = 100
SLEW_SECONDS = 60.0

# Fluxes at 1 TeV, for each m², s and TeV. The Crab's is MAGIC's (Aleksić et al. 2015).
_CRAB_FLUX, _CRAB_INDEX, _CRAB_CURVATURE = 3.23e-7, -2.47, -0.24
_PROTON_FLUX_PER_SR, _PROTON_INDEX = 0.098, -2.62
_SLICE_SECONDS = 0.25  # the pointing is held this long for the optics, and moves in the records


def crab_flux(energy_tev: np.ndarray) -> np.ndarray:
    return _CRAB_FLUX * energy_tev ** (_CRAB_INDEX + _CRAB_CURVATURE * np.log10(energy_tev))


@dataclass
class Counts:
    triggers: int = 0  # read out, pedestals and events under the intensity threshold included
    gammas: int = 0  # these three passed the threshold
    protons: int = 0
    pedestals: int = 0


class WobbleRun:
    """An `EventSource` without labels. After its batches are read, `counts` describes them."""

    def __init__(self, night: Night, index: int, select: Selection | None = None) -> None:
        self.night, self._index, self._select = night, index, select
        self.obs_id = night.seed % 20_000_000 * 100 + index + 1
        offset_deg = night.offset_deg * (-1) ** index
        self.pointing_ra_dec_deg = sky.offset_east(night.ra_deg, night.dec_deg, offset_deg)
        start_s = night.start.timestamp() + index * (night.run_seconds + SLEW_SECONDS)
        # The drive log: once a second.
        self.time_s = start_s + np.linspace(0, night.run_seconds, math.ceil(night.run_seconds) + 1)
        self.alt_rad, self.az_rad = sky.track(*self.pointing_ra_dec_deg, self.time_s)
        source = sky.track(night.ra_deg, night.dec_deg, self.time_s)
        self._source_deg = frames.sky_to_field(*source, self.alt_rad, self.az_rad)
        if (zenith_deg := 90 - math.degrees(self.alt_rad.min())) > MAX_ZENITH_DEG:
            raise GammabridgeError(
                f"In run {index + 1} the source's zenith angle reaches {zenith_deg:.0f}°, outside "
                f"the supported range, 0 to {MAX_ZENITH_DEG:g}. Choose another --start."
            )
        self._edges_s = np.linspace(
            start_s, self.time_s[-1], math.ceil(night.run_seconds / _SLICE_SECONDS) + 1
        )
        self.counts = Counts()

    @property
    def live_seconds(self) -> float:
        return self.night.run_seconds - self.counts.triggers * DEAD_TIME_S

    def batches(self) -> Iterator[EventBatch]:
        return images_of(self.arrays())

    def arrays(self) -> Iterator[ArrayBatch]:
        return (array for array, _ in self.arrays_and_truth())

    def arrays_and_truth(self) -> Iterator[tuple[ArrayBatch, EventBatch]]:
        """Each unlabelled batch, and for scoring only, its showers' ids and truth."""
        self.counts = counts = Counts()
        busy_until_s = 0.0
        with closing(cluster_map(self._slice, range(len(self._edges_s) - 1))) as slices:
            for array, is_wanted in slices:
                events = array.events()
                is_read = np.zeros(len(events), bool)
                for row, time_s in enumerate(events.time_s.tolist()):
                    if time_s >= busy_until_s:
                        is_read[row], busy_until_s = True, time_s + DEAD_TIME_S
                events = replace(events, event_id=counts.triggers + np.cumsum(is_read))
                array, events = array[is_read & is_wanted], events[is_read & is_wanted]
                showers = events[events.is_shower]
                counts.triggers += int(is_read.sum())
                counts.gammas += int(showers.labels().is_gamma.sum())
                counts.protons += int((~showers.labels().is_gamma).sum())
                counts.pedestals += len(events) - len(showers)
                yield array.with_header(replace(events, truth=None)), showers

    def _slice(self, index: int) -> tuple[ArrayBatch, np.ndarray]:
        rng = np.random.default_rng([self.night.seed, len(REUSE), self._index, index])
        start_s, stop_s = self._edges_s[index : index + 2]
        middle_s = (start_s + stop_s) / 2
        alt, az = self._pointing_at(np.array(middle_s))
        pointing = {"zenith_deg": 90 - math.degrees(alt), "azimuth_deg": math.degrees(az)}
        x, y = (float(np.interp(middle_s, self.time_s, axis)) for axis in self._source_deg.T)
        protons = Beam.parse({"particle": "proton", "spectral_index": _PROTON_INDEX, **pointing})
        each = self.night.each_telescope()
        cosmic = Thrower(protons, each, REUSE["proton"])
        # No reuse, so that the source's counts are Poisson.
        source = Thrower(Beam.parse({"particle": "gamma", **pointing}), each, 1, (x, y))
        parts = [
            *_cosmic_rays(rng, cosmic, stop_s - start_s),
            *_gammas(rng, source, self.night.flux_multiplier * (stop_s - start_s)),
        ]
        ticks = np.arange(
            *(math.ceil((t - self.time_s[0]) * PEDESTAL_RATE_HZ) for t in (start_s, stop_s))
        )
        no_truth = Truth(np.full(len(ticks), -1, np.int16), *np.zeros((6, len(ticks)), np.float32))
        pedestals = cosmic.array_pedestals(rng, len(ticks))
        pedestals = pedestals.with_header(replace(pedestals.events(), truth=no_truth))
        array = ArrayBatch.concatenate([*parts, pedestals])
        shower_times_s = rng.uniform(start_s, stop_s, len(array) - len(ticks))
        time_s = np.append(shower_times_s, self.time_s[0] + ticks / PEDESTAL_RATE_HZ)
        array = array.with_header(self._at_times(array.events(), time_s))[np.argsort(time_s)]
        is_wanted = np.ones(len(array), bool) if self._select is None else self._select(array)
        return array, is_wanted | ~array.events().is_shower

    def _at_times(self, events: EventBatch, time_s: np.ndarray) -> EventBatch:
        """Each event keeps its place in the field of view, and gets its own moment's pointing."""
        truth, (alt, az) = events.labels(), self._pointing_at(time_s)
        held = events.pointing_alt_rad, events.pointing_az_rad
        in_field = frames.sky_to_field(truth.alt_rad, truth.az_rad, *held)
        true_alt, true_az = frames.field_to_sky(in_field, alt, az)
        return replace(
            events,
            obs_id=np.full(len(events), self.obs_id),
            time_s=time_s,
            pointing_alt_rad=alt,
            pointing_az_rad=az,
            truth=replace(truth, alt_rad=true_alt, az_rad=true_az),
        )

    def _pointing_at(self, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        az = np.interp(time_s, self.time_s, np.unwrap(self.az_rad)) % (2 * np.pi)
        return np.interp(time_s, self.time_s, self.alt_rad), az


def _cosmic_rays(
    rng: np.random.Generator, thrower: Thrower, seconds: float
) -> Iterator[ArrayBatch]:
    solid_angle = 2 * np.pi * (1 - math.cos(math.radians(thrower.beam.viewcone_deg)))
    exposure = _PROTON_FLUX_PER_SR * solid_angle * seconds / REUSE["proton"]
    return _throw_exposure(rng, thrower, exposure)


def _gammas(
    rng: np.random.Generator, thrower: Thrower, crab_seconds: float
) -> Iterator[ArrayBatch]:
    """Throw the power law that just covers the Crab's spectrum, and thin it."""
    index = thrower.beam.spectral_index
    touching_tev = np.array(10 ** ((index - _CRAB_INDEX) / (2 * _CRAB_CURVATURE)))
    cover = float(crab_flux(touching_tev) / touching_tev**index)
    for array in _throw_exposure(rng, thrower, cover * crab_seconds):
        energy_tev = array.events().labels().energy_tev
        yield array[rng.random(len(array)) * cover * energy_tev**index < crab_flux(energy_tev)]


def _throw_exposure(
    rng: np.random.Generator, thrower: Thrower, at_1_tev: float
) -> Iterator[ArrayBatch]:
    """`at_1_tev` is the beam's showers for each m² and TeV."""
    beam, exponent = thrower.beam, thrower.beam.spectral_index + 1
    integral = (beam.energy_max_tev**exponent - beam.energy_min_tev**exponent) / exponent
    left = int(rng.poisson(at_1_tev * integral * np.pi * beam.scatter_radius_m**2))
    while left:
        block = thrower.throw(rng, left)
        left -= len(block.thrown_energy_tev)
        yield block.array
