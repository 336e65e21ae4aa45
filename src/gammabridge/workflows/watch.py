"""`watch`: a running detection, from subruns as they arrive."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from gammabridge.analysis.detection import DETECTION_SIGMA
from gammabridge.analysis.finding import Place
from gammabridge.analysis.running import light_curve, totals
from gammabridge.core.config import Config, within
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike, claim_output, locked_folder, write_json
from gammabridge.core.progress import note
from gammabridge.core.provenance import provenance
from gammabridge.reconstruction.reconstructor import load_model
from gammabridge.reports.watching import running_figure, status_text, write_status_page
from gammabridge.workflows.simulate import refuse_unknown, take_options
from gammabridge.workflows.watching.arrivals import Arrival, Inbox
from gammabridge.workflows.watching.counting import RECORDS, Count, Selection

STATUS, ALERT, PAGE = "status.json", "alert.json", "report.html"

_POLL_SECONDS, _HEARTBEAT_SECONDS = 0.2, 5.0


class _Options(Config):
    alert_sigma: Annotated[float, within(1, 30)] = DETECTION_SIGMA
    bin_seconds: Annotated[float, within(0.1, 86_400)] = 60.0
    settle_seconds: Annotated[float, within(0, 3600)] = 2.0
    stop_after_idle: Annotated[float, within(0, 1e7)] | None = None


def watch(
    model: PathLike,
    folder: PathLike,
    *,
    out: PathLike,
    ra: float | None = None,
    dec: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Count the subruns in `folder` as they arrive, until interrupted, and return `status.json`.

    The same call goes on where the last one stopped. `options` are `radius`, `off_regions`,
    `gammaness`, `min_intensity_pe`, `alert_sigma`, `bin_seconds`, `settle_seconds` and
    `stop_after_idle`.
    """
    refuse_unknown(options, {*Selection.model_fields, *_Options.model_fields}, "watch")
    selection, chosen = Selection.parse(take_options(options, Selection)), _Options.parse(options)
    source = Place.given(ra, dec)
    inputs, results = Path(folder).expanduser(), Path(out).expanduser()
    if not inputs.is_dir():
        raise GammabridgeError(f"{inputs} is not a folder. Name the one that subruns arrive in.")
    if (results / "dl2").resolve() == inputs.resolve():
        raise GammabridgeError(f"{inputs} would also get the DL2 files. Choose another --out.")
    reconstructor, may_replace = load_model(model), overwrite or (results / RECORDS).exists()
    for path in (*(results / name for name in (STATUS, ALERT, PAGE)), *results.glob("dl2/*.h5")):
        claim_output(path, may_replace)
    with locked_folder(results):
        if overwrite:
            (results / ALERT).unlink(missing_ok=True)
        count = Count(reconstructor, results, selection, source, overwrite)
        board = _Board(results, count, chosen, reconstructor.file.checksum)
        note(f"Watching {inputs}. The page is {results / PAGE}.")
        with suppress(KeyboardInterrupt):
            _follow(Inbox(inputs, chosen.settle_seconds), count, board, chosen.stop_after_idle)
        board.show(board.backlog, is_running=False)
    return results / STATUS


class _Board:
    """The page, the status and the alert."""

    def __init__(self, folder: Path, count: Count, options: _Options, model: str) -> None:
        self._folder, self._count, self._options, self._model = folder, count, options, model
        self._figure: bytes | None = None
        self._latest: dict[str, Any] | None = None
        self.backlog: Sequence[Arrival] = ()
        self.shown_s = 0.0
        alert = folder / ALERT
        self._alert = json.loads(alert.read_bytes()) if alert.exists() else None
        self.update(None, ())

    def update(self, arrival: Arrival | None, backlog: Sequence[Arrival]) -> None:
        tallies, options = self._count.tallies, self._options
        self._found = totals(tallies)
        self._found |= dict(zip(("ra", "dec"), self._count.source or (None, None), strict=True))
        self._curve = light_curve(tallies, options.bin_seconds)
        if not self._alert and self._found["significance_after_looks"] >= options.alert_sigma:
            self._alert = self._found | {
                "threshold_sigma": options.alert_sigma,
                "subruns": sorted(self._count.records),
                "provenance": provenance("watch", model=self._model),
            }
            write_json(self._folder / ALERT, self._alert)
            note(f"Alert: see {self._folder / ALERT}.")
        if tallies:
            self._figure = running_figure(tallies, self._curve, options.alert_sigma)
        if arrival is not None:
            delay_s = round(time.time() - arrival.since_s, 2)
            self._latest = {"name": arrival.path.name, "delay_s": delay_s}
        status = self.show(backlog)
        if arrival is not None:
            note(f"{arrival.path.name}: {' '.join(status_text(status))}")

    def show(self, backlog: Sequence[Arrival], is_running: bool = True) -> dict[str, Any]:
        self.backlog, self.shown_s, records = backlog, time.time(), self._count.records.values()
        finished = [arrival for arrival in backlog if arrival.is_finished]
        oldest_s = min((arrival.since_s for arrival in finished), default=self.shown_s)
        status = self._found | {
            "updated": datetime.now(UTC).isoformat(timespec="seconds"),
            "running": is_running,
            "subruns": len(records),
            "events": sum(record.facts["events"] for record in records),
            "backlog": len(finished),
            "backlog_age_s": round(self.shown_s - oldest_s, 1),
            "being_written": len(backlog) - len(finished),
            "latest": self._latest,
            "alert": self._alert and self._alert["provenance"]["created"],
            "threshold_sigma": self._options.alert_sigma,
            "simulated": any(record.facts["night"] for record in records),
            "problems": list(self._count.problems.values()),
            "warnings": [f"{r.name}: {text}." for r in records for text in r.facts["warnings"]],
            "light_curve": self._curve,
        }
        write_status_page(self._folder / PAGE, status, self._figure)
        write_json(self._folder / STATUS, status)
        return status


def _follow(inbox: Inbox, count: Count, board: _Board, stop_after_idle: float | None) -> None:
    busy_s = time.time()
    while True:
        waiting = inbox.waiting(count.done)
        if arrival := next((arrival for arrival in waiting if arrival.is_finished), None):
            if count.add(arrival):
                board.update(arrival, inbox.waiting(count.done))
            else:
                note(f"Left out until it changes: {count.problems[arrival.path.name]}")
                board.show(inbox.waiting(count.done))
        elif time.time() - board.shown_s > _HEARTBEAT_SECONDS or len(waiting) != len(board.backlog):
            board.show(waiting)
        if waiting:
            busy_s = time.time()
        elif stop_after_idle is not None and time.time() - busy_s >= stop_after_idle:
            return
        time.sleep(0 if arrival else _POLL_SECONDS)
