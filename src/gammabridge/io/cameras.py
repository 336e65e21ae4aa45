"""Each telescope's camera and position, from a file's own instrument tables."""

from dataclasses import dataclass, replace

import h5py
import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Camera
from gammabridge.instrument import lst
from gammabridge.instrument.lattice import pixel_order
from gammabridge.io import layout
from gammabridge.io.tables import Table, text

MAX_PIXELS, MAX_TELESCOPES = 20_000, 500

_MAX_CAMERA_RADIUS_M = 20.0
_MIN_EARTH_RADIUS_M = 6.3e6


@dataclass(frozen=True)
class Telescope:
    tel_id: int
    camera: Camera
    position_m: np.ndarray  # north, west, up
    nominal_focal_length_m: float
    is_mirrored: bool  # the file uses the engineering frame; `camera` does not


def read_telescopes(file: h5py.File) -> dict[int, Telescope]:
    array, optics = Table(file, layout.LAYOUT), Table(file, layout.OPTICS)
    if max(len(array), len(optics)) > MAX_TELESCOPES:
        raise GammabridgeError(
            f"{file.filename} describes over {MAX_TELESCOPES} telescopes, the limit."
        )
    rows, optics_rows = array.rows(), optics.rows()
    positions = np.column_stack([array.convert(rows, f"pos_{axis}", "m") for axis in "xyz"])
    kinds: dict[tuple[str, int], tuple[Camera, float, bool]] = {}
    telescopes = {}
    for row, position in zip(rows, positions, strict=True):
        name = text(row[array.first_of("camera_name", "camera_type")])
        geometry = f"{layout.CAMERAS}/geometry_{name}"
        if geometry not in file:
            geometry = f"{layout.CAMERAS}/geometry_{row[array.first_of('camera_index')]}"
        index = _optics_index(array, row, optics, optics_rows)
        if (geometry, index) not in kinds:
            kinds[geometry, index] = _camera(
                name, Table(file, geometry), optics, optics_rows[index]
            )
        camera, nominal, is_mirrored = kinds[geometry, index]
        tel_id = int(row["tel_id"])
        telescopes[tel_id] = Telescope(tel_id, camera, position, nominal, is_mirrored)
    return telescopes


def read_site(file: h5py.File) -> tuple[float, float, float]:
    """The array's geocentric position. Files from before ctapipe stored it get LST-1's."""
    stated = file[layout.LAYOUT].attrs
    x, y, z = (float(stated.get(f"reference_itrs_{axis}", np.nan)) for axis in "xyz")
    return (x, y, z) if np.linalg.norm([x, y, z]) > _MIN_EARTH_RADIUS_M else lst.SITE_ITRS_M


def _optics_index(array: Table, row: np.void, optics: Table, optics_rows: np.ndarray) -> int:
    if "optics_index" in array and row["optics_index"] < len(optics):
        return int(row["optics_index"])
    if "description" in optics:
        for index in np.flatnonzero(optics_rows["description"] == row["tel_description"]):
            return int(index)
    if len(optics) != 1:
        raise GammabridgeError(
            f"{array.file_name}: no row of {optics.path} describes telescope {row['tel_id']}."
        )
    return 0


def _camera(name: str, geometry: Table, optics: Table, row: np.void) -> tuple[Camera, float, bool]:
    if len(geometry) > MAX_PIXELS:
        raise GammabridgeError(
            f"{geometry.file_name} describes a camera of {len(geometry):,} pixels, over the limit "
            f"of {MAX_PIXELS:,}."
        )
    pixels = geometry.rows()
    usual = "mm" if np.abs(pixels["pix_x"]).max(initial=0) > _MAX_CAMERA_RADIUS_M else "m"
    x, y = (geometry.convert(pixels, axis, "m", usual).astype(float) for axis in ("pix_x", "pix_y"))
    nominal = float(optics.convert(row, "equivalent_focal_length", "m"))
    has_both = "effective_focal_length" in optics
    effective = float(optics.convert(row, "effective_focal_length", "m")) if has_both else nominal
    area_m2 = float(optics.convert(row, "mirror_area", "m2"))
    camera, is_mirrored = described_camera(name, x, y, nominal, effective, area_m2)
    return camera, nominal, is_mirrored


def described_camera(
    name: str,
    x_m: np.ndarray,
    y_m: np.ndarray,
    nominal_m: float,
    effective_m: float,
    area_m2: float,
) -> tuple[Camera, bool]:
    """From a file's values, and whether those are in the engineering frame."""
    focal_length = effective_m if effective_m > 0 else nominal_m
    # Older files store only an LST's nominal focal length, or repeat it as the effective one.
    if abs(focal_length - lst.NOMINAL_FOCAL_LENGTH_M) < 0.01:
        focal_length = lst.EFFECTIVE_FOCAL_LENGTH_M
    camera = Camera(name, x_m, y_m, focal_length, area_m2)

    # No table names the frame, but this pixel layout differs from its own mirror image.
    mirrored = replace(camera, pixel_x_m=-y_m, pixel_y_m=-x_m)
    if pixel_order(mirrored, lst.lst_camera()) is not None:
        return mirrored, True
    return camera, False
