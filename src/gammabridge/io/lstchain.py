"""Reading lstchain's layout: one telescope, and one parameter row for each event."""

from dataclasses import replace

import h5py
import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import SHOWER, EventBatch, Truth
from gammabridge.io import layout
from gammabridge.io.cameras import Telescope, read_telescopes
from gammabridge.io.joins import interpolate_pointing
from gammabridge.io.monitoring import Monitoring
from gammabridge.io.parameters import parameter_reader
from gammabridge.io.stream import TelescopeStream
from gammabridge.io.tables import Table

_TRUTH_UNITS = {
    "mc_energy": "TeV",
    "mc_alt": "rad",
    "mc_az": "rad",
    "mc_core_x": "m",
    "mc_core_y": "m",
}


def read_streams(file: h5py.File) -> list[TelescopeStream]:
    parameters = Table(file, layout.LST_PARAMETERS)
    telescope = telescope_of(file, parameters)
    header = read_header(parameters, telescope)
    monitored = Monitoring(file, header).of_run
    if layout.LST_IMAGES in file and (len(file[layout.LST_IMAGES]) or not len(parameters)):
        table, reader = Table(file, layout.LST_IMAGES), None
    else:
        table, reader = parameters, parameter_reader(parameters, telescope)
    return [TelescopeStream(telescope.tel_id, header, table, reader, monitored)]


def telescope_of(file: h5py.File, parameters: Table) -> Telescope:
    telescopes = read_telescopes(file)
    first = parameters.rows(0, 1)
    if len(first) and "tel_id" in parameters and first["tel_id"][0] in telescopes:
        return telescopes[first["tel_id"][0]]
    for telescope in telescopes.values():
        if telescope.camera.name.startswith("LST"):
            return telescope
    raise GammabridgeError(f"{file.filename} describes no LST in {layout.LAYOUT}.")


def read_header(table: Table, telescope: Telescope) -> EventBatch:
    clock = [name for name in ("dragon_time", "trigger_time") if name in table][:1]
    optional = [name for name in ("event_type", "mc_type", *_TRUTH_UNITS) if name in table]
    columns = table.columns("obs_id", "event_id", "alt_tel", "az_tel", *clock, *optional)
    time_s = columns[clock[0]] if clock else np.zeros(len(table))
    alt, az = (table.convert(columns, name, "rad") for name in ("alt_tel", "az_tel"))
    _fill_pointing_gaps(columns["obs_id"], time_s, alt, az)
    header = EventBatch(
        obs_id=columns["obs_id"],
        event_id=columns["event_id"],
        event_type=columns.get("event_type", np.full(len(table), SHOWER)).astype(np.uint8),
        time_s=time_s,
        pointing_alt_rad=alt,
        pointing_az_rad=az,
        camera=telescope.camera,
    )
    if "mc_energy" not in table or not (columns["mc_energy"] > 0).all():
        return header
    energy, true_alt, true_az, north, west = (
        table.convert(columns, name, unit).astype(np.float32) for name, unit in _TRUTH_UNITS.items()
    )
    particle = columns[table.first_of("mc_type")].astype(np.int16)
    core = ground_offsets(north, west, telescope)
    return replace(header, truth=Truth(particle, energy, true_alt, true_az, *core))


def ground_offsets(north_m: np.ndarray, west_m: np.ndarray, telescope: Telescope) -> np.ndarray:
    """(3, event): points on the ground, as seen from the telescope."""
    ground = np.stack([north_m, west_m, np.zeros_like(north_m)])
    return (ground - telescope.position_m[:, None]).astype(np.float32)


def _fill_pointing_gaps(
    obs_id: np.ndarray, time_s: np.ndarray, alt: np.ndarray, az: np.ndarray
) -> None:
    """Each run fills its own gaps: between runs the telescope slews."""
    is_gap = ~np.isfinite(alt + az)
    for run in np.unique(obs_id[is_gap]):
        known, gaps = (obs_id == run) & ~is_gap, (obs_id == run) & is_gap
        alt[gaps], az[gaps] = interpolate_pointing(
            time_s[gaps], time_s[known], alt[known], az[known]
        )
