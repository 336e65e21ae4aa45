"""The camera's electronics: night-sky light, the pulse extractor and the trigger.

Waveforms are simulated once, for each night-sky rate and number of signal photoelectrons.
A pixel's reading is then one draw from that table, extractor bias included.
"""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from gammabridge.instrument import lst
from gammabridge.instrument.lattice import lattice_of
from gammabridge.simulation.config import Conditions

# Nominally 0.246 GHz. This rate gives our pulses the noise that sim_telarray's LST-1 has.
DARK_SKY_RATE_GHZ = 0.16

_SAMPLES, _WINDOW, _SIGNAL_SAMPLE, _PHASES = lst.SAMPLES, 8, 19, 4
_PULSE_START, _PULSE_SAMPLES = -4, 14
_SINGLE_PE_SPREAD = 0.3
_AFTERPULSE_CHANCE, _AFTERPULSE_PE = 1e-3, 3.0
_ELECTRONIC_NOISE = 0.05  # per sample, in photoelectrons
_TABLE_PE, _NOISE_DRAWS, _SIGNAL_DRAWS = 24, 1 << 15, 1 << 11
_TRIGGER_NS, _TRIGGER_JITTER_NS = 14.0, 1.0
_DARK_THRESHOLD_PE = 52.0
_TRIGGER_GATE_NS = 3.5
_STAR_LEVELS = 2.0 ** np.arange(-1, 6)  # a star's light in a pixel, in dark skies


class Readout(NamedTuple):
    tables: np.ndarray  # (level, draw, [charge, time offset]): noise first, then 1, 2, ... p.e.
    window_noise_pe: np.ndarray  # for each level
    level: np.ndarray  # for each pixel
    is_alive: np.ndarray
    time_offset_ns: np.ndarray
    patches: np.ndarray  # (patch, 3): the modules that each trigger sum adds
    threshold_pe: float
    trigger_noise_pe: float


@lru_cache(maxsize=8)
def build_readout(conditions: Conditions, telescope: int = 0) -> Readout:
    n_pixels = lst.lst_camera().n_pixels
    stars, dead, timing = np.random.default_rng(conditions.camera_seed).spawn(3)
    if telescope:  # an array's cameras see the same stars, but each has its own faults
        dead, timing = np.random.default_rng([conditions.camera_seed, telescope]).spawn(2)
    levels, level = np.unique(conditions.nsb + _starlight(stars, conditions), return_inverse=True)
    follows_peak = conditions.extractor == "local-peak"
    tables = [_response_table(DARK_SKY_RATE_GHZ * nsb, follows_peak) for nsb in levels]
    is_alive = np.ones(n_pixels, bool)
    is_alive[dead.permutation(n_pixels)[: round(conditions.dead_pixels * n_pixels)]] = False
    offsets = conditions.time_shift_ns + conditions.time_jitter_ns * timing.normal(size=n_pixels)
    dark_noise = math.sqrt(3 * lst.PIXELS_PER_MODULE * DARK_SKY_RATE_GHZ * _TRIGGER_GATE_NS)
    noise = dark_noise * math.sqrt(conditions.nsb)
    return Readout(
        np.stack(tables),
        np.array([window_noise_pe(nsb) for nsb in levels]),
        level.astype(np.int32),
        is_alive,
        offsets.astype(np.float32),
        _trigger_patches(),
        # Operators raise the threshold with the night sky, to keep accidental triggers rare.
        _DARK_THRESHOLD_PE + 5 * max(noise - dark_noise, 0),
        noise,
    )


@cache
def window_noise_pe(nsb: float) -> float:
    """The noise in a window that does not follow the peak, which is what a bright pixel has."""
    return float(_response_table(DARK_SKY_RATE_GHZ * nsb, False)[:_NOISE_DRAWS, 0].std())


def _starlight(rng: np.random.Generator, conditions: Conditions) -> np.ndarray:
    """Each pixel's starlight in dark skies, rounded down to one of a few levels."""
    lattice = lattice_of(lst.lst_camera())
    light = np.zeros(len(lattice.x_deg))
    for _ in range(conditions.stars):
        centre = 2.1 * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        distance = np.abs(lattice.x_deg + 1j * lattice.y_deg - centre)
        share = np.exp(-0.5 * distance**2 / (conditions.psf_deg**2 + 0.04**2))
        light += 4 / rng.random() * share / share.sum()  # twice as bright is half as common
    return np.append(0, _STAR_LEVELS)[np.searchsorted(_STAR_LEVELS, light)]


@cache
def _trigger_patches() -> np.ndarray:
    centres = lst.module_centres_m()
    touches = np.triu(np.abs(centres[:, None] - centres) < 3 * lst.PIXEL_SPACING_M, 1)
    return np.array(
        [
            (a, b, c)
            for a, b in np.argwhere(touches)
            for c in np.flatnonzero(touches[a] & touches[b])
        ]
    )


@lru_cache(maxsize=64)
def _response_table(rate_ghz: float, follows_peak: bool) -> np.ndarray:
    samples = np.arange(_PULSE_START, _PULSE_START + _PULSE_SAMPLES)
    pulses = lst.pulse_shape(samples - (np.arange(_PHASES)[:, None] + 0.5) / _PHASES + 0.5)
    pulses /= pulses[:, :_WINDOW].sum(axis=1, keepdims=True)
    signal_pe = np.repeat(np.arange(_TABLE_PE + 1), [_NOISE_DRAWS] + [_SIGNAL_DRAWS] * _TABLE_PE)
    return _extract_waveforms(np.random.default_rng(0), signal_pe, rate_ghz, pulses, follows_peak)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _extract_waveforms(
    rng: np.random.Generator,
    signal_pe: np.ndarray,
    rate_ghz: float,
    pulses: np.ndarray,
    follows_peak: bool,
) -> np.ndarray:
    """Charge and time as ctapipe's LocalPeakWindowSum, or a fixed window, would give them."""
    table = np.empty((len(signal_pe), 2), np.float32)
    padded = np.empty(_SAMPLES + 2 * _PULSE_SAMPLES)
    waveform = padded[_PULSE_SAMPLES:-_PULSE_SAMPLES]
    baseline = rate_ghz * pulses.sum() / _PHASES * (1 + _AFTERPULSE_CHANCE * _AFTERPULSE_PE)
    for row in range(len(table)):
        for sample in range(len(padded)):
            padded[sample] = _ELECTRONIC_NOISE * rng.standard_normal() - baseline
        time = rng.standard_exponential() / rate_ghz
        while time < _SAMPLES + _PULSE_SAMPLES:
            size = max(0.0, 1 + _SINGLE_PE_SPREAD * rng.standard_normal())
            if rng.random() < _AFTERPULSE_CHANCE:
                size += _AFTERPULSE_PE * rng.standard_exponential()
            for sample in range(_PULSE_SAMPLES):
                padded[int(time) + sample] += size * pulses[int(time % 1 * _PHASES), sample]
            time += rng.standard_exponential() / rate_ghz
        count = signal_pe[row]
        size = count + _SINGLE_PE_SPREAD * math.sqrt(count) * rng.standard_normal()
        for sample in range(_PULSE_SAMPLES):
            waveform[_SIGNAL_SAMPLE + _PULSE_START + sample] += size * pulses[_PHASES // 2, sample]

        start = (waveform.argmax() if follows_peak else _SIGNAL_SAMPLE) + _PULSE_START
        charge = positive = moment = 0.0
        for sample in range(max(start, 0), min(start + _WINDOW, _SAMPLES)):
            charge += waveform[sample]
            positive += max(waveform[sample], 0)
            moment += max(waveform[sample], 0) * (sample - _SIGNAL_SAMPLE)
        table[row, 0] = charge
        table[row, 1] = moment / positive - 0.3 if positive else 0.0
        if not (follows_peak or count):  # without light, a neighbour's noise places the window
            table[row, 1] = _SAMPLES * rng.random() - _SIGNAL_SAMPLE
    return table


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def trigger_time(
    rng: np.random.Generator, readout: Readout, light_pe: np.ndarray, arrival_ns: np.ndarray
) -> tuple[bool, float]:
    """Whether the summed light of any three adjacent modules fires, and when."""
    module_pe = np.zeros(lst.N_MODULES, np.float32)
    for pixel in range(len(light_pe)):
        module_pe[pixel // lst.PIXELS_PER_MODULE] += light_pe[pixel] * readout.is_alive[pixel]
    strongest = 0.0
    for patch in range(len(readout.patches)):
        a, b, c = readout.patches[patch, 0], readout.patches[patch, 1], readout.patches[patch, 2]
        strongest = max(strongest, module_pe[a] + module_pe[b] + module_pe[c])
    if strongest + readout.trigger_noise_pe * rng.standard_normal() < readout.threshold_pe:
        return False, 0.0
    first = module_pe.argmax() * lst.PIXELS_PER_MODULE
    return True, arrival_ns[first + light_pe[first : first + lst.PIXELS_PER_MODULE].argmax()]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def read_out(
    rng: np.random.Generator,
    readout: Readout,
    light_pe: np.ndarray,
    arrival_ns: np.ndarray,
    trigger_ns: float,
    charge_pe: np.ndarray,
    peak_time_ns: np.ndarray,
) -> None:
    """Fill one event's two images from the light in each pixel."""
    tables, levels = readout.tables, readout.level
    window_start = trigger_ns - _TRIGGER_NS + _TRIGGER_JITTER_NS * rng.standard_normal()
    for pixel in range(len(light_pe)):
        level, time = levels[pixel], arrival_ns[pixel] - window_start
        light = light_pe[pixel] if 0 < time < _SAMPLES else 0.0
        if light > _TABLE_PE:
            variance = readout.window_noise_pe[level] ** 2 + _SINGLE_PE_SPREAD**2 * light
            charge = light + math.sqrt(variance) * rng.standard_normal()
            time += (0.1 + math.sqrt(variance) / light) * rng.standard_normal()
        else:
            count = int(light + rng.random()) if light else 0
            if count:
                draw = _NOISE_DRAWS + (min(count, _TABLE_PE) - 1) * _SIGNAL_DRAWS
                draw += int(rng.random() * _SIGNAL_DRAWS)
            else:
                draw, time = int(rng.random() * _NOISE_DRAWS), 1.0 * _SIGNAL_SAMPLE
            charge, time = tables[level, draw, 0], time + tables[level, draw, 1]
            time += _SAMPLES * ((time < -1) - (time > _SAMPLES))
        # Rounding far below the noise more than halves the files. Only a dead pixel reads zero.
        alive = readout.is_alive[pixel]
        charge_pe[pixel] = alive * (np.floor(32 * charge) + 0.5) / 32
        peak_time_ns[pixel] = alive * np.rint(32 * (time + readout.time_offset_ns[pixel])) / 32
