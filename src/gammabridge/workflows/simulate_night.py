"""`simulate night`: unlabelled wobble runs as subrun files, with their truth set apart."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.events import EventBatch
from gammabridge.core.files import PathLike, atomic_output, claim_output, write_bytes
from gammabridge.core.progress import note, progress_bar
from gammabridge.core.provenance import provenance
from gammabridge.io import layout
from gammabridge.io.dl1_writer import Dl1Writer, append_showers, shower_writer
from gammabridge.io.headers import write_provenance
from gammabridge.io.table_writer import TableWriter, create_hdf5, writing_hdf5
from gammabridge.simulation.config import Conditions, Night
from gammabridge.simulation.night import DEAD_TIME_S, WobbleRun
from gammabridge.workflows.simulate import intensity_cut, refuse_unknown, take_options

SUBRUN_EVENTS = 53_000
SUMMARY, TRUTH = "night.json", "truth/showers.h5"  # in a folder of its own, so globs miss it


def simulated_night(**options: Any) -> list[WobbleRun]:
    """The runs of `simulate night` as event sources, which store nothing."""
    return wobble_runs(night_of(**options))


def wobble_runs(night: Night) -> list[WobbleRun]:
    return [
        WobbleRun(night, index, intensity_cut(night.min_intensity_pe))
        for index in range(night.runs)
    ]


def night_of(**options: Any) -> Night:
    known = {*Night.model_fields, *Conditions.model_fields} - {"conditions"}
    refuse_unknown(options, known, "a night")
    conditions = Conditions.parse(take_options(options, Conditions))
    return Night.parse({"conditions": conditions, **options})


def simulate_night(out: PathLike, overwrite: bool, options: dict[str, Any]) -> Path:
    night, folder = night_of(**options), Path(out).expanduser()
    runs = wobble_runs(night)
    summary_path, truth_path = (claim_output(folder / name, overwrite) for name in (SUMMARY, TRUTH))
    stale = _listed_subruns(summary_path)
    record = provenance("simulate", night=night.model_dump(mode="json"))
    # Every file stays hidden until the last one is whole.
    with ExitStack() as outputs:
        truth_file = outputs.enter_context(create_hdf5(truth_path))
        write_provenance(truth_file, record)
        truth = shower_writer(truth_file, layout.SHOWERS)
        summaries = []
        for run in runs:
            names = _write_run(run, truth, folder, overwrite, record, outputs)
            stale -= set(names)
            summaries.append(_summary(run, names))
    for name in stale:
        (folder / name).unlink(missing_ok=True)
    summary = record | {"dead_time_s": DEAD_TIME_S, "runs": summaries}
    write_bytes(summary_path, json.dumps(summary, indent=2).encode())
    gammas, protons = (sum(run[kind] for run in summaries) for kind in ("gammas", "protons"))
    note(
        f"{gammas:,} gammas and {protons:,} protons, with a flux multiplier of "
        f"{night.flux_multiplier:g} and an intensity threshold of {night.min_intensity_pe:g} p.e."
    )
    return folder


def _write_run(
    run: WobbleRun,
    truth: TableWriter,
    folder: Path,
    overwrite: bool,
    record: dict[str, Any],
    outputs: ExitStack,
) -> list[str]:
    names: list[str] = []
    batches = _with_truth_apart(run, truth)
    events = next(batches, None)
    while events is not None:
        names.append(f"dl1_LST-1.Run{run.obs_id:05d}.{len(names):04d}.h5")
        partial = outputs.enter_context(atomic_output(claim_output(folder / names[-1], overwrite)))
        with writing_hdf5(partial) as file:
            writer, written, start_s = Dl1Writer(file, run.obs_id, record), 0, events.time_s[0]
            while events is not None and written < SUBRUN_EVENTS:
                writer.append(events)
                written, stop_s = written + len(events), events.time_s[-1]
                events = next(batches, None)
            first, last = np.searchsorted(run.time_s, [start_s, stop_s])
            log = slice(max(first - 1, 0), last + 1)
            writer.finish_observation(
                np.array(run.pointing_ra_dec_deg[::-1]),
                np.array([start_s, stop_s]),
                *(column[log] for column in (run.time_s, run.alt_rad, run.az_rad)),
            )
    return names


def _with_truth_apart(run: WobbleRun, truth: TableWriter) -> Iterator[EventBatch]:
    with progress_bar(f"Simulating run {run.obs_id}", len(run.time_s) - 1) as advance:
        done = 0
        for events, showers in run.batches_and_truth():
            append_showers(truth, showers)
            if len(events):
                yield events
                seconds = int(events.time_s[-1] - run.time_s[0])
                advance(seconds - done)
                done = seconds


def _summary(run: WobbleRun, names: list[str]) -> dict[str, Any]:
    return {
        "obs_id": run.obs_id,
        "pointing_ra_dec_deg": run.pointing_ra_dec_deg,
        "start_unix_s": run.time_s[0],
        "seconds": run.night.run_seconds,
        "live_seconds": run.live_seconds,
        **asdict(run.counts),
        "files": names,
    }


def _listed_subruns(summary: Path) -> set[str]:
    """Those of the night being replaced. Left behind, they would mix into the new one."""
    try:
        return {
            Path(n).name for run in json.loads(summary.read_bytes())["runs"] for n in run["files"]
        }
    except (OSError, ValueError, KeyError, TypeError):
        return set()
