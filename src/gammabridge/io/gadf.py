"""Reading the event lists of any telescope's GADF folder."""

import os
from pathlib import Path
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.io import fits

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike
from gammabridge.core.runs import Run, SkyEvents
from gammabridge.io.fits_files import FITS_SUFFIXES, read_fits

_MAX_FILES = 100_000


class Listed(NamedTuple):
    """Where a run's events should be."""

    obs_id: int | None
    path: Path
    table: str


def list_runs(folder: PathLike) -> list[Listed]:
    """From the HDU index. A folder without one stands for the FITS files in and below it."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise GammabridgeError(f"{root} is not a folder. Give the folder that holds the DL3 files.")
    indexes = _fits_files(root, "hdu-index*") or _fits_files(root, "*/hdu-index*")
    if not indexes:
        files = [path for path in _fits_files(root, "**/*") if "index" not in path.name]
        if not files:
            raise GammabridgeError(f"{root} holds no DL3. Run 'gammabridge dl3' first.")
        return [Listed(None, path, "EVENTS") for path in files]
    if len({path.parent for path in indexes}) > 1:
        raise GammabridgeError(
            f"{root} holds several data sets. Give one, such as {indexes[0].parent}."
        )
    return _indexed(indexes[0])


def _fits_files(root: Path, pattern: str) -> list[Path]:
    found = (p for p, _ in zip(root.glob(pattern), range(_MAX_FILES), strict=False))
    return sorted(p for p in found if p.name.lower().endswith(FITS_SUFFIXES) and p.name[0] != ".")


def _indexed(index: Path) -> list[Listed]:
    tables = [part for part in read_fits(index) if isinstance(part, fits.BinTableHDU)]
    names = "OBS_ID", "HDU_TYPE", "FILE_DIR", "FILE_NAME", "HDU_NAME"
    if not tables or not {name.upper() for name in tables[0].columns.names} >= set(names):
        raise GammabridgeError(f"{index} is not a GADF index: it needs {', '.join(names)}.")
    stated = os.path.expandvars(str(tables[0].header.get("BASE_DIR", "")))
    listed, bases = {}, (index.parent, index.parent / stated)
    for obs_id, *texts in zip(*(tables[0].data[name] for name in names), strict=True):
        kind, directory, name, table = (str(text).strip() for text in texts)
        if kind.lower() == "events":
            # People unpack and move these files, and leave the index as it was.
            folders = [*(base / directory for base in bases), index.parent]
            spellings = name, name.removesuffix(".gz"), f"{name}.gz"
            paths = [folder / n for folder in folders for n in spellings]
            path = next((path for path in paths if path.is_file()), paths[0])
            listed[int(obs_id)] = Listed(int(obs_id), path, table.upper())
    return list(listed.values())


def read_run(listed: Listed) -> Run | None:
    """None for a file that no index names and that holds no events, such as a response."""
    parts = {p.name.upper(): p for p in read_fits(listed.path, [listed.table, "GTI", "POINTING"])}
    if listed.table not in parts:
        if listed.obs_id is None:
            return None
        raise GammabridgeError(f"{listed.path} has no table {listed.table}. Is it complete?")
    table = parts[listed.table]
    header, rows = table.header, np.arange(table.header["NAXIS2"])

    def column(name: str, unit: str | None = None, default: np.ndarray | None = None) -> np.ndarray:
        return _column(listed.path, table, name, unit, default)

    unknown = np.full(len(rows), np.nan)
    events = SkyEvents(
        column("EVENT_ID", None, rows).astype(np.int64),
        column("TIME", None, unknown),
        column("RA", "deg"),
        column("DEC", "deg"),
        column("ENERGY", "TeV"),
        column("GAMMANESS", None, unknown),
        column("INTENSITY", None, unknown),
    )
    events = events[np.isfinite(events.ra_deg + events.dec_deg)]
    obs_id = listed.obs_id if listed.obs_id is not None else int(header.get("OBS_ID", 0))
    return Run(obs_id, _pointing(listed.path, header, parts), _live_s(header, parts), events)


def _column(
    path: Path, table: fits.BinTableHDU, name: str, unit: str | None, default: np.ndarray | None
) -> np.ndarray:
    if name not in (known.upper() for known in table.columns.names):
        if default is None:
            raise GammabridgeError(f"{path} has no column {name} in {table.name}.")
        return default
    values = np.array(table.data[name], np.int64 if name == "EVENT_ID" else float)
    if unit is None or not table.columns[name].unit:
        return values
    try:
        return values * u.Unit(table.columns[name].unit).to(unit)
    except (ValueError, TypeError):
        stated = table.columns[name].unit
        raise GammabridgeError(f"{path}: {name} has the unit '{stated}', not {unit}.") from None


def _pointing(
    path: Path, header: fits.Header, parts: dict[str, fits.BinTableHDU]
) -> tuple[float, float]:
    try:
        if "RA_PNT" in header:
            ra, dec = float(header["RA_PNT"]), float(header["DEC_PNT"])
        else:
            track = parts["POINTING"].data
            ra, dec = (float(track[name][len(track) // 2]) for name in ("RA_PNT", "DEC_PNT"))
    except (KeyError, ValueError, TypeError, IndexError):
        ra = dec = np.nan
    if not (np.isfinite(ra) and abs(dec) <= 90):
        raise GammabridgeError(
            f"{path} has no fixed pointing (RA_PNT and DEC_PNT), which OFF regions need."
        )
    return ra, dec


def _live_s(header: fits.Header, parts: dict[str, fits.BinTableHDU]) -> float:
    if "LIVETIME" in header:
        return float(header["LIVETIME"])
    good = parts["GTI"].data if "GTI" in parts else None
    on_s = header.get("ONTIME", 0) if good is None else (good["STOP"] - good["START"]).sum()
    return float(on_s) * float(header.get("DEADC", 1))
