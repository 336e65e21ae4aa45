"""The simulator's inner loop: which throws of which showers fire enough telescopes."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.instrument.lattice import Lattice
from gammabridge.simulation import cascade
from gammabridge.simulation.atmosphere import Atmosphere
from gammabridge.simulation.optics import MAX_HITS, Optics, Placement, expected_light, focus_light
from gammabridge.simulation.readout import Readout, read_out, trigger_time

BLOCK_EVENTS = 256

# Most throws of a large shower are dark, which a sample of its emitters is enough to show.
# The shortcut loses under 0.5% of the proton triggers.
_PROBE_STRIDE, _MIN_PROBES, _PROBE_MARGIN = 7, 80, 0.2


class Throws(NamedTuple):
    primary: int
    reuse: int
    scatter_radius_m: float
    viewcone_rad: float
    source_x_rad: float
    source_y_rad: float
    worth_pe: float  # an event is not worth keeping unless one telescope expects this much


class Telescopes(NamedTuple):
    positions_m: np.ndarray  # (telescope, 3), along the camera's axes
    optics: tuple[Optics, ...]
    readouts: tuple[Readout, ...]
    min_light_pe: np.ndarray  # less expected light than this cannot fire a telescope
    coincidence: int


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


@njit(inline="always")
def _seen_from(centre: Placement, positions_m: np.ndarray, index: int) -> Placement:
    """A telescope's offset along the axis, some tens of metres in kilometres, is neglected."""
    x, y, z = positions_m[index, 0], positions_m[index, 1], positions_m[index, 2]
    source_x, source_y = centre.source_x_rad, centre.source_y_rad
    across_x, across_y = x - z * source_x, y - z * source_y
    return Placement(centre.x_m + across_x, centre.y_m + across_y, source_x, source_y)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def throw_showers(
    rng: np.random.Generator,
    energy_tev: np.ndarray,
    throws: Throws,
    air: Atmosphere,
    telescopes: Telescopes,
    lattice: Lattice,
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The showers spent, each telescope's images, who fired in each event, and its throw."""
    positions, optics, readouts, min_light, needed = telescopes
    n_tels, n_pixels, capacity = len(positions), len(lattice.x_deg), BLOCK_EVENTS + throws.reuse
    charge = np.empty((n_tels, capacity, n_pixels), np.float32)
    time = np.empty((n_tels, capacity, n_pixels), np.float32)
    fired, record = np.zeros((capacity, n_tels), np.bool_), np.empty((capacity, 6))
    stack = np.empty((cascade.MAX_PARTICLES, 10))
    emitters = np.empty((cascade.N_EMITTER_ROWS, cascade.MAX_EMITTERS), np.float32)
    probes = np.empty((cascade.N_EMITTER_ROWS, cascade.MAX_EMITTERS // _PROBE_STRIDE), np.float32)
    expected = np.empty((n_tels, cascade.MAX_EMITTERS), np.float32)
    hits = np.empty((MAX_HITS, 2), np.float32)
    light = np.zeros((n_tels, n_pixels), np.float32)
    arrival = np.zeros((n_tels, n_pixels), np.float32)
    total, trigger_ns, n_images = np.zeros(n_tels), np.zeros(n_tels), np.zeros(n_tels, np.int64)

    n_events = n_thrown = 0
    while n_thrown < len(energy_tev) and n_events < BLOCK_EVENTS:
        energy, count, n_probes = energy_tev[n_thrown], -1, 0
        for reuse in range(throws.reuse):
            x_m, y_m = _in_disc(rng, throws.scatter_radius_m)
            off_x, off_y = _in_disc(rng, throws.viewcone_rad)
            centre = Placement(x_m, y_m, throws.source_x_rad + off_x, throws.source_y_rad + off_y)
            # Each test is dearer than the last, and `left` counts the telescopes still in.
            is_in, left, brightest = fired[n_events], 0, 0.0
            for tel in range(n_tels):
                place = _seen_from(centre, positions, tel)
                is_in[tel] = _may_trigger(place, energy, air.ground_depth / 800)
                left += is_in[tel]
            if left < needed:
                continue
            if count < 0:
                count = cascade.develop_shower(
                    rng, air, throws.primary, 1000 * energy, stack, emitters
                )
                n_probes = count // _PROBE_STRIDE
                for row in range(cascade.N_EMITTER_ROWS):
                    for probe in range(n_probes):
                        probes[row, probe] = emitters[row, probe * _PROBE_STRIDE]
            for tel in range(n_tels if n_probes >= _MIN_PROBES else 0):
                if is_in[tel] and left >= needed:
                    place = _seen_from(centre, positions, tel)
                    sampled = expected_light(probes, n_probes, optics[tel], place, expected[tel])
                    if _PROBE_STRIDE * sampled < _PROBE_MARGIN * min_light[tel]:
                        is_in[tel], left = False, left - 1
            for tel in range(n_tels):
                if is_in[tel] and left >= needed:
                    place = _seen_from(centre, positions, tel)
                    total[tel] = expected_light(emitters, count, optics[tel], place, expected[tel])
                    brightest = max(brightest, total[tel])
                    if total[tel] < min_light[tel]:
                        is_in[tel], left = False, left - 1
            if brightest < throws.worth_pe:
                continue
            for tel in range(n_tels):
                if is_in[tel] and left >= needed:
                    place, own = _seen_from(centre, positions, tel), expected[tel, :count]
                    focus_light(
                        rng, emitters, own, total[tel], optics[tel], place, lattice, hits,
                        light[tel], arrival[tel],
                    )  # fmt: skip
                    fires, trigger_ns[tel] = trigger_time(
                        rng, readouts[tel], light[tel], arrival[tel]
                    )
                    if not fires:
                        is_in[tel], left = False, left - 1
            if left < needed:
                continue
            for tel in range(n_tels):
                if is_in[tel]:
                    q, t = charge[tel, n_images[tel]], time[tel, n_images[tel]]
                    read_out(rng, readouts[tel], light[tel], arrival[tel], trigger_ns[tel], q, t)
                    n_images[tel] += 1
            record[n_events, 0], record[n_events, 1] = n_thrown, reuse
            record[n_events, 2], record[n_events, 3] = x_m, y_m
            record[n_events, 4], record[n_events, 5] = centre.source_x_rad, centre.source_y_rad
            n_events += 1
        n_thrown += 1
    return n_thrown, charge, time, fired[:n_events], record[:n_events]
