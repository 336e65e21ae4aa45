"""A particle cascade in air, reduced to the track segments that emit Cherenkov light.

The frame is the shower's: x and y across its axis in metres, depth along it in g/cm², and
directions as slopes. Energies are in GeV. Soft particles of large showers are thinned.
"""

import math

import numpy as np
from numba import njit

from gammabridge.simulation.atmosphere import DEPTH_STEP, DISTANCE_STEP_M, Atmosphere

PHOTON, ELECTRON, MUON, PION, NUCLEON = range(5)

# The rows of the emitter table. Light leaves each emitter on a cone, blurred by scattering.
X, Y, DISTANCE, SLOPE_X, SLOPE_Y, CONE, BLUR, PHOTONS, LENGTH, DELAY = range(10)
N_EMITTER_ROWS = 10
MAX_EMITTERS, MAX_PARTICLES = 400_000, 20_000

_RADIATION_LENGTH = 36.7
_IONISATION = 2.3e-3  # GeV per g/cm²
_ELECTRON_MASS, _MUON_MASS, _PION_MASS = 0.511e-3, 0.1057, 0.1396
_PION_DECAY_M = 7.8
_SCATTERING = 0.015  # Rossi's 21 MeV, for one of the two directions
_PHOTONS_PER_M_RAD2 = 76_400.0  # from 300 to 600 nm
_LIGHT_DELAY_M_PER_DEPTH = 0.231 / 100  # the refractivity, integrated along the way down
_SOFT_CUT, _HADRON_CUT, _MUON_CUT = 0.03, 2.0, 4.0  # below these, next to no light follows
_MAX_STEP = 14.0  # g/cm²
_MAX_SLOPE2 = 0.3
_NEAREST_M = 30.0

# A particle: kind, charge, energy, weight, depth, x, y, two slopes, and its lag behind light.
Particle = tuple[float, float, float, float, float, float, float, float, float, float]


@njit(inline="always")
def _interpolate(table: np.ndarray, position: float) -> float:
    position = min(max(position, 0.0), len(table) - 1.001)
    index = int(position)
    return table[index] + (position - index) * (table[index + 1] - table[index])


@njit(inline="always")
def _push(stack: np.ndarray, size: int, particle: Particle) -> int:
    if size == len(stack):
        raise OverflowError("the particle stack is full")
    for column in range(10):
        stack[size, column] = particle[column]
    return size + 1


@njit(inline="always")
def _thinned(rng: np.random.Generator, energy: float, weight: float, max_weight: float) -> float:
    """The weight with which a new soft particle is followed, or zero if it is dropped."""
    if energy < _SOFT_CUT:
        return 0.0
    wanted = max_weight * min(1.0, 0.15 / energy)
    if wanted <= weight:
        return weight
    return wanted if rng.random() * wanted < weight else 0.0


@njit(inline="always")
def _fly(air: Atmosphere, particle: Particle, new_depth: float) -> tuple[float, float, float]:
    """Position and lag after a straight flight."""
    _, _, _, _, depth, x, y, slope_x, slope_y, lag = particle
    length = _interpolate(air.distance_m, depth / DEPTH_STEP) - _interpolate(
        air.distance_m, new_depth / DEPTH_STEP
    )
    detour = 0.5 * length * (slope_x**2 + slope_y**2)
    return x + slope_x * length, y + slope_y * length, lag + detour


@njit(inline="always")
def _convert_photon(
    rng: np.random.Generator,
    air: Atmosphere,
    photon: Particle,
    max_weight: float,
    stack: np.ndarray,
    size: int,
) -> int:
    _, _, energy, weight, depth, _, _, slope_x, slope_y, _ = photon
    # Pair production weakens at low energy, where Compton scattering takes over.
    free_path = _RADIATION_LENGTH * 9 / 7 * (1 + 0.3 / (1 + energy / 0.25))
    depth += free_path * rng.standard_exponential()
    if depth >= air.ground_depth:
        return size
    x, y, lag = _fly(air, photon, depth)
    is_compton = energy < 1 and rng.random() * (energy + 0.02) < 0.02
    share = 0.85 if is_compton else rng.random()
    for charge, part in ((-1.0, share * energy), (1.0, (1 - share) * energy)):
        kept = _thinned(rng, part, weight, max_weight)
        if kept:
            electron = (1.0 * ELECTRON, charge, part, kept, depth, x, y, slope_x, slope_y, lag)
            size = _push(stack, size, electron)
    return size


@njit(inline="always")
def _track_lepton(
    rng: np.random.Generator,
    air: Atmosphere,
    lepton: Particle,
    max_weight: float,
    stack: np.ndarray,
    size: int,
    emitters: np.ndarray,
    count: int,
) -> tuple[int, int]:
    kind, charge, energy, weight, depth, x, y, slope_x, slope_y, lag = lepton
    is_muon = kind == MUON
    mass, cut = (_MUON_MASS, _MUON_CUT) if is_muon else (_ELECTRON_MASS, _SOFT_CUT)
    distance = _interpolate(air.distance_m, depth / DEPTH_STEP)
    while energy > cut and distance > _NEAREST_M and slope_x**2 + slope_y**2 < _MAX_SLOPE2:
        # Steps shrink near the mirror, where a muon's arc is drawn.
        step = min(3 * _MAX_STEP if is_muon else _MAX_STEP, 0.15 * (air.ground_depth - depth))
        loss, radiated = _IONISATION, 0.0
        if not is_muon:
            # Photons under the cut are a continuous loss; the others follow Bethe and Heitler.
            loss += 1.2 * _SOFT_CUT / _RADIATION_LENGTH
            step = min(step, (energy - cut) / loss + 1)
            log_range = math.log(energy / _SOFT_CUT)
            free_path = _RADIATION_LENGTH * 0.75 / log_range * rng.standard_exponential()
            if free_path < step:
                step = free_path
                share = math.exp(-log_range * rng.random())
                if rng.random() < 1 - share + 0.75 * share**2:
                    radiated = share

        new_distance = _interpolate(air.distance_m, (depth + step) / DEPTH_STEP)
        length = distance - new_distance
        inverse_energy = 1 / (energy - 0.5 * loss * step)
        spread = _SCATTERING * inverse_energy * math.sqrt(step / _RADIATION_LENGTH)
        bend = charge * length * inverse_energy
        kick_x = spread * rng.standard_normal() + bend * air.bend_x
        kick_y = spread * rng.standard_normal() + bend * air.bend_y
        mean_x, mean_y = slope_x + 0.5 * kick_x, slope_y + 0.5 * kick_y
        slowness = (mass * inverse_energy) ** 2
        detour = 0.5 * length * (mean_x**2 + mean_y**2 + 0.25 * spread**2 * 2 + slowness)

        middle = depth + 0.5 * step
        layer = int(middle / DEPTH_STEP + 0.5)
        cone2 = 2 * air.refractivity[layer] - slowness
        if cone2 > 0:
            if count == emitters.shape[1]:
                raise OverflowError("the emitter table is full")
            emitters[X, count] = x + 0.5 * length * (slope_x + 0.25 * kick_x)
            emitters[Y, count] = y + 0.5 * length * (slope_y + 0.25 * kick_y)
            emitters[DISTANCE, count] = distance - 0.5 * length
            emitters[SLOPE_X, count] = mean_x
            emitters[SLOPE_Y, count] = mean_y
            emitters[CONE, count] = math.sqrt(cone2)
            emitters[BLUR, count] = 0.25 * spread**2
            emitters[PHOTONS, count] = (
                weight * _PHOTONS_PER_M_RAD2 * cone2 * length * air.transmission[layer]
            )
            emitters[LENGTH, count] = length
            emitters[DELAY, count] = (
                lag + 0.5 * detour + _LIGHT_DELAY_M_PER_DEPTH * (air.ground_depth - middle)
            )
            count += 1

        x, y, lag = x + length * mean_x, y + length * mean_y, lag + detour
        slope_x, slope_y = slope_x + kick_x, slope_y + kick_y
        depth, distance = depth + step, new_distance
        energy -= loss * step
        if radiated:
            part = radiated * energy
            energy -= part
            kept = _thinned(rng, part, weight, max_weight)
            if kept:
                photon = (1.0 * PHOTON, 0.0, part, kept, depth, x, y, slope_x, slope_y, lag)
                size = _push(stack, size, photon)
    return size, count


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _emit_hadron(
    rng: np.random.Generator,
    vertex: Particle,
    kind: int,
    is_neutral: bool,
    energy: float,
    stack: np.ndarray,
    size: int,
) -> int:
    """Add a collision's product, with its transverse kick. A π⁰ decays at once."""
    _, _, _, _, depth, x, y, slope_x, slope_y, lag = vertex
    angle = 0.175 * (rng.standard_exponential() + rng.standard_exponential()) / energy
    azimuth = 2 * math.pi * rng.random()
    slope_x, slope_y = slope_x + angle * math.cos(azimuth), slope_y + angle * math.sin(azimuth)
    if slope_x**2 + slope_y**2 > _MAX_SLOPE2:
        return size
    if not is_neutral:
        charge = 1.0 if rng.random() < 0.5 else -1.0
        return _push(
            stack, size, (1.0 * kind, charge, energy, 1.0, depth, x, y, slope_x, slope_y, lag)
        )
    share = 0.001 + 0.998 * rng.random()
    momentum = _PION_MASS * math.sqrt(share * (1 - share))
    azimuth = 2 * math.pi * rng.random()
    for part, sign in ((share * energy, 1.0), ((1 - share) * energy, -1.0)):
        angle = sign * momentum / part
        new_x, new_y = slope_x + angle * math.cos(azimuth), slope_y + angle * math.sin(azimuth)
        size = _push(stack, size, (1.0 * PHOTON, 0.0, part, 1.0, depth, x, y, new_x, new_y, lag))
    return size


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _follow_hadron(
    rng: np.random.Generator, air: Atmosphere, hadron: Particle, stack: np.ndarray, size: int
) -> int:
    kind, charge, energy, _, start, _, _, slope_x, slope_y, _ = hadron
    if energy < _HADRON_CUT:
        return size
    free_path = (118.0 if kind == PION else 88.0) - 5 * math.log10(energy / 100)
    depth = start + free_path * rng.standard_exponential()
    decays = False
    if kind == PION:
        flight = _PION_DECAY_M * energy / _PION_MASS * rng.standard_exponential()
        distance = _interpolate(air.distance_m, start / DEPTH_STEP) - flight
        decay_depth = max(_interpolate(air.depth, distance / DISTANCE_STEP_M), start)
        decays, depth = decay_depth < depth, min(depth, decay_depth)
    if depth >= air.ground_depth:
        return size
    x, y, lag = _fly(air, hadron, depth)
    if decays:
        energy *= 0.573 + 0.427 * rng.random()
        return _push(
            stack, size, (1.0 * MUON, charge, energy, 1.0, depth, x, y, slope_x, slope_y, lag)
        )

    # Hillas's splitting algorithm: a leading particle, then four pieces that shed pions.
    vertex = (kind, charge, energy, 1.0, depth, x, y, slope_x, slope_y, lag)
    leading = energy * rng.random() ** (2.0 if kind == PION else 1.3)
    if leading > _HADRON_CUT:
        exchanges_charge = kind == PION and rng.random() < 0.25
        size = _emit_hadron(rng, vertex, int(kind), exchanges_charge, leading, stack, size)
    rest = energy - leading
    half = rest * rng.random()
    for pair in (half, rest - half):
        quarter = pair * rng.random()
        for piece in (quarter, pair - quarter):
            while piece > 0.7:
                part = piece * rng.random()
                piece -= part
                if part > 0.5:
                    lot = rng.random()
                    product = NUCLEON if lot > 0.92 else PION
                    size = _emit_hadron(rng, vertex, product, lot < 0.31, part, stack, size)
    return size


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def develop_shower(
    rng: np.random.Generator,
    air: Atmosphere,
    primary: int,
    energy_gev: float,
    stack: np.ndarray,
    emitters: np.ndarray,
) -> int:
    """Fill `emitters` with one shower's light sources and return their number."""
    visible = energy_gev if primary == PHOTON else 0.5 * energy_gev
    max_weight = max(1.0, (visible / 30) ** 0.6)
    size = _push(stack, 0, (1.0 * primary, 1.0, energy_gev, 1.0, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0))
    count = 0
    while size:
        size -= 1
        particle = (
            stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3], stack[size, 4],
            stack[size, 5], stack[size, 6], stack[size, 7], stack[size, 8], stack[size, 9],
        )  # fmt: skip
        if particle[0] == PHOTON:
            size = _convert_photon(rng, air, particle, max_weight, stack, size)
        elif particle[0] <= MUON:
            size, count = _track_lepton(
                rng, air, particle, max_weight, stack, size, emitters, count
            )
        else:
            size = _follow_hadron(rng, air, particle, stack, size)
    return count
