"""Throw showers at the telescope and keep the events that trigger it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.core.events import GAMMA, PROTON, SHOWER, SKY_PEDESTAL, EventBatch, Truth
from gammabridge.instrument import frames, lst
from gammabridge.instrument.lattice import Lattice, lattice_of
from gammabridge.simulation import cascade
from gammabridge.simulation.atmosphere import Atmosphere, line_of_sight
from gammabridge.simulation.config import Beam, Conditions
from gammabridge.simulation.optics import MAX_HITS, Optics, Placement, expected_light, focus_light
from gammabridge.simulation.readout import Readout, build_readout, read_out, trigger_time

IDS_PER_SHOWER = 100  # event_id = 100 × shower + reuse, as in sim_telarray
BLOCK_EVENTS = 256

# Mirror, window, light guides and photocathode, over the Cherenkov spectrum from 300 to 600 nm.
_DETECTION_EFFICIENCY = 0.19
_MAX_BLOCK_SHOWERS = 20_000
# Most throws of a large shower are dark, which a sample of its emitters is enough to show.
# The shortcut loses under 0.5% of the proton triggers.
_PROBE_STRIDE, _MIN_PROBES, _PROBE_MARGIN = 7, 80, 0.2


class _Throws(NamedTuple):
    primary: int
    reuse: int
    scatter_radius_m: float
    viewcone_rad: float
    source_x_rad: float
    source_y_rad: float
    min_light_pe: float  # less expected light than this cannot give an event worth keeping


@dataclass(frozen=True)
class Block:
    """Triggered events, and every shower thrown for them. Event ids count from its first shower."""

    events: EventBatch
    thrown_energy_tev: np.ndarray


class Thrower:
    """Simulates one beam under fixed conditions. Threads may share it."""

    def __init__(
        self,
        beam: Beam,
        conditions: Conditions,
        reuse: int,
        source_deg: tuple[float, float] | None = None,
        min_intensity_pe: float = 0.0,
    ) -> None:
        self.beam = beam
        self.pointing = math.radians(90 - beam.zenith_deg), math.radians(beam.azimuth_deg % 360)
        self._air = line_of_sight(*self.pointing, conditions.transmission)
        self._optics = Optics(
            lst.MIRROR_AREA_M2 * _DETECTION_EFFICIENCY * conditions.optical_efficiency,
            math.radians(conditions.psf_deg),
        )
        self._readout = build_readout(conditions)
        # By default the source lies below the pointing, so that it never passes the zenith.
        source_x, source_y = source_deg or (-beam.offset_deg, 0.0)
        self.source = frames.field_to_sky(np.array([source_x, source_y]), *self.pointing)
        self._throws = _Throws(
            cascade.NUCLEON if beam.particle == "proton" else cascade.PHOTON,
            reuse,
            beam.scatter_radius_m,
            math.radians(beam.viewcone_deg),
            math.radians(source_x),
            math.radians(source_y),
            max(0.65 * self._readout.threshold_pe, 0.5 * min_intensity_pe),
        )

    def throw(self, rng: np.random.Generator, max_showers: int = _MAX_BLOCK_SHOWERS) -> Block:
        """Throw showers until a block of events has triggered, or `max_showers` are spent."""
        energy_tev = _power_law(rng, self.beam, min(max_showers, _MAX_BLOCK_SHOWERS))
        lattice = lattice_of(lst.lst_camera())
        n_thrown, charge, time, record = _throw(
            rng, energy_tev, self._throws, self._air, self._optics, self._readout, lattice
        )
        shower = record[:, 0].astype(np.int64)
        events = self._batch(charge, time, SHOWER)
        return Block(
            replace(
                events,
                event_id=shower * IDS_PER_SHOWER + record[:, 1].astype(np.int64),
                truth=self._truth(energy_tev[shower], record[:, 2:4], record[:, 4:6]),
            ),
            energy_tev[:n_thrown],
        )

    def pedestals(self, rng: np.random.Generator, n_events: int) -> EventBatch:
        """Events that read the camera at a random moment."""
        charge, time = np.empty((2, n_events, lst.lst_camera().n_pixels), np.float32)
        dark = np.zeros(lst.lst_camera().n_pixels, np.float32)
        for event in range(n_events):
            read_out(rng, self._readout, dark, dark, 0.0, charge[event], time[event])
        return self._batch(charge, time, SKY_PEDESTAL)

    def _batch(self, charge: np.ndarray, time: np.ndarray, event_type: int) -> EventBatch:
        n_events = len(charge)
        return EventBatch(
            obs_id=np.zeros(n_events, np.int64),
            event_id=np.zeros(n_events, np.int64),
            event_type=np.full(n_events, event_type, np.uint8),
            time_s=np.zeros(n_events),
            pointing_alt_rad=np.full(n_events, self.pointing[0], np.float32),
            pointing_az_rad=np.full(n_events, self.pointing[1], np.float32),
            camera=lst.lst_camera(),
            charge_pe=charge,
            peak_time_ns=time,
        )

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


def _power_law(rng: np.random.Generator, beam: Beam, size: int) -> np.ndarray:
    exponent = beam.spectral_index + 1 or 1e-9
    span = np.expm1(exponent * math.log(beam.energy_max_tev / beam.energy_min_tev))
    return beam.energy_min_tev * np.exp(np.log1p(span * rng.random(size)) / exponent)


@njit(inline="always")
def _in_disc(rng: np.random.Generator, radius: float) -> tuple[float, float]:
    x = y = 1.0
    while x * x + y * y > 1:
        x, y = 2 * rng.random() - 1, 2 * rng.random() - 1
    return radius * x, radius * y


@njit(inline="always")
def _may_trigger(place: Placement, energy_tev: float, airmass: float) -> bool:
    """A generous bound, which spares the light sum for most throws that are far off."""
    impact = math.hypot(place.x_m, place.y_m)
    if impact > airmass * (560 + 250 * math.log10(energy_tev / 0.03)):
        return False
    # The shower's light runs from the source towards its core. Does that line near the camera?
    along = (place.source_x_rad * place.x_m + place.source_y_rad * place.y_m) / (impact + 1e-9)
    nearest = min(max(along, 0.0), impact / 2500)
    miss2 = place.source_x_rad**2 + place.source_y_rad**2 - 2 * along * nearest + nearest**2
    return miss2 < math.radians(5.0) ** 2


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _throw(
    rng: np.random.Generator,
    energy_tev: np.ndarray,
    throws: _Throws,
    air: Atmosphere,
    optics: Optics,
    readout: Readout,
    lattice: Lattice,
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    n_pixels, capacity = len(lattice.x_deg), BLOCK_EVENTS + throws.reuse
    charge = np.empty((capacity, n_pixels), np.float32)
    time = np.empty((capacity, n_pixels), np.float32)
    record = np.empty((capacity, 6))
    stack = np.empty((cascade.MAX_PARTICLES, 10))
    emitters = np.empty((cascade.N_EMITTER_ROWS, cascade.MAX_EMITTERS), np.float32)
    probes = np.empty((cascade.N_EMITTER_ROWS, cascade.MAX_EMITTERS // _PROBE_STRIDE), np.float32)
    expected = np.empty(cascade.MAX_EMITTERS, np.float32)
    hits = np.empty((MAX_HITS, 2), np.float32)
    light, arrival = np.zeros(n_pixels, np.float32), np.zeros(n_pixels, np.float32)

    n_events = n_thrown = 0
    while n_thrown < len(energy_tev) and n_events < BLOCK_EVENTS:
        energy, count, n_probes = energy_tev[n_thrown], -1, 0
        for reuse in range(throws.reuse):
            x_m, y_m = _in_disc(rng, throws.scatter_radius_m)
            off_x, off_y = _in_disc(rng, throws.viewcone_rad)
            place = Placement(x_m, y_m, throws.source_x_rad + off_x, throws.source_y_rad + off_y)
            if not _may_trigger(place, energy, air.ground_depth / 800):
                continue
            if count < 0:
                count = cascade.develop_shower(
                    rng, air, throws.primary, 1000 * energy, stack, emitters
                )
                n_probes = count // _PROBE_STRIDE
                for row in range(cascade.N_EMITTER_ROWS):
                    for probe in range(n_probes):
                        probes[row, probe] = emitters[row, probe * _PROBE_STRIDE]
            if n_probes >= _MIN_PROBES:
                estimate = _PROBE_STRIDE * expected_light(probes, n_probes, optics, place, expected)
                if estimate < _PROBE_MARGIN * throws.min_light_pe:
                    continue
            total = expected_light(emitters, count, optics, place, expected)
            if total < throws.min_light_pe:
                continue
            focus_light(
                rng, emitters, expected[:count], total, optics, place, lattice, hits, light, arrival
            )
            fires, trigger_ns = trigger_time(rng, readout, light, arrival)
            if fires:
                read_out(rng, readout, light, arrival, trigger_ns, charge[n_events], time[n_events])
                record[n_events, 0], record[n_events, 1] = n_thrown, reuse
                record[n_events, 2], record[n_events, 3] = x_m, y_m
                record[n_events, 4], record[n_events, 5] = place.source_x_rad, place.source_y_rad
                n_events += 1
        n_thrown += 1
    return n_thrown, charge[:n_events], time[:n_events], record[:n_events]
