"""A simulation run as a stream of events, the same on any number of cores."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import get_args

import numpy as np

from gammabridge.core.arrays import ArrayBatch, images_of
from gammabridge.core.cluster import cluster_map
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Thrown
from gammabridge.simulation.config import Particle, Production
from gammabridge.simulation.showers import IDS_PER_SHOWER, Block, Thrower

Selection = Callable[[ArrayBatch], np.ndarray]

REUSE = {"gamma": 20, "gamma-diffuse": 30, "proton": 100}
THROWN_ENERGY_EDGES_TEV = np.logspace(-3, 3, 121)

_START_TIME_S, _SECONDS_PER_ID = 1.6e9, 1e-6  # nominal: readers expect events in time order
_MAX_EMPTY_BLOCKS = 10


class SimulationRun:
    """An `EventSource`. After its batches are read, `thrown` counts the showers behind them."""

    def __init__(self, production: Production, select: Selection | None = None) -> None:
        self.production = production
        beam = production.beam
        self.reuse = REUSE[beam.particle]
        self._stream = get_args(Particle).index(beam.particle)
        self.obs_id = production.seed % 200_000_000 * 10 + self._stream + 1
        self.thrower = Thrower(
            beam, production.each_telescope(), self.reuse, None, production.min_intensity_pe
        )
        self._select = select
        self.thrown_histogram = np.zeros(len(THROWN_ENERGY_EDGES_TEV) - 1, np.int64)

    @property
    def thrown(self) -> Thrown:
        beam = self.production.beam
        return Thrown(
            int(self.thrown_histogram.sum()),
            beam.energy_min_tev,
            beam.energy_max_tev,
            beam.spectral_index,
            beam.scatter_radius_m,
            beam.viewcone_deg,
        )

    def batches(self) -> Iterator[EventBatch]:
        return images_of(self.arrays())

    def arrays(self) -> Iterator[ArrayBatch]:
        self.thrown_histogram[:] = 0
        missing, first_shower, empty_blocks = self.production.events, 1, 0
        with closing(cluster_map(self._block, itertools.count())) as blocks:
            for block in blocks:
                array, energies = block.array[:missing], block.thrown_energy_tev
                events = array.events()
                missing -= len(events)
                if not missing:
                    energies = energies[: events.event_id[-1] // IDS_PER_SHOWER + 1]
                counts, _ = np.histogram(energies, THROWN_ENERGY_EDGES_TEV)
                self.thrown_histogram += self.reuse * counts
                event_id = events.event_id + first_shower * IDS_PER_SHOWER
                first_shower += len(energies)
                empty_blocks = 0 if len(events) else empty_blocks + 1
                if empty_blocks == _MAX_EMPTY_BLOCKS:
                    raise GammabridgeError(
                        f"Next to no {self.production.beam.particle} event triggers and passes "
                        "the intensity threshold. Raise the energies, or lower the threshold."
                    )
                if len(events):
                    obs_id = np.full(len(events), self.obs_id)
                    time_s = _START_TIME_S + _SECONDS_PER_ID * event_id
                    header = replace(events, obs_id=obs_id, event_id=event_id, time_s=time_s)
                    yield array.with_header(header)
                if not missing:
                    return

    def _block(self, index: int) -> Block:
        rng = np.random.default_rng([self.production.seed, self._stream, index])
        block = self.thrower.throw(rng)
        if self._select is None:
            return block
        return replace(block, array=block.array[self._select(block.array)])
