"""What simulation runs threw, summed over runs that differ in range, area or cone."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import astropy.units as u
import numpy as np
from pyirf.simulations import SimulatedEventsInfo
from pyirf.spectral import PowerLaw

from gammabridge.core.events import Thrown


def thrown_per_m2(
    thrown: Sequence[Thrown], edges_tev: np.ndarray, ring_deg: Sequence[float] = (0, 90)
) -> np.ndarray:
    """In each energy bin. Of diffuse runs, only the showers from that ring of the field."""
    per_m2, edges = np.zeros(len(edges_tev) - 1), edges_tev * u.TeV
    for info in _infos(thrown):
        if info.viewcone_max > 0:
            showers = info.calculate_n_showers_per_energy_and_fov(edges, ring_deg * u.deg)[:, 0]
        else:
            showers = info.calculate_n_showers_per_energy(edges)
        per_m2 += showers / (np.pi * info.max_impact.to_value(u.m) ** 2)
    return per_m2


def event_weights(
    energy_tev: np.ndarray,
    thrown: Sequence[Thrown],
    flux: Callable[[u.Quantity], u.Quantity],
    duration: u.Quantity,
) -> np.ndarray:
    """How many events of `flux` in that time each simulated one stands for."""
    energy = energy_tev.astype(float) * u.TeV
    ratio = np.zeros(len(energy))
    for info in _infos(thrown):
        is_inside = (energy >= 0.9999 * info.energy_min) & (energy <= 1.0001 * info.energy_max)
        simulated = PowerLaw.from_simulation(info, duration)(energy)
        ratio += is_inside * (simulated / flux(energy)).to_value(u.one)
    return np.divide(1, ratio, out=np.zeros_like(ratio), where=ratio > 0)


def _infos(thrown: Sequence[Thrown]) -> Iterator[SimulatedEventsInfo]:
    showers: Counter[Thrown] = Counter()
    for run in thrown:
        showers[replace(run, n_showers=0)] += run.n_showers
    for run, count in showers.items():
        yield SimulatedEventsInfo(
            count,
            run.energy_min_tev * u.TeV,
            run.energy_max_tev * u.TeV,
            run.scatter_radius_m * u.m,
            run.spectral_index if run.spectral_index != -1 else -1.000001,  # pyirf divides by 0
            0 * u.deg,
            run.viewcone_deg * u.deg,
        )
