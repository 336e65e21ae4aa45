"""Reconstructed simulations, as the response functions take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import astropy.units as u
import numpy as np
from astropy.table import QTable

from gammabridge.analysis.thrown import event_weights
from gammabridge.core.events import EventBatch, Predictions, Thrown
from gammabridge.datasets.split import held_out_showers
from gammabridge.instrument.frames import separation_deg

OBSERVING_TIME = 50 * u.h  # that weights and sensitivities are for


@dataclass(frozen=True)
class Simulated:
    """One particle's events at one pointing."""

    header: EventBatch
    found: Predictions
    thrown: Sequence[Thrown]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        header = EventBatch.concatenate([part.header for part in parts])
        found = Predictions.concatenate([part.found for part in parts])
        return cls(header, found, [run for part in parts for run in part.thrown])

    @property
    def is_diffuse(self) -> bool:
        return self.thrown[0].viewcone_deg > 0

    @property
    def offset_deg(self) -> np.ndarray:
        """Of each primary from the pointing."""
        truth = self.header.labels()
        return self._from_pointing(truth.alt_rad, truth.az_rad)

    def keeping(self, is_kept: np.ndarray) -> Self:
        return replace(self, header=self.header[is_kept], found=self.found[is_kept])

    def halves(self) -> tuple[Self, Self]:
        """With no shower in both."""
        is_second = held_out_showers(self.header.labels(), 0.5)
        half = replace(self, thrown=[replace(r, n_showers=r.n_showers // 2) for r in self.thrown])
        return half.keeping(~is_second), half.keeping(is_second)

    def table(self, flux: Callable[[u.Quantity], u.Quantity] | None = None) -> QTable:
        """With pyirf's column names. With a `flux`, events are weighted to it."""
        truth, found = self.header.labels(), self.found
        theta = separation_deg(found.alt_rad, found.az_rad, truth.alt_rad, truth.az_rad)
        weight = np.ones(len(truth))
        if flux is not None:
            weight = event_weights(truth.energy_tev, self.thrown, flux, OBSERVING_TIME)
        columns = {
            "true_energy": truth.energy_tev.astype(float) * u.TeV,
            "reco_energy": found.energy_tev.astype(float) * u.TeV,
            "theta": theta * u.deg,
            "true_source_fov_offset": self.offset_deg * u.deg,
            "reco_source_fov_offset": self._from_pointing(found.alt_rad, found.az_rad) * u.deg,
            "gh_score": found.gammaness.astype(float),
            "weight": weight,
        }
        return QTable(columns)

    def _from_pointing(self, alt_rad: np.ndarray, az_rad: np.ndarray) -> np.ndarray:
        pointing = self.header.pointing_alt_rad, self.header.pointing_az_rad
        return separation_deg(alt_rad, az_rad, *pointing)
