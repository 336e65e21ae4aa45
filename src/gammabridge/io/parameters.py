"""The Hillas parameters that files store, in the units and frame of `PARAMETERS`."""

from collections.abc import Callable

import numpy as np

from gammabridge.io.cameras import Telescope
from gammabridge.io.tables import Table


def parameter_reader(table: Table, telescope: Telescope) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a table's rows to their parameters."""
    deg_per_m = telescope.camera.deg_per_m
    is_on_sky, is_lstchain = "hillas_fov_lon" in table, "psi" in table
    # lstchain turns lengths into degrees with the nominal focal length.
    shrink = (
        telescope.nominal_focal_length_m / telescope.camera.focal_length_m if is_lstchain else 1
    )

    def named(*names: str) -> str:
        prefixes = ("", "hillas_", "camera_frame_hillas_", "camera_frame_")
        return table.first_of(*(prefix + name for name in names for prefix in prefixes))

    def in_degrees(rows: np.ndarray, column: str, usual: str) -> np.ndarray:
        if (table.unit(column) or usual) in ("deg", "rad"):
            return table.convert(rows, column, "deg")
        return table.convert(rows, column, "m") * deg_per_m

    def read(rows: np.ndarray) -> np.ndarray:
        x = in_degrees(rows, named("fov_lat", "x"), "deg" if is_on_sky else "m")
        y = in_degrees(rows, named("fov_lon", "y"), "deg" if is_on_sky else "m")
        psi = table.convert(rows, named("psi"), "rad", "rad" if is_lstchain else "deg")
        if is_on_sky:  # there, angles count from the azimuth axis
            psi = np.pi / 2 - psi
        elif telescope.is_mirrored:
            x, y, psi = -y, -x, -np.pi / 2 - psi
        usual = "deg" if is_on_sky or is_lstchain else "m"
        slope = rows[named("time_gradient", "timing_slope")]
        return np.column_stack(
            [
                rows[named("intensity")],
                x,
                y,
                in_degrees(rows, named("length"), usual) * shrink,
                in_degrees(rows, named("width"), usual) * shrink,
                psi,
                rows[named("skewness")],
                rows[named("kurtosis")],
                slope if is_on_sky else slope / deg_per_m,
                rows[named("leakage_intensity_width_2")],
            ]
        ).astype(float)

    return read
