"""Response files: GADF tables, with the cuts and the conditions that they hold for."""

from dataclasses import dataclass
from pathlib import Path

from astropy.io import fits

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import Paths, list_files
from gammabridge.io.fits_files import FITS_SUFFIXES, read_fits, write_fits

_KEYWORDS = ("MODELSUM", "BUILTIN", "NOISE_PE", "ZEN_PNT", "AZ_PNT", "MIN_INT")


@dataclass(frozen=True)
class Served:
    """The data that a response is right for."""

    model_checksum: str
    is_built_in: bool  # computed from the built-in simulator, so for no real telescope
    noise_pe: float  # zero if unknown
    zenith_deg: float
    azimuth_deg: float
    min_intensity_pe: float


@dataclass(frozen=True)
class Response:
    served: Served
    tables: dict[str, fits.BinTableHDU]


def served_cards(served: Served) -> dict[str, object]:
    return dict(zip(_KEYWORDS, vars(served).values(), strict=True))


def write_response(path: Path, response: Response) -> None:
    write_fits(path, served_cards(response.served), list(response.tables.values()))


def read_responses(paths: Paths) -> dict[Path, Response]:
    found = {}
    for path in list_files(paths, FITS_SUFFIXES):
        primary, *tables = read_fits(path)
        if not all(keyword in primary.header for keyword in _KEYWORDS):
            raise GammabridgeError(
                f"{path} does not say which model and cuts it is for, so it cannot be attached. "
                "Give responses that 'gammabridge irf' wrote."
            )
        values = (primary.header[keyword] for keyword in _KEYWORDS)
        found[path] = Response(Served(*values), {table.name: table for table in tables})
    return found
