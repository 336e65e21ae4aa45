"""A study's data sets: described first, and staged only when a job needs them."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.analysis.merit import gamma_runs
from gammabridge.core.arrays import ArrayBatch, images_of
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Thrown
from gammabridge.core.files import list_files, write_bytes
from gammabridge.core.progress import note
from gammabridge.core.provenance import describe_file, digest_of, software_version
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.datasets.store import EventStore
from gammabridge.image.added_noise import AddedNoise
from gammabridge.io.dl1 import open_dl1, read_thrown
from gammabridge.simulation.config import Night, Production
from gammabridge.workflows.array_sources import ArraySet
from gammabridge.workflows.origins import located
from gammabridge.workflows.simulate import arrays_with_progress, production_of, simulation_run
from gammabridge.workflows.simulate_night import night_of, wobble_runs
from gammabridge.workflows.sources import FileSet
from gammabridge.workflows.studies.config import ROLES, Shift, Study

_THROWN = "thrown.json"


@dataclass(frozen=True)
class DataSet:
    """Simulations or files. The target's labels are dropped as it is staged."""

    role: str
    productions: tuple[Production | Night, ...]
    files: tuple[Path, ...]
    poisson_pe: float
    is_of_arrays: bool = False

    @cached_property
    def parts(self) -> list[dict[str, Any]]:
        return [
            *(part.model_dump(mode="json") for part in self.productions),
            *map(located, self.files),
        ]

    @property
    def description(self) -> dict[str, Any]:
        return {"parts": self.parts, "poisson_pe": self.poisson_pe}

    def folder(self, work: Path) -> Path:
        """Added noise is not stored, so data sets that differ only in it share a folder."""
        staged = [self.role, self.parts, software_version(), *["arrays"] * self.is_of_arrays]
        return work / f"data-{digest_of(staged)}"

    def open(self, work: Path) -> EventStore:
        """Its images one by one: of an array, those of the largest type of telescope."""
        store = self.open_whole(work)
        return store.types[0] if isinstance(store, ArrayStore) else store

    def open_whole(self, work: Path) -> EventStore | ArrayStore:
        folder = self.folder(work)
        batches: Iterator[Any] = self._simulate(folder) if self.productions else self._read(folder)
        if self.productions and not self.is_of_arrays:
            batches = images_of(batches)
        kind = ArrayStore if self.is_of_arrays else EventStore
        store = kind.stage(folder, batches, labelled=self.role in ("source", "test"))
        return store.with_noise(AddedNoise(self.poisson_pe) if self.poisson_pe else None)

    def thrown(self, work: Path) -> list[Thrown]:
        return [Thrown(**run) for run in json.loads((self.folder(work) / _THROWN).read_bytes())]

    def _simulate(self, folder: Path) -> Iterator[ArrayBatch]:
        note(f"Simulating the {self.role}.")
        thrown = []
        for production in self.productions:
            if isinstance(production, Night):
                arrays = (array for run in wobble_runs(production) for array in run.arrays())
                yield from (array[array.events().is_shower] for array in arrays)
                continue
            run = simulation_run(production)
            yield from arrays_with_progress(run)
            thrown += [run.thrown] * (production.beam.particle != "proton")
        _write_thrown(folder, thrown)

    def _read(self, folder: Path) -> Iterator[Any]:
        kind = ArraySet if self.is_of_arrays else FileSet
        files = kind(self.files, role=self.role, needs_images=True)
        note(f"Reading the {self.role}: {files.n_events:,} events.")
        yield from files.arrays() if isinstance(files, ArraySet) else files.batches()
        contents = []
        for path in self.files if self.role == "test" else ():
            with open_dl1(path) as dl1:
                truth = max(files.streams_of(dl1), key=len).header.truth
                contents += [(truth, read_thrown(dl1.hdf5))] if truth is not None else []
        _write_thrown(folder, gamma_runs(contents))


def _write_thrown(folder: Path, thrown: list[Thrown]) -> None:
    write_bytes(folder / _THROWN, json.dumps([*map(asdict, thrown)]).encode())


def data_set(study: Study, role: str, shift: Shift) -> DataSet:
    inputs, fraction = getattr(study, role), shift.gamma_fraction if role == "target" else None
    if inputs and not isinstance(inputs[0], dict):
        for key in (*shift.simulated, *["gamma_fraction"] * (fraction is not None)):
            raise GammabridgeError(
                f"The {role} is given as files, so '{key}' cannot shift "
                "it. In conditions, only poisson_pe applies to files."
            )
        return DataSet(role, (), tuple(list_files(inputs)), shift.poisson_pe, study.is_of_arrays)
    productions = []
    for index, part in enumerate(inputs):
        seed = (study.data_seed * len(ROLES) + ROLES.index(role)) * 1000 + index
        options = {"seed": seed} | study.simulation | part | shift.simulated
        try:
            productions.append(_scaled_part(options, role, study.scale))
        except GammabridgeError as error:
            raise GammabridgeError(f"The {role}'s part {index + 1}: {error}") from None
    if fraction is not None:
        productions = _with_gamma_fraction(productions, fraction)
    return DataSet(role, tuple(productions), (), shift.poisson_pe, study.is_of_arrays)


def night_set(study: Study, shift: Shift) -> DataSet | None:
    if study.night is None:
        return None
    seed = (study.data_seed + 1) * len(ROLES) * 1000 - 1  # one that no target is given
    try:
        array = {key: v for key, v in study.simulation.items() if key.startswith("telescope")}
        night = night_of(**{"seed": seed} | array | study.night | shift.simulated)
    except GammabridgeError as error:
        raise GammabridgeError(f"The study's night: {error}") from None
    runs = (_scaled_night(night, study.scale),)
    return DataSet("night", runs, (), shift.poisson_pe, study.is_of_arrays)


def _with_gamma_fraction(parts: list[Production | Night], fraction: float) -> list[Any]:
    """The same number of events, shared anew between the gammas and the protons."""
    beams = [(p, p.beam.particle != "proton") for p in parts if isinstance(p, Production)]
    events = [sum(p.events for p, is_gamma in beams if is_gamma == kind) for kind in (False, True)]
    if len(beams) < len(parts) or not all(events):
        raise GammabridgeError("gamma_fraction needs a target of simulated gammas and protons.")
    factors = np.array([1 - fraction, fraction]) * sum(events) / events
    counts = ((part, round(part.events * factors[int(is_gamma)])) for part, is_gamma in beams)
    return [part.model_copy(update={"events": count}) for part, count in counts if count]


def _scaled_part(options: dict[str, Any], role: str, scale: float) -> Production | Night:
    if "simulate" not in options:
        raise GammabridgeError("say what it is, as in 'simulate: proton'.")
    if (kind := options.pop("simulate")) != "night":
        production = production_of(kind, **options)
        events = max(round(production.events * scale), 1)
        return Production.parse(production.model_dump() | {"events": events})
    night = night_of(**options)
    if role != "target" or night.flux_multiplier > 1:
        raise GammabridgeError(
            "a night has no labels, so it can only be the target, and there it keeps the real "
            "gamma fraction: a flux_multiplier of at most 1."
        )
    return _scaled_night(night, scale)


def _scaled_night(night: Night, scale: float) -> Night:
    return Night.parse(night.model_dump() | {"run_seconds": max(night.run_seconds * scale, 0.1)})


def kind_and_seed(part: Production | Night) -> str:
    return f"{'night' if isinstance(part, Night) else part.beam.particle}, seed {part.seed}"


def require_other_showers(study: Study) -> None:
    """Scores on showers that training saw would flatter the methods."""
    origins = {}
    for role in ROLES:
        data = data_set(study, role, Shift())
        origins[role] = {kind_and_seed(part): "" for part in data.productions}
        origins[role] |= {describe_file(path)["fingerprint"]: str(path) for path in data.files}
    for first, second in combinations(ROLES, 2):
        for key in origins[first].keys() & origins[second].keys():
            raise GammabridgeError(
                f"The {first} and the {second} both hold {origins[second][key] or key}. "
                "Give each its own showers."
            )
