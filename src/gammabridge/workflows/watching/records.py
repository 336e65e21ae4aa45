"""What `watch` keeps of each subrun: one file, so a kill leaves it counted once or not at all."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from gammabridge.analysis.cuts import Cuts
from gammabridge.analysis.observations import observation_of, subruns_of
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import atomic_output
from gammabridge.core.runs import Run, SkyEvents
from gammabridge.io.dl2 import Dl2
from gammabridge.workflows.watching.arrivals import Arrival, Stamp


class Stretch(NamedTuple):
    """One run's part of one file, after the cuts."""

    run: Run
    event_ids: tuple[int, int]  # the first and the last, before the cuts
    times_s: tuple[float, float]

    def repeats(self, other: "Stretch") -> bool:
        """Neighbouring subruns may overlap by a few events."""
        pairs = (self.event_ids, other.event_ids), (self.times_s, other.times_s)
        return self.run.obs_id == other.run.obs_id and all(
            min(a[1], b[1]) - max(a[0], b[0]) > min(a[1] - a[0], b[1] - b[0]) / 2 for a, b in pairs
        )


@dataclass(frozen=True)
class Record:
    name: str
    stamp: Stamp
    facts: dict[str, Any]  # its number of events, its warnings, and what a simulation says
    stretches: list[Stretch]

    @classmethod
    def of(cls, arrival: Arrival, dl2: Dl2, cuts: Cuts) -> Self:
        if dl2.truth is not None:
            raise GammabridgeError(f"{arrival.path} is a simulation of showers, not a subrun.")
        facts = {
            "events": len(dl2.header),
            "warnings": dl2.provenance["warnings"],
            "night": dl2.origin.get("night", {}),
        }
        stretches = list(_stretches(arrival.path.name, dl2, cuts))
        return cls(arrival.path.name, arrival.stamp, facts, stretches)

    def save(self, path: Path) -> None:
        runs = [[s.run.obs_id, s.run.pointing_deg, s.run.live_s, *s[1:]] for s in self.stretches]
        arrays: dict[str, Any] = {"header": json.dumps([self.name, self.stamp, self.facts, runs])}
        for place, stretch in enumerate(self.stretches):
            arrays |= {f"{place}.{k}": v for k, v in stretch.run.events.columns().items()}
        with atomic_output(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as saved:
                name, stamp, facts, runs = json.loads(saved["header"].item())
                stretches = []
                for place, (obs_id, pointing, live_s, ids, times) in enumerate(runs):
                    own = (key for key in saved if key.startswith(f"{place}."))
                    events = SkyEvents(**{key.partition(".")[2]: saved[key] for key in own})
                    run = Run(obs_id, tuple(pointing), live_s, events)
                    stretches.append(Stretch(run, ids, times))
        except (ValueError, KeyError, TypeError, EOFError, BadZipFile):
            raise GammabridgeError(
                f"{path} is damaged. Delete it, and its subrun is counted again."
            ) from None
        return cls(name, tuple(stamp), facts, stretches)


def _stretches(name: str, dl2: Dl2, cuts: Cuts) -> Iterator[Stretch]:
    for subrun in subruns_of(name, dl2.header, dl2.predictions, cuts):
        seen = observation_of([subrun], dl2.site_m)
        ids, times_s = (
            dl2.header.event_id[dl2.header.obs_id == subrun.obs_id],
            seen.exposure.good_times_s,
        )
        span_s = float(times_s[0, 0]), float(times_s[-1, 1])
        yield Stretch(seen.run, (int(ids.min()), int(ids.max())), span_s)
