"""Writing DL3 as GADF 0.3: one file for each run, and two index files."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import EarthLocation
from astropy.io import fits
from astropy.table import Table

from gammabridge.core.provenance import software_version
from gammabridge.core.runs import Observation
from gammabridge.io.fits_files import fits_text, read_fits, write_fits
from gammabridge.io.responses import Response, served_cards

HDU_INDEX, OBS_INDEX = "hdu-index.fits.gz", "obs-index.fits.gz"
EPOCH_MJD, EPOCH_UNIX_S = 58392, 1538352000.0  # LST's: 1 October 2018, UTC

_GADF = {
    "HDUCLASS": "GADF",
    "HDUDOC": "https://gamma-astro-data-formats.readthedocs.io",
    "HDUVERS": "0.3",
}
_CLOCK = {"MJDREFI": EPOCH_MJD, "MJDREFF": 0.0, "TIMEUNIT": "s", "TIMESYS": "UTC"}
_CLOCK["TIMEREF"] = "TOPOCENTER"
_KINDS = {
    "EVENTS": ("events", "events"),
    "GTI": ("gti", "gti"),
    "POINTING": ("pointing", "pointing"),
    "EFFECTIVE AREA": ("aeff", "aeff_2d"),
    "ENERGY DISPERSION": ("edisp", "edisp_2d"),
    "PSF": ("psf", "psf_table"),
    "RAD_MAX": ("rad_max", "rad_max_2d"),
    "BACKGROUND": ("bkg", "bkg_2d"),
}
_INDEXED = {
    "OBS_ID": None,
    **dict.fromkeys(("RA_PNT", "DEC_PNT", "ZEN_PNT", "ALT_PNT", "AZ_PNT"), "deg"),
    **dict.fromkeys(("ONTIME", "LIVETIME", "TSTART", "TSTOP"), "s"),
    **dict.fromkeys(("DEADC", "OBJECT", "N_TELS", "TELLIST"), None),
    **dict.fromkeys(("DATE-OBS", "TIME-OBS", "DATE-END", "TIME-END"), None),
}


def dl3_name(obs_id: int) -> str:
    return f"dl3_LST-1.Run{obs_id:05d}.fits"


def write_run(
    path: Path,
    observation: Observation,
    response: Response | None,
    source_name: str,
    cards: Mapping[str, object],
) -> None:
    """`cards` go into the primary header."""
    run, events = observation.run, observation.run.events
    shared = _run_cards(observation) | {"OBJECT": fits_text(source_name)}
    columns = {
        "EVENT_ID": events.event_id.astype(np.int64),
        "TIME": (events.time_s - EPOCH_UNIX_S) * u.s,
        "RA": events.ra_deg * u.deg,
        "DEC": events.dec_deg * u.deg,
        "ENERGY": events.energy_tev.astype(np.float32) * u.TeV,
        "GAMMANESS": events.gammaness.astype(np.float32),
        "INTENSITY": events.intensity_pe.astype(np.float32),
    }
    start, stop = (observation.exposure.good_times_s.T - EPOCH_UNIX_S) * u.s
    names = "RA_PNT", "DEC_PNT", "ALT_PNT", "AZ_PNT"
    pointing = {"TIME": (start[:1] + stop[-1:]) / 2} | {n: [shared[n]] * u.deg for n in names}
    parts = [
        _table("EVENTS", columns, shared),
        _table("GTI", {"START": start, "STOP": stop}, _CLOCK | {"OBS_ID": run.obs_id}),
        _table("POINTING", pointing, shared),
    ]
    for table in response.tables.values() if response else ():
        parts.append(table.copy())
        parts[-1].header.update({key: shared[key] for key in ("OBS_ID", "TELESCOP", "INSTRUME")})
        parts[-1].header.remove("DATE", ignore_missing=True)
    write_fits(path, {**(served_cards(response.served) if response else {}), **cards}, parts)


def _run_cards(observation: Observation) -> dict[str, Any]:
    run, exposure = observation.run, observation.exposure
    site = EarthLocation.from_geocentric(*observation.site_m, unit=u.m)
    start_s, stop_s = exposure.good_times_s[0, 0], exposure.good_times_s[-1, 1]
    start, stop = (datetime.fromtimestamp(time_s, UTC) for time_s in (start_s, stop_s))
    alt, az = observation.alt_az_deg
    return _CLOCK | {
        "OBS_ID": run.obs_id,
        "TSTART": start_s - EPOCH_UNIX_S,
        "TSTOP": stop_s - EPOCH_UNIX_S,
        "DATE-OBS": f"{start:%Y-%m-%d}",
        "TIME-OBS": f"{start:%H:%M:%S}",
        "DATE-END": f"{stop:%Y-%m-%d}",
        "TIME-END": f"{stop:%H:%M:%S}",
        "ONTIME": exposure.on_s,
        "LIVETIME": exposure.live_s,
        "DEADC": exposure.live_s / exposure.on_s,
        "OBS_MODE": "POINTING",
        "RA_PNT": run.pointing_deg[0],
        "DEC_PNT": run.pointing_deg[1],
        "ALT_PNT": alt,
        "ZEN_PNT": 90 - alt,
        "AZ_PNT": az,
        "RADESYS": "ICRS",
        "RADECSYS": "ICRS",
        "EQUINOX": 2000.0,
        "GEOLON": site.lon.deg,
        "GEOLAT": site.lat.deg,
        "ALTITUDE": site.height.to_value(u.m),
        "ORIGIN": "gammabridge",
        "CREATOR": f"gammabridge {software_version()}",
        "TELESCOP": "CTA-N",
        "INSTRUME": "LST-1",
        "N_TELS": 1,
        "TELLIST": "1",
    }


def _table(name: str, columns: Any, cards: Mapping[str, Any]) -> fits.BinTableHDU:
    table = fits.BinTableHDU(Table(columns), name=name)
    table.header.update({**_GADF, "HDUCLAS1": name, **cards})
    return table


def write_indexes(folder: Path, files: Sequence[Path]) -> None:
    observations, parts = [], []
    for path in files:
        tables = {table.name: table for table in read_fits(path, list(_KINDS))}
        header = tables["EVENTS"].header
        observations.append([header[key] for key in _INDEXED])
        parts += [(header["OBS_ID"], *_KINDS[name], ".", path.name, name) for name in tables]
    index = {"HDUCLAS1": "INDEX"}
    listed = Table(rows=observations, names=list(_INDEXED), units=list(_INDEXED.values()))
    write_fits(
        folder / OBS_INDEX, {}, [_table("OBS_INDEX", listed, index | _CLOCK | {"HDUCLAS2": "OBS"})]
    )
    names = "OBS_ID", "HDU_TYPE", "HDU_CLASS", "FILE_DIR", "FILE_NAME", "HDU_NAME"
    located = Table(rows=parts, names=names)
    write_fits(folder / HDU_INDEX, {}, [_table("HDU_INDEX", located, index | {"HDUCLAS2": "HDU"})])
