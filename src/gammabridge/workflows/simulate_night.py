"""`simulate night`: unlabelled wobble runs as subrun files, with their truth set apart."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.files import PathLike, claim_output, locked_folder, write_json
from gammabridge.core.progress import note, progress_bar
from gammabridge.core.provenance import provenance
from gammabridge.io import layout
from gammabridge.io.dl1_writer import Dl1Writer, append_showers, shower_writer
from gammabridge.io.headers import write_provenance
from gammabridge.io.table_writer import TableWriter, create_hdf5
from gammabridge.simulation.array import positions_m
from gammabridge.simulation.config import Conditions, Night
from gammabridge.simulation.night import DEAD_TIME_S, WobbleRun
from gammabridge.workflows.simulate import intensity_cut, refuse_unknown, take_options

SUBRUN_EVENTS = 53_000
SUMMARY, TRUTH = "night.json", "truth/showers.h5"  # in a folder of its own, so globs miss it

_HIDDEN = ".unfinished"  # where every file stays until the last one is whole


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
    record = provenance("simulate", night=night.model_dump(mode="json"))
    with locked_folder(folder):
        hidden = folder / _HIDDEN
        # A run that was killed while moving its files in has left its summary behind.
        is_own = (hidden / SUMMARY).exists() and _summary_of(hidden).get("night") == record["night"]
        for name in (SUMMARY, TRUTH):
            claim_output(folder / name, overwrite or is_own)
        shutil.rmtree(hidden, ignore_errors=True)
        hidden.mkdir()
        try:
            with create_hdf5(hidden / Path(TRUTH).name) as truth_file:
                write_provenance(truth_file, record)
                truth = shower_writer(truth_file, layout.SHOWERS)
                summaries = [_summary(run, _write_run(run, truth, hidden, record)) for run in runs]
            names = [name for summary in summaries for name in summary["files"]]
            for name in names:
                claim_output(folder / name, overwrite or is_own)
            write_json(hidden / SUMMARY, record | {"dead_time_s": DEAD_TIME_S, "runs": summaries})
        except BaseException:
            shutil.rmtree(hidden)
            raise
        for name in (*_listed_subruns(folder), SUMMARY):
            (folder / name).unlink(missing_ok=True)
        for name in (*names, TRUTH, SUMMARY):
            (hidden / Path(name).name).replace(folder / name)
        hidden.rmdir()
    gammas, protons = (sum(run[kind] for run in summaries) for kind in ("gammas", "protons"))
    note(
        f"{gammas:,} gammas and {protons:,} protons, with a flux multiplier of "
        f"{night.flux_multiplier:g} and an intensity threshold of {night.min_intensity_pe:g} p.e."
    )
    return folder


def _write_run(
    run: WobbleRun, truth: TableWriter, folder: Path, record: dict[str, Any]
) -> list[str]:
    names: list[str] = []
    batches = _with_truth_apart(run, truth)
    array, positions = next(batches, None), positions_m(run.night.telescopes)
    instrument = "LST-1" if len(positions) == 1 else "LSTs"
    while array is not None:
        names.append(f"dl1_{instrument}.Run{run.obs_id:05d}.{len(names):04d}.h5")
        with create_hdf5(folder / names[-1]) as file:
            writer, written = Dl1Writer(file, run.obs_id, record, positions), 0
            start_s = array.events().time_s[0]
            while array is not None and written < SUBRUN_EVENTS:
                writer.append(array)
                written, stop_s = written + len(array), array.events().time_s[-1]
                array = next(batches, None)
            first, last = np.searchsorted(run.time_s, [start_s, stop_s])
            log = slice(max(first - 1, 0), last + 1)
            writer.finish_observation(
                np.array(run.pointing_ra_dec_deg[::-1]),
                np.array([start_s, stop_s]),
                *(column[log] for column in (run.time_s, run.alt_rad, run.az_rad)),
            )
    return names


def _with_truth_apart(run: WobbleRun, truth: TableWriter) -> Iterator[ArrayBatch]:
    with progress_bar(f"Simulating run {run.obs_id}", len(run.time_s) - 1) as advance:
        done = 0
        for array, showers in run.arrays_and_truth():
            append_showers(truth, showers)
            if len(array):
                yield array
                seconds = int(array.events().time_s[-1] - run.time_s[0])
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


def _summary_of(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _listed_subruns(folder: Path) -> set[str]:
    """Those of the night being replaced. Left behind, they would mix into the new one."""
    runs = _summary_of(folder).get("runs", [])
    return {Path(name).name for run in runs for name in run.get("files", [])}
