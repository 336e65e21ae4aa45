"""Where a sky position stands above the telescope. Nothing is downloaded."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import astropy.units as u
import numpy as np
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.coordinates.erfa_astrom import ErfaAstromInterpolator, erfa_astrom
from astropy.time import Time
from astropy.utils import iers
from numpy.typing import ArrayLike

from gammabridge.instrument import frames, lst

SITE = EarthLocation(
    lon=lst.SITE_LONGITUDE_DEG * u.deg,
    lat=lst.SITE_LATITUDE_DEG * u.deg,
    height=lst.SITE_HEIGHT_M * u.m,
)


Site = tuple[float, float, float]  # geocentric, in metres


@contextmanager
def offline() -> Iterator[None]:
    """Beyond astropy's own table the Earth's rotation is off by under a second, or 0.004°."""
    with (
        iers.conf.set_temp("auto_download", False),
        iers.conf.set_temp("auto_max_age", None),
        iers.conf.set_temp("iers_degraded_accuracy", "ignore"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Tried to get polar motions|.*dubious year")
        yield


def track(ra_deg: float, dec_deg: float, unix_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Altitude and azimuth in radians, without refraction."""
    with offline():
        frame = AltAz(obstime=Time(unix_s, format="unix"), location=SITE)
        seen = SkyCoord(ra_deg * u.deg, dec_deg * u.deg).transform_to(frame)
    return seen.alt.rad, seen.az.rad


def to_icrs(
    alt_rad: np.ndarray, az_rad: np.ndarray, unix_s: np.ndarray, site: Site = lst.SITE_ITRS_M
) -> tuple[np.ndarray, np.ndarray]:
    """Right ascension and declination in degrees."""
    if not len(unix_s):
        return np.zeros(0), np.zeros(0)
    with offline(), erfa_astrom.set(ErfaAstromInterpolator(100 * u.s)):
        place = EarthLocation.from_geocentric(*site, unit=u.m)
        frame = AltAz(obstime=Time(unix_s, format="unix"), location=place)
        alt = np.clip(np.asarray(alt_rad, float), -np.pi / 2, np.pi / 2)
        seen = SkyCoord(alt=alt * u.rad, az=np.asarray(az_rad, float) * u.rad, frame=frame).icrs
    return seen.ra.deg, seen.dec.deg


def distance_deg(ra_deg: ArrayLike, dec_deg: ArrayLike, centre_deg: Sequence[float]) -> np.ndarray:
    ra, dec = np.radians(centre_deg)
    return frames.separation_deg(np.radians(dec_deg), np.radians(ra_deg), dec, ra)


def mean_position(ra_deg: np.ndarray, dec_deg: np.ndarray) -> tuple[float, float]:
    mean = frames.direction(np.radians(dec_deg), np.radians(ra_deg)).mean(axis=0)
    dec, ra = np.degrees(frames.alt_az(mean))
    return float(ra), float(dec)


def offset_east(ra_deg: float, dec_deg: float, offset_deg: float) -> tuple[float, float]:
    start = SkyCoord(ra_deg * u.deg, dec_deg * u.deg)
    moved = start.directional_offset_by(90 * u.deg, offset_deg * u.deg)
    return float(moved.ra.deg), float(moved.dec.deg)
