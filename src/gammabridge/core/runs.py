"""An observation run at DL3: selected events on the sky, and the time that they were taken in."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gammabridge.core.events import Rows


@dataclass(frozen=True)
class SkyEvents(Rows):
    """Gammaness and intensity are NaN where a file does not give them."""

    event_id: np.ndarray
    time_s: np.ndarray  # Unix time in our own runs; a file's own clock otherwise
    ra_deg: np.ndarray
    dec_deg: np.ndarray
    energy_tev: np.ndarray
    gammaness: np.ndarray
    intensity_pe: np.ndarray


@dataclass(frozen=True)
class Exposure:
    good_times_s: np.ndarray  # (interval, [start, stop])
    live_s: float

    @property
    def on_s(self) -> float:
        return float(np.diff(self.good_times_s).sum())


@dataclass(frozen=True)
class Run:
    obs_id: int
    pointing_deg: tuple[float, float]  # right ascension and declination
    live_s: float
    events: SkyEvents

    def keeping(self, is_kept: np.ndarray) -> Self:
        return replace(self, events=self.events[is_kept])


@dataclass(frozen=True)
class Observation:
    """A run, and what else its DL3 file says."""

    run: Run
    exposure: Exposure
    alt_az_deg: tuple[float, float]  # of the pointing, in the middle of the run
    site_m: tuple[float, float, float]  # geocentric
