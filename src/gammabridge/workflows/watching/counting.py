"""The running count: every subrun once, at one position and with one set of cuts."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from gammabridge.analysis.cuts import MIN_INTENSITY_PE, PLAIN_GAMMANESS, Cuts
from gammabridge.analysis.detection import OFF_REGIONS, RADIUS_DEG, Position
from gammabridge.analysis.finding import Search, find
from gammabridge.analysis.running import Tally
from gammabridge.core.config import Config, within
from gammabridge.core.errors import GammabridgeError, OutputError
from gammabridge.core.files import write_json
from gammabridge.io.dl2 import read_dl2
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.workflows.nights.position import source_position
from gammabridge.workflows.predict import dl2_name, predict_files
from gammabridge.workflows.watching.arrivals import Arrival, Stamp
from gammabridge.workflows.watching.records import Record

RECORDS = ".watch"

_FORMAT = 1


class Selection(Config):
    """Fixed before the first look, or the alert's threshold would not hold."""

    radius: Annotated[float, within(0.02, 1)] = RADIUS_DEG
    off_regions: Annotated[int, within(1, 100)] = OFF_REGIONS
    gammaness: Annotated[float, within(0, 1)] = PLAIN_GAMMANESS
    min_intensity_pe: Annotated[float, within(0, 100_000)] = MIN_INTENSITY_PE


class Count:
    def __init__(
        self,
        model: Reconstructor,
        folder: Path,
        selection: Selection,
        source: Position | None,
        start_anew: bool,
    ) -> None:
        self._model, self._folder, self._selection = model, folder, selection
        self._settings = {"model": model.file.checksum, "source": source and list(source)}
        self._settings |= selection.model_dump()
        self.source, self.records = source, dict[str, Record]()
        self.problems: dict[str, str] = {}  # by file
        self.done: dict[str, Stamp] = {}  # the files that need no further look as they are
        self._tallies: dict[str, list[Tally]] = {}
        self._resume(start_anew)

    @property
    def tallies(self) -> list[Tally]:
        return [tally for of_file in self._tallies.values() for tally in of_file]

    def add(self, arrival: Arrival) -> bool:
        """Whether it could be used. A file that has changed replaces its own earlier count."""
        name, dl2 = arrival.path.name, self._folder / "dl2" / dl2_name(arrival.path)
        self.done[name] = arrival.stamp
        self.problems.pop(name, None)
        try:
            self._require_own_output(name, dl2.name)
            for message in predict_files(self._model, {arrival.path: dl2}, False).values():
                raise GammabridgeError(message)
            cuts = Cuts.plain(self._selection.gammaness, self._selection.min_intensity_pe)
            record = Record.of(arrival, read_dl2(dl2), cuts)
            self._require_new(record, dl2)
        except OutputError:
            raise
        except (GammabridgeError, FileNotFoundError) as error:
            self.problems[name] = str(error)
            return False
        record.save(self._folder / RECORDS / f"{name}.npz")
        self.records[name] = record
        self._tallies.pop(name, None)
        self._tally()
        return True

    def _require_own_output(self, name: str, dl2: str) -> None:
        for other in self.records.keys() - {name}:
            if dl2_name(Path(other)) == dl2:
                raise GammabridgeError(f"{name} and {other} would share {dl2}. Rename one.")

    def _require_new(self, record: Record, dl2: Path) -> None:
        for other in (other for other in self.records.values() if other.name != record.name):
            if any(a.repeats(b) for a in record.stretches for b in other.stretches):
                dl2.unlink()
                raise GammabridgeError(f"{record.name} repeats the events of {other.name}.")

    def _tally(self) -> None:
        if self.source is None:
            self._find_source()
        search = Search(radius=self._selection.radius, off_regions=self._selection.off_regions)
        for name in (name for name in self.records if name not in self._tallies):
            if self.source is None:
                return
            self._tallies[name] = []
            for run, _, times_s in self.records[name].stretches:
                try:
                    counts = find([run], self.source, search).counts()
                except GammabridgeError as error:
                    self.problems[name] = f"{name}: {error}"
                else:
                    self._tallies[name].append(Tally(sum(times_s) / 2, run.live_s, **vars(counts)))

    def _find_source(self) -> None:
        records = self.records.values()
        runs = {s.run.obs_id: s.run for record in records for s in record.stretches}
        simulated: dict[str, Any] = next((r.facts["night"] for r in records), {})
        with suppress(GammabridgeError):  # the opposite wobble has yet to come
            self.source = source_position(list(runs.values()), simulated) if runs else None
        if self.source is not None:
            self._save_settings()

    def _resume(self, start_anew: bool) -> None:
        records = self._folder / RECORDS
        if start_anew:
            shutil.rmtree(records, ignore_errors=True)
        if (path := records / "settings.json").exists():
            try:
                earlier = json.loads(path.read_bytes())
                changed = [k for k, v in self._settings.items() if earlier["settings"][k] != v]
                self.source = earlier["source"] and tuple(earlier["source"])
            except (ValueError, KeyError, TypeError):
                raise GammabridgeError(f"{path} is damaged. Pass --overwrite.") from None
            if changed:
                raise GammabridgeError(
                    f"{self._folder} holds a count with another {changed[0]}. Choose another "
                    "--out, or pass --overwrite to start anew."
                )
        for folder in (records, self._folder / "dl2"):
            folder.mkdir(exist_ok=True)
        self._save_settings()
        for record in map(Record.load, sorted(records.glob("*.npz"))):
            self.records[record.name], self.done[record.name] = record, record.stamp
        self._tally()

    def _save_settings(self) -> None:
        state = {"format": _FORMAT, "settings": self._settings, "source": self.source}
        write_json(self._folder / RECORDS / "settings.json", state)
