"""`predict`: one DL2 file for each DL1 file."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Predictions
from gammabridge.core.files import PathLike, Paths, claim_output, list_files
from gammabridge.core.provenance import describe_file, provenance
from gammabridge.io.dl1 import Dl1File, open_dl1, read_provenance
from gammabridge.io.dl2_writer import write_dl2
from gammabridge.reconstruction.predictor import predict_file
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model

_MAX_LISTED_FAILURES = 10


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
    outputs = _claim_outputs(inputs, Path(out).expanduser(), overwrite)
    failures: list[str] = []
    writing: list[Future[None]] = []

    def finish_writing() -> None:
        try:
            while writing:
                writing.pop().result()
        except GammabridgeError as error:
            failures.append(str(error))

    # One file is written while the next is reconstructed.
    with ThreadPoolExecutor(1) as writer:
        for path, output in zip(inputs, outputs, strict=True):
            try:
                with ExitStack() as stack:
                    dl1 = stack.enter_context(open_dl1(path))
                    predictions, remarks = predict_file(reconstructor, dl1, extrapolate)
                    record = _provenance(reconstructor, dl1, remarks)
                    stack.pop_all()
                finish_writing()
                writing.append(writer.submit(_write, output, dl1, predictions, record))
            except GammabridgeError as error:
                failures.append(str(error))
        finish_writing()
    if failures:
        done = f"{len(failures)} of {len(inputs)} files failed; the rest are in {out}."
        listed = failures[:_MAX_LISTED_FAILURES] + [done] * (len(inputs) > len(failures))
        raise GammabridgeError("\n".join(listed))
    return outputs


def dl2_name(dl1: Path) -> str:
    stem, replaced = re.subn(r"(?i)(?<![a-z0-9])(dl)1(?![a-z0-9])", r"\g<1>2", dl1.stem)
    return f"{stem}.h5" if replaced else f"{stem}.dl2.h5"


def _claim_outputs(inputs: list[Path], folder: Path, overwrite: bool) -> list[Path]:
    writers: dict[str, Path] = {}
    for path in inputs:
        other = writers.setdefault(dl2_name(path), path)
        if other is not path:
            raise GammabridgeError(
                f"{other} and {path} would both be written to {folder / dl2_name(path)}. "
                "Rename one, or give each its own --out."
            )
    return [claim_output(folder / name, overwrite, inputs) for name in writers]


def _provenance(model: Reconstructor, dl1: Dl1File, remarks: list[str]) -> dict[str, Any]:
    return provenance(
        "predict",
        model={
            "name": model.file.path.stem,
            "sha256": model.file.checksum,
            "recipe": model.file.header["recipe"],
            "backend": model.backend,
        },
        input=describe_file(dl1.path) | {"provenance": read_provenance(dl1.hdf5)},
        warnings=remarks,
    )


def _write(
    output: Path, dl1: Dl1File, predictions: dict[int, Predictions], record: dict[str, Any]
) -> None:
    with dl1:
        write_dl2(output, dl1, predictions, record)
