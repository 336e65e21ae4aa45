"""`predict`: one DL2 file for each DL1 file."""

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.core.errors import GammabridgeError, failure_of
from gammabridge.core.events import Predictions
from gammabridge.core.files import PathLike, Paths, claim_output, list_files
from gammabridge.core.provenance import describe_file, provenance
from gammabridge.image.noise import typical_noise
from gammabridge.io.dl1 import Dl1File, open_dl1, read_provenance
from gammabridge.io.dl2_writer import write_dl2
from gammabridge.reconstruction.predictor import predict_file
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model

_MAX_LISTED_RUNS = 200


def predict(
    model: PathLike,
    files: Paths,
    *,
    out: PathLike,
    backend: str = "onnx",
    extrapolate: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Reconstruct DL1 files into the folder `out`, and return the DL2 files.

    A file that fails does not stop the others: the error comes when they are done.
    `extrapolate` lets through data that is far outside what the model was trained for.
    """
    inputs = list_files(files)
    reconstructor = load_model(model, backend)
    outputs = claim_outputs(inputs, Path(out).expanduser(), overwrite)
    failures = predict_files(reconstructor, dict(zip(inputs, outputs, strict=True)), extrapolate)
    if failures:
        done = f"{len(failures)} of {len(inputs)} files failed; the rest are in {out}."
        raise failure_of(list(failures.values()), done * (len(inputs) > len(failures)))
    return outputs


def predict_files(
    model: Reconstructor, outputs: Mapping[Path, Path], extrapolate: bool
) -> dict[Path, str]:
    """Write each input's DL2 file, and return the message of each that failed."""
    failures: dict[Path, str] = {}
    writing: dict[Path, Future[None]] = {}

    def finish_writing() -> None:
        while writing:
            path, written = writing.popitem()
            try:
                written.result()
            except GammabridgeError as error:
                failures[path] = str(error)

    # One file is written while the next is reconstructed.
    with ThreadPoolExecutor(1) as writer:
        for path, output in outputs.items():
            try:
                with ExitStack() as stack:
                    dl1 = stack.enter_context(open_dl1(path))
                    predictions, remarks = predict_file(model, dl1, extrapolate)
                    record = _provenance(model, dl1, remarks, predictions)
                    stack.pop_all()
                finish_writing()
                writing[path] = writer.submit(_write, output, dl1, predictions, record)
            except GammabridgeError as error:
                failures[path] = str(error)
        finish_writing()
    return failures


def dl2_name(dl1: Path) -> str:
    stem, replaced = re.subn(r"(?i)(?<![a-z0-9])(dl)1(?![a-z0-9])", r"\g<1>2", dl1.stem)
    return f"{stem}.h5" if replaced else f"{stem}.dl2.h5"


def claim_outputs(inputs: list[Path], folder: Path, overwrite: bool) -> list[Path]:
    writers: dict[str, Path] = {}
    for path in inputs:
        other = writers.setdefault(dl2_name(path), path)
        if other is not path:
            raise GammabridgeError(
                f"{other} and {path} would both be written to {folder / dl2_name(path)}. "
                "Rename one, or give each its own --out."
            )
    return [claim_output(folder / name, overwrite, inputs) for name in writers]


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
    """The width in each run's images, by which a response is matched to it later."""
    streams = [s for s in dl1.streams if s.tel_id in tel_ids and s.has_images]
    if not streams:
        return {}
    stream = max(streams, key=len)
    runs = np.unique(stream.header.obs_id)[:_MAX_LISTED_RUNS]
    skies = zip(runs.tolist(), stream.skies.of_events(runs).known, strict=True)
    return {str(run): round(typical_noise(sky).std_pe, 3) for run, sky in skies if sky.in_images}


def _write(
    output: Path, dl1: Dl1File, predictions: dict[int, Predictions], record: dict[str, Any]
) -> None:
    with dl1:
        write_dl2(output, dl1, predictions, record)
