"""FITS files that are read whole or refused, and written whole or not at all."""

import gzip
import io
import warnings
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from astropy.io import fits

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import write_bytes
from gammabridge.core.provenance import software_version

FITS_SUFFIXES = (".fits", ".fits.gz", ".fit", ".fit.gz")
MAX_TABLE_BYTES = 2 << 30


def read_fits(path: Path, names: Sequence[str] | None = None) -> list[fits.BinTableHDU]:
    """All parts, or those of these `names` that it has."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", ".*(truncated|Header size|validating header)")
            with fits.open(path, memmap=False) as file:
                wanted = [part for part in file if names is None or part.name.upper() in names]
                if any(part.size > MAX_TABLE_BYTES for part in wanted):
                    raise GammabridgeError(f"{path} has a table of over 2 GB. Split the run.")
                return [part.copy() for part in wanted]
    except (OSError, EOFError, ValueError, TypeError, zlib.error, Warning) as error:
        raise GammabridgeError(
            f"{path} is truncated, damaged or not a FITS file. Copy or produce it again."
        ) from error


def write_fits(path: Path, cards: Mapping[str, object], parts: Sequence[fits.BinTableHDU]) -> None:
    primary = fits.PrimaryHDU()
    primary.header.update({"CREATOR": f"gammabridge {software_version()}", **cards})
    content = io.BytesIO()
    fits.HDUList([primary, *parts]).writeto(content)
    raw = content.getvalue()
    write_bytes(path, gzip.compress(raw, 1, mtime=0) if path.suffix == ".gz" else raw)


def fits_text(text: str) -> str:
    """FITS holds only printable ASCII, so other characters are written as escapes."""
    return text.encode("unicode_escape").decode()
