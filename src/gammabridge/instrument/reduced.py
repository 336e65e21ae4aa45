"""Volume-reduced images, whose pixels away from the shower were set to zero.

Networks expect whole images, so the missing noise and the shower's faint halo are put back.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numba import njit

from gammabridge.core.draws import POOL, pool_starts
from gammabridge.core.events import ROUNDED_TO_ZERO_PE, EventBatch, Pedestal
from gammabridge.instrument.lattice import Lattice, lattice_of

_OUT_OF_TIME_NS = 7.0
_MIN_RIM_PIXELS, _MIN_RIM_SHARE = 50, 0.1
_SKEW_SHAPE = 4  # of the gamma distribution that a peak-following extractor's noise is close to
_WINDOW_NS = -14.0, 24.0  # of the readout, from the shower's peak
_SOME_DROPPED = 0.2  # of the pixels. Dead ones count too, but they are never filled
# The halo of each lit pixel: its height falls with their number. These keep the energies of
# simulated gammas, with one to three rings kept.
_HALO_PE, _HALO_POWER, _HALO_DEG = 1.25, -0.7, 0.45
_LIT_WIDTHS, _MAX_LIT, _MAX_HALO_PE, _HALO_JITTER_NS, _PULSE_EDGE = 3.0, 24, 2.0, 1.5, 0.3
_CORE_PE, _EDGE_PE, _CORE_WIDTHS, _MAX_RINGS = 8.0, 4.0, 2.5, 5
_SURROUNDED = 5  # an empty pixel with this many kept neighbours is dead, not dropped


def pedestal_of_rims(events: EventBatch) -> Pedestal | None:
    """From kept pixels at the rim that are out of time with the shower. None if there are few."""
    charge, time = events.images()
    neighbours = lattice_of(events.camera).neighbours
    is_kept = np.abs(charge) > ROUNDED_TO_ZERO_PE
    is_dropped = np.pad(~is_kept, ((0, 0), (0, 1)))
    is_rim = is_kept & (is_dropped[:, neighbours].sum(axis=-1) >= 2)
    peak_ns = np.take_along_axis(time, charge.argmax(axis=1)[:, None], axis=1)
    is_faint = is_kept.sum(axis=1, keepdims=True) <= np.median(is_kept.sum(axis=1))
    noise = charge[is_rim & is_faint & (np.abs(time - peak_ns) > _OUT_OF_TIME_NS)]
    if len(noise) < max(_MIN_RIM_PIXELS, _MIN_RIM_SHARE * (is_rim & is_faint).sum()):
        return None
    low, middle = np.quantile(noise, [0.16, 0.5])
    noise = noise[noise < middle + 5 * (middle - low)]
    everywhere = np.ones(charge.shape[1], np.float32)
    return Pedestal(everywhere * noise.mean(), everywhere * noise.std())


def kept_rings(events: EventBatch, pedestal: Pedestal) -> int:
    """How many rings around the tail cuts' pixels come closest to what these images keep."""
    kept = (np.abs(events.images()[0]) > ROUNDED_TO_ZERO_PE).sum(axis=1)
    each = (_kept(events, pedestal, rings).sum(axis=1) for rings in range(_MAX_RINGS + 1))
    return int(np.argmin([abs(np.median(np.log((count + 1) / (kept + 1)))) for count in each]))


def reduced_again(events: EventBatch) -> EventBatch:
    """Simulated images as their skies' data has them: reduced if that is, and then refilled."""
    skies = events.known_skies().in_use()
    if all(sky.pedestal().kept_rings is None for sky in skies.known):
        return events
    charge = events.images()[0].copy()
    for place, pedestal in enumerate(sky.pedestal() for sky in skies.known):
        if pedestal.kept_rings is not None:
            rows = skies.index == place
            charge[rows] *= _kept(events[rows], pedestal, pedestal.kept_rings)
    return refilled(replace(events, charge_pe=charge))


def _kept(events: EventBatch, pedestal: Pedestal, rings: int) -> np.ndarray:
    core_pe = np.maximum(pedestal.mean_pe + _CORE_WIDTHS * pedestal.std_pe, np.float32(_CORE_PE))
    return _around_cores(events.images()[0], core_pe, lattice_of(events.camera).neighbours, rings)


@njit(cache=True, nogil=True)
def _around_cores(
    charge: np.ndarray, core_pe: np.ndarray, neighbours: np.ndarray, rings: int
) -> np.ndarray:
    n_pixels = charge.shape[1]
    is_kept = np.zeros((len(charge), n_pixels + 1), np.bool_)
    for event in range(len(charge)):
        q, kept = charge[event], is_kept[event]
        kept[q.argmax()] = True
        for pixel in np.flatnonzero(q >= core_pe):
            around = neighbours[pixel][neighbours[pixel] < n_pixels]
            if (q[around] >= core_pe[around]).sum() >= 2:
                kept[pixel] = True
                kept[around[q[around] >= _EDGE_PE]] = True
        for _ in range(rings):
            for pixel in np.flatnonzero(kept[:-1]):
                for side in range(6):
                    kept[neighbours[pixel, side]] = True
    return is_kept[:, :-1]


def refilled(events: EventBatch) -> EventBatch:
    """An event always gets the same noise. One whose run's noise is unknown stays as it is."""
    charge, time = events.images()
    skies = events.known_skies()
    # Looking at every eighth pixel spares whole images most of the cost.
    rows = np.flatnonzero(
        (np.abs(charge[:, ::8]) <= ROUNDED_TO_ZERO_PE).mean(axis=1) > _SOME_DROPPED
    )
    if not len(rows):
        return events
    charge, time, starts = charge.copy(), time.copy(), pool_starts(events, 0)
    lattice = lattice_of(events.camera)
    for place in np.unique(skies.index[rows]):
        if (pedestal := skies.known[place].in_images) is not None:
            own = rows[skies.index[rows] == place]
            _fill(charge, time, own, pedestal.mean_pe, pedestal.std_pe, lattice, _pool(), starts)
    return replace(events, charge_pe=charge, peak_time_ns=time)


@cache
def _pool() -> np.ndarray:
    """Rows: the noise's unit charge, its time, a uniform number and a normal one."""
    rng = np.random.default_rng(0)
    charge = (rng.standard_gamma(_SKEW_SHAPE, POOL) - _SKEW_SHAPE) / np.sqrt(_SKEW_SHAPE)
    rows = charge, rng.uniform(*_WINDOW_NS, POOL), rng.random(POOL), rng.standard_normal(POOL)
    return np.array(rows, np.float32)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _fill(
    charge: np.ndarray,
    time: np.ndarray,
    rows: np.ndarray,
    mean_pe: np.ndarray,
    std_pe: np.ndarray,
    lattice: Lattice,
    pool: np.ndarray,
    starts: np.ndarray,
) -> None:
    is_kept = np.zeros(charge.shape[1] + 1, np.bool_)
    for event in rows:
        q, t, draws = charge[event], time[event], pool[:, starts[event] :]
        is_kept[:-1] = np.abs(q) > ROUNDED_TO_ZERO_PE
        if not is_kept.any():
            continue
        peak_ns, (halo_pe, halo_ns) = t[q.argmax()], _halo(q, t, mean_pe, std_pe, lattice)
        for pixel in range(len(q)):
            around = 0
            for side in range(6):
                around += is_kept[lattice.neighbours[pixel, side]]
            if is_kept[pixel] or std_pe[pixel] == 0 or around >= _SURROUNDED:
                continue
            q[pixel] = mean_pe[pixel] + std_pe[pixel] * draws[0, pixel]
            t[pixel] = peak_ns + draws[1, pixel]
            # A Poisson count, from the uniform number.
            expected = min(halo_pe[pixel], _MAX_HALO_PE)
            count, term = 0, np.exp(-expected)
            left = draws[2, pixel] - term
            while left > 0 and count < 10:
                count += 1
                term *= expected / count
                left -= term
            pulse = count + std_pe[pixel] * draws[3, pixel]
            if count and pulse > q[pixel] - _PULSE_EDGE * std_pe[pixel]:
                q[pixel] = max(pulse, q[pixel])
                t[pixel] = halo_ns[pixel] + _HALO_JITTER_NS * draws[3, pixel + 1]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _halo(
    charge: np.ndarray, time: np.ndarray, mean_pe: np.ndarray, std_pe: np.ndarray, lattice: Lattice
) -> tuple[np.ndarray, np.ndarray]:
    """The faint light that a gamma spreads around its lit pixels, and when it comes."""
    f32, x, y = np.float32, lattice.x_deg, lattice.y_deg
    light, timed = np.zeros(len(charge), f32), np.zeros(len(charge), f32)
    lit_pixels = np.flatnonzero(charge > mean_pe + _LIT_WIDTHS * std_pe)
    stride = len(lit_pixels) // _MAX_LIT + 1
    share = f32(_HALO_PE * stride * max(len(lit_pixels), 1) ** _HALO_POWER)
    for lit in lit_pixels[::stride]:
        for pixel in range(len(charge)):
            far = f32(1) + ((x[pixel] - x[lit]) ** 2 + (y[pixel] - y[lit]) ** 2) * f32(
                _HALO_DEG**-2
            )
            part = share / (far * far)
            light[pixel] += part
            timed[pixel] += part * time[lit]
    return light, timed / np.maximum(light, f32(1e-20))
