"""Where a sky position stands above LST-1. Nothing is downloaded."""

import astropy.units as u
import numpy as np
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.utils import iers

from gammabridge.instrument import lst

SITE = EarthLocation(
    lon=lst.SITE_LONGITUDE_DEG * u.deg,
    lat=lst.SITE_LATITUDE_DEG * u.deg,
    height=lst.SITE_HEIGHT_M * u.m,
)


def track(ra_deg: float, dec_deg: float, unix_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Altitude and azimuth in radians, without refraction."""
    # Beyond astropy's own table the Earth's rotation is off by under a second, or 0.004°.
    with (
        iers.conf.set_temp("auto_download", False),
        iers.conf.set_temp("auto_max_age", None),
        iers.conf.set_temp("iers_degraded_accuracy", "ignore"),
    ):
        frame = AltAz(obstime=Time(unix_s, format="unix"), location=SITE)
        seen = SkyCoord(ra_deg * u.deg, dec_deg * u.deg).transform_to(frame)
    return seen.alt.rad, seen.az.rad


def offset_east(ra_deg: float, dec_deg: float, offset_deg: float) -> tuple[float, float]:
    start = SkyCoord(ra_deg * u.deg, dec_deg * u.deg)
    moved = start.directional_offset_by(90 * u.deg, offset_deg * u.deg)
    return float(moved.ra.deg), float(moved.dec.deg)
