"""Describing simulated LSTs in ctapipe's instrument tables."""

import numpy as np

from gammabridge.instrument import lst
from gammabridge.io import layout
from gammabridge.io.table_writer import OutputFile, TableWriter, in_units


def write_instrument(file: OutputFile, positions_m: np.ndarray) -> None:
    camera, name = lst.lst_camera(), np.bytes_("LST")
    site = {f"reference_itrs_{axis}": m for axis, m in zip("xyz", lst.SITE_ITRS_M, strict=True)}
    position = dict.fromkeys(("pos_x", "pos_y", "pos_z"), "m")
    subarray = "LST-1" if len(positions_m) == 1 else "LSTs"
    attributes = {"TAB_VER": "2.0", "SUBARRAY": subarray, "name": subarray, **site}
    TableWriter(file, layout.LAYOUT, attributes, in_units(**position)).append(
        tel_id=np.arange(1, len(positions_m) + 1, dtype=np.uint16),
        name=name,
        type=name,
        **dict(zip(position, positions_m.T, strict=True)),
        camera_name=np.bytes_(camera.name),
        optics_name=name,
        camera_index=0,
        optics_index=0,
        tel_description=np.bytes_("LST_LST_LSTCam"),
    )
    units = in_units(mirror_area="m**2", equivalent_focal_length="m", effective_focal_length="m")
    TableWriter(file, layout.OPTICS, {"TAB_VER": "4.0"}, units).append(
        optics_name=name,
        size_type=name,
        reflector_shape=np.bytes_("PARABOLIC"),
        mirror_area=camera.mirror_area_m2,
        n_mirrors=1,
        n_mirror_tiles=lst.MIRROR_TILES,
        equivalent_focal_length=lst.NOMINAL_FOCAL_LENGTH_M,
        effective_focal_length=camera.focal_length_m,
    )
    attributes = {"TAB_VER": "2.0", "CAM_ID": camera.name, "CAM_ROT": 0.0, "PIX_TYPE": "hexagon"}
    attributes["PIX_ROT"] = lst.PIXEL_ROTATION_DEG
    units = in_units(pix_x="m", pix_y="m", pix_area="m**2")
    TableWriter(file, f"{layout.CAMERAS}/geometry_0", attributes, units).append(
        pix_id=np.arange(camera.n_pixels),
        pix_x=camera.pixel_x_m,
        pix_y=camera.pixel_y_m,
        pix_area=np.sqrt(3) / 2 * lst.PIXEL_SPACING_M**2,
    )
    step_ns = 0.125
    time_ns = np.arange(0, 20, step_ns)
    attributes = {"TAB_VER": "3.0", "CAM_ID": camera.name, "NCHAN": 1, "NPIXELS": camera.n_pixels}
    attributes |= {"NSAMPLES": lst.SAMPLES, "REFWIDTH": step_ns, "SAMPFREQ": 1.0}
    units = in_units(reference_pulse_sample_time="ns")
    TableWriter(file, f"{layout.CAMERAS}/readout_0", attributes, units).append(
        reference_pulse_shape_channel0=lst.pulse_shape(time_ns - 6),
        reference_pulse_sample_time=time_ns,
    )
