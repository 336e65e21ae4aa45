"""Throw showers at the telescopes, and describe the events that trigger them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gammabridge.core.arrays import ArrayBatch, Part
from gammabridge.core.events import GAMMA, PROTON, SHOWER, SKY_PEDESTAL, EventBatch, Truth
from gammabridge.instrument import frames, lst
from gammabridge.instrument.lattice import lattice_of
from gammabridge.simulation import cascade
from gammabridge.simulation.array import MAX_TELESCOPES, positions_m
from gammabridge.simulation.atmosphere import line_of_sight
from gammabridge.simulation.config import Beam, Conditions
from gammabridge.simulation.optics import Optics
from gammabridge.simulation.readout import build_readout, read_out
from gammabridge.simulation.trigger import Telescopes, Throws, throw_showers

IDS_PER_SHOWER = 100  # event_id = 100 × shower + reuse, as in sim_telarray
COINCIDENCE = 2  # telescopes that must fire for an array to be read out

# Mirror, window, light guides and photocathode, over the Cherenkov spectrum from 300 to 600 nm.
_DETECTION_EFFICIENCY = 0.19
_MAX_BLOCK_SHOWERS = 20_000


@dataclass(frozen=True)
class Block:
    """Triggered events, and every shower thrown for them. Event ids count from its first shower."""

    array: ArrayBatch
    thrown_energy_tev: np.ndarray


class Thrower:
    """Simulates one beam under fixed conditions, one for each telescope. Threads may share it."""

    def __init__(
        self,
        beam: Beam,
        conditions: Conditions | Sequence[Conditions],
        reuse: int,
        source_deg: tuple[float, float] | None = None,
        min_intensity_pe: float = 0.0,
    ) -> None:
        each = [conditions] if isinstance(conditions, Conditions) else conditions
        self.beam, self.positions_m = beam, positions_m(len(each))
        self.pointing = math.radians(90 - beam.zenith_deg), math.radians(beam.azimuth_deg % 360)
        self._air = line_of_sight(*self.pointing, each[0].transmission)
        optics = [_optics(own, own.transmission / each[0].transmission) for own in each]
        readouts = [build_readout(own, index) for index, own in enumerate(each)]
        min_light_pe = np.array([0.65 * readout.threshold_pe for readout in readouts])
        worth_pe = 0.5 * min_intensity_pe
        self._telescopes = Telescopes(
            frames.to_camera_axes(self.positions_m, *self.pointing),
            # Tuples of one length, so that one compiled kernel serves every array.
            tuple((optics * MAX_TELESCOPES)[:MAX_TELESCOPES]),
            tuple((readouts * MAX_TELESCOPES)[:MAX_TELESCOPES]),
            min_light_pe if len(each) > 1 else np.maximum(min_light_pe, worth_pe),
            min(len(each), COINCIDENCE),
        )
        # By default the source lies below the pointing, so that it never passes the zenith.
        source_x, source_y = source_deg or (-beam.offset_deg, 0.0)
        self.source = frames.field_to_sky(np.array([source_x, source_y]), *self.pointing)
        self._throws = Throws(
            cascade.NUCLEON if beam.particle == "proton" else cascade.PHOTON,
            reuse,
            beam.scatter_radius_m,
            math.radians(beam.viewcone_deg),
            math.radians(source_x),
            math.radians(source_y),
            worth_pe,
        )

    def throw(self, rng: np.random.Generator, max_showers: int = _MAX_BLOCK_SHOWERS) -> Block:
        """Throw showers until a block of events has triggered, or `max_showers` are spent."""
        energy_tev = _power_law(rng, self.beam, min(max_showers, _MAX_BLOCK_SHOWERS))
        lattice = lattice_of(lst.lst_camera())
        n_thrown, charge, time, fired, record = throw_showers(
            rng, energy_tev, self._throws, self._air, self._telescopes, lattice
        )
        shower = record[:, 0].astype(np.int64)
        header = replace(
            self._header(len(record), SHOWER),
            event_id=shower * IDS_PER_SHOWER + record[:, 1].astype(np.int64),
            truth=self._truth(energy_tev[shower], record[:, 2:4], record[:, 4:6]),
        )
        return Block(self._array(header, charge, time, fired), energy_tev[:n_thrown])

    def pedestals(self, rng: np.random.Generator, n_events: int) -> EventBatch:
        """Events that read the first telescope's camera at a random moment."""
        return self.array_pedestals(rng, n_events).images[0]

    def array_pedestals(self, rng: np.random.Generator, n_events: int) -> ArrayBatch:
        n_telescopes, n_pixels = len(self.positions_m), lst.lst_camera().n_pixels
        charge, time = np.empty((2, n_telescopes, n_events, n_pixels), np.float32)
        dark = np.zeros(n_pixels, np.float32)
        for index, event in np.ndindex(n_telescopes, n_events):
            readout = self._telescopes.readouts[index]
            read_out(rng, readout, dark, dark, 0.0, charge[index, event], time[index, event])
        everyone = np.ones((n_events, n_telescopes), bool)
        return self._array(self._header(n_events, SKY_PEDESTAL), charge, time, everyone)

    def _header(self, n_events: int, event_type: int) -> EventBatch:
        return EventBatch(
            obs_id=np.zeros(n_events, np.int64),
            event_id=np.zeros(n_events, np.int64),
            event_type=np.full(n_events, event_type, np.uint8),
            time_s=np.zeros(n_events),
            pointing_alt_rad=np.full(n_events, self.pointing[0], np.float32),
            pointing_az_rad=np.full(n_events, self.pointing[1], np.float32),
            camera=lst.lst_camera(),
        )

    def _array(
        self, header: EventBatch, charge: np.ndarray, time: np.ndarray, fired: np.ndarray
    ) -> ArrayBatch:
        """Each telescope's images lie at the start of its row of `charge` and `time`."""
        parts = []
        for index, rows in enumerate(map(np.flatnonzero, fired.T)):
            own = index, slice(len(rows))
            images = replace(header[rows], charge_pe=charge[own], peak_time_ns=time[own])
            parts.append(Part(index + 1, images, rows, self.positions_m[index]))
        return ArrayBatch.of(len(header), parts).with_header(header)

    def _truth(self, energy_tev: np.ndarray, place_m: np.ndarray, source_rad: np.ndarray) -> Truth:
        alt, az = frames.field_to_sky(np.degrees(source_rad), *self.pointing)
        axis = frames.direction(alt, az)
        nearest = frames.from_camera_axes(np.pad(-place_m, ((0, 0), (0, 1))), *self.pointing)
        core = nearest - axis * nearest[:, 2:] / axis[:, 2:]
        particle = PROTON if self.beam.particle == "proton" else GAMMA
        columns = energy_tev, alt, az, core[:, 0], core[:, 1], np.zeros(len(core))
        return Truth(
            np.full(len(core), particle, np.int16), *(c.astype(np.float32) for c in columns)
        )


def _optics(conditions: Conditions, own_transmission: float) -> Optics:
    area_m2 = lst.MIRROR_AREA_M2 * _DETECTION_EFFICIENCY * conditions.optical_efficiency
    return Optics(area_m2 * own_transmission, math.radians(conditions.psf_deg))


def _power_law(rng: np.random.Generator, beam: Beam, size: int) -> np.ndarray:
    exponent = beam.spectral_index + 1 or 1e-9
    span = np.expm1(exponent * math.log(beam.energy_max_tev / beam.energy_min_tev))
    return beam.energy_min_tev * np.exp(np.log1p(span * rng.random(size)) / exponent)
