"""`predict`: one DL2 file for each DL1 file."""

import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.cluster import Scheduler, as_finished, connected, is_connected
from gammabridge.core.errors import GammabridgeError, OutputError, failure_of
from gammabridge.core.events import Predictions
from gammabridge.core.files import PathLike, Paths, claim_output, list_files
from gammabridge.core.progress import progress_bar
from gammabridge.core.provenance import describe_file, provenance
from gammabridge.image.noise import typical_noise
from gammabridge.io.dl1 import Dl1File, open_dl1, read_provenance
from gammabridge.io.dl2_writer import write_dl2
from gammabridge.io.tables import open_hdf5, reading
from gammabridge.reconstruction.predictor import predict_file
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model

Finished = Generator[tuple[Path, BaseException | None], None, None]

_MAX_LISTED_RUNS = 200


def predict(
    model: PathLike,
    files: Paths,
    *,
    out: PathLike,
    backend: str = "onnx",
    extrapolate: bool = False,
    drop_invalid: bool = False,
    scheduler: Scheduler = None,
    overwrite: bool = False,
) -> list[Path]:
    """Reconstruct DL1 files into the folder `out`, and return the DL2 files.

    A file that fails does not stop the others: the error comes when they are done. If some outputs
    are missing, those that this model has already made of these files are kept.
    `extrapolate` lets through data that is far outside what the model was trained for.
    `drop_invalid` leaves the rows without a result out of lstchain DL2, as its DL3 tool needs.
    With a `scheduler`, each file is a task for Dask's workers.
    """
    inputs = list_files(files)
    reconstructor = load_model(model, backend)
    outputs = output_paths(inputs, Path(out).expanduser())
    waiting = dict(zip(inputs, outputs, strict=True))
    if not overwrite and not all(output.exists() for output in outputs):  # an interrupted run
        waiting = {
            p: output
            for p, output in waiting.items()
            if not _is_done(reconstructor, p, output, drop_invalid)
        }
    for output in waiting.values():
        claim_output(output, overwrite, inputs)
    with connected(scheduler):
        failures = predict_files(reconstructor, waiting, extrapolate, drop_invalid)
    if failures:
        done = f"{len(failures)} of {len(inputs)} files failed; the rest are in {out}."
        raise failure_of(list(failures.values()), done * (len(inputs) > len(failures)))
    return outputs


def predict_files(
    model: Reconstructor,
    outputs: Mapping[Path, Path],
    extrapolate: bool,
    drop_invalid: bool = False,
    when_written: Callable[[Path], None] = lambda dl1: None,
) -> dict[Path, str]:
    """Write each input's DL2 file, and return the message of each that failed."""
    failures: dict[Path, str] = {}
    route = _on_cluster if is_connected() else _in_process
    with closing(route(model, outputs, extrapolate, drop_invalid)) as finished:
        for path, error in finished:
            try:
                if error is not None:
                    raise error
                when_written(path)
            except OutputError:
                raise
            except GammabridgeError as failure:
                failures[path] = str(failure)
    return {path: failures[path] for path in outputs if path in failures}


def _in_process(
    model: Reconstructor, outputs: Mapping[Path, Path], extrapolate: bool, drop_invalid: bool
) -> Finished:
    """One file is written while the next is reconstructed."""
    writing: dict[Path, Future[None]] = {}

    def written() -> Finished:
        while writing:
            path, future = writing.popitem()
            yield path, future.exception()

    with ThreadPoolExecutor(1) as writer:
        for path, output in outputs.items():
            try:
                with ExitStack() as stack:
                    dl1 = stack.enter_context(open_dl1(path))
                    predictions, remarks = predict_file(model, dl1, extrapolate)
                    record = _provenance(model, dl1, remarks, predictions)
                    record["drop_invalid"] = drop_invalid
                    yield from written()
                    stack.pop_all()
                writing[path] = writer.submit(_write, output, dl1, predictions, record)
            except GammabridgeError as error:
                yield path, error
        yield from written()


def _on_cluster(
    model: Reconstructor, outputs: Mapping[Path, Path], extrapolate: bool, drop_invalid: bool
) -> Finished:
    # A worker has its own working folder.
    given = {(path.absolute(), output.absolute()): path for path, output in outputs.items()}
    named = model.file.path.absolute(), model.file.checksum, model.backend
    job = partial(_one_file, named, extrapolate, drop_invalid)
    with progress_bar("Files", len(given)) as advance, closing(as_finished(job, given)) as finished:
        for paths, result in finished:
            advance(1)
            yield given[paths], result


def _one_file(
    model: tuple[Path, str, str], extrapolate: bool, drop_invalid: bool, paths: tuple[Path, Path]
) -> None:
    for _, error in _in_process(_loaded(*model), dict([paths]), extrapolate, drop_invalid):
        if error is not None:
            raise error


@lru_cache(maxsize=1)
def _loaded(path: Path, checksum: str, backend: str) -> Reconstructor:
    model = load_model(path, backend)
    if model.file.checksum != checksum:
        raise GammabridgeError(f"{path} has changed since the command started. Run it again.")
    return model


def dl2_name(dl1: Path) -> str:
    stem, replaced = re.subn(r"(?i)(?<![a-z0-9])(dl)1(?![a-z0-9])", r"\g<1>2", dl1.stem)
    return f"{stem}.h5" if replaced else f"{stem}.dl2.h5"


def output_paths(inputs: list[Path], folder: Path) -> list[Path]:
    writers: dict[str, Path] = {}
    for path in inputs:
        other = writers.setdefault(dl2_name(path), path)
        if other is not path:
            raise GammabridgeError(
                f"{other} and {path} would both be written to {folder / dl2_name(path)}. "
                "Rename one, or give each its own --out."
            )
    return [folder / name for name in writers]


def _is_done(model: Reconstructor, dl1: Path, output: Path, drop_invalid: bool) -> bool:
    if not output.is_file() or output.stat().st_mtime_ns < dl1.stat().st_mtime_ns:
        return False
    try:
        with open_hdf5(output) as file, reading(output):
            record = read_provenance(file)
    except GammabridgeError:
        return False
    is_same_input = record.get("input", {}).items() >= describe_file(dl1).items()
    is_same_input &= record.get("drop_invalid") == drop_invalid
    return is_same_input and record.get("model", {}).get("sha256") == model.file.checksum


def _provenance(
    model: Reconstructor, dl1: Dl1File, remarks: list[str], tel_ids: Iterable[int]
) -> dict[str, Any]:
    return provenance(
        "predict",
        model={
            "name": model.file.path.stem,
            "sha256": model.file.checksum,
            "recipe": model.file.header["recipe"],
            "backend": model.backend,
        },
        input=describe_file(dl1.path) | {"provenance": read_provenance(dl1.hdf5)},
        noise_pe=_noise_of_runs(dl1, set(tel_ids)),
        warnings=remarks,
    )


def _noise_of_runs(dl1: Dl1File, tel_ids: set[int]) -> dict[str, float]:
    """The mean width in each run's images, by which a response is matched to it later."""
    widths = defaultdict(list)
    for stream in (s for s in dl1.streams if s.tel_id in tel_ids and s.has_images):
        runs = np.unique(stream.header.obs_id)[:_MAX_LISTED_RUNS]
        for run, sky in zip(runs.tolist(), stream.skies.of_events(runs).known, strict=True):
            if sky.in_images:
                widths[str(run)].append(typical_noise(sky).std_pe)
    return {run: round(float(np.mean(own)), 3) for run, own in widths.items()}


def _write(
    output: Path, dl1: Dl1File, predictions: dict[int, Predictions], record: dict[str, Any]
) -> None:
    with dl1:
        write_dl2(output, dl1, predictions, record, record["drop_invalid"])
