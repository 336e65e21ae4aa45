"""Lists of input files, and outputs that appear whole or not at all."""

import fcntl
import glob
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gammabridge.core.errors import GammabridgeError, OutputError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


def existing_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        cause = "is a folder, not a file" if file.is_dir() else "does not exist"
        raise GammabridgeError(f"{file} {cause}. Check the path.")
    return file


def list_files(paths: Paths, suffixes: tuple[str, ...] = HDF5_SUFFIXES) -> list[Path]:
    """The files named, each once. A folder stands for those directly inside it that end so."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files: dict[Path, Path] = {}
    for path in (Path(entry).expanduser() for entry in given):
        for file in _files_in(path, suffixes) if path.is_dir() else [existing_file(path)]:
            files.setdefault(file.resolve(), file)
    if not files:
        raise GammabridgeError("No input files were given. Name at least one file or folder.")
    return list(files.values())


def _files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    files = sorted(
        file
        for file in folder.iterdir()
        if file.name.lower().endswith(suffixes) and not file.name.startswith(".")
    )
    if not files:
        raise GammabridgeError(f"{folder} holds no {suffixes[0]} files. Name the folder that does.")
    return files


def claim_output(path: PathLike, overwrite: bool, inputs: Iterable[Path] = ()) -> Path:
    """Check that a file may be written, before the work starts, and make its folder."""
    output = Path(path).expanduser()
    if output.is_dir():
        raise GammabridgeError(f"{output} is a folder. Give the name of a file to write.")
    if output.exists():
        if any(output.samefile(file) for file in inputs):
            raise GammabridgeError(f"{output} is also an input. Choose another --out.")
        if not overwrite:
            raise GammabridgeError(f"{output} exists. Choose another --out, or pass --overwrite.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GammabridgeError(
            f"Cannot make the folder {output.parent}: {error.strerror}. Choose another --out."
        ) from error
    return output


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, which takes its place only if the block succeeds."""
    stem = f".{path.name[:50]}"
    partial = path.with_name(f"{stem}.{secrets.token_hex(4)}.partial")
    try:
        for other in path.parent.glob(f"{glob.escape(stem)}.????????.partial"):
            with suppress(OSError), other.open("rb") as left:
                fcntl.flock(left, fcntl.LOCK_EX | fcntl.LOCK_NB)  # free, so its writer was killed
                other.unlink()
        with partial.open("xb") as held:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(held, fcntl.LOCK_EX)
            yield partial
            os.fsync(held.fileno())
            partial.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise OutputError(
            f"Cannot write {path}: {cause}. Check the free space and permissions."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_output(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, values: object) -> None:
    write_bytes(path, json.dumps(values, indent=2, allow_nan=False).encode() + b"\n")


@contextmanager
def locked_folder(folder: Path) -> Iterator[Path]:
    """Hold a work folder for this process alone. The system frees the lock after a kill."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GammabridgeError(
                f"Another run is working in {folder}. Wait for it, or choose another --out."
            ) from None
        yield folder
