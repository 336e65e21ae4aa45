"""Reading ctapipe's layout, data models 1 to 7: many telescopes, joined by event ids."""

import h5py
import numpy as np

from gammabridge.core.events import SHOWER, EventBatch, Truth
from gammabridge.io import layout
from gammabridge.io.cameras import Telescope, read_telescopes
from gammabridge.io.joins import EventIndex, interpolate_pointing
from gammabridge.io.lstchain import ground_offsets
from gammabridge.io.parameters import parameter_reader
from gammabridge.io.stream import TelescopeStream
from gammabridge.io.tables import Table

IDS = ("obs_id", "event_id")
_TRUTH_UNITS = {
    "true_energy": ("TeV", "TeV"),
    "true_alt": ("rad", "deg"),
    "true_az": ("rad", "deg"),
    "true_core_x": ("m", "m"),
    "true_core_y": ("m", "m"),
}


class ArrayEvents:
    """The file's trigger rows, and their simulated showers if it has them."""

    def __init__(self, file: h5py.File) -> None:
        self._file, trigger = file, Table(file, layout.TRIGGER)
        optional = ["event_type"] if "event_type" in trigger else []
        columns = trigger.columns(*IDS, "time", *optional)
        self.ids = {name: columns[name] for name in IDS}
        self.event_type = columns.get("event_type", np.full(len(trigger), SHOWER)).astype(np.uint8)
        self.time_s = trigger.unix_time_s(columns, "time")
        self.index = EventIndex(self.ids["obs_id"], self.ids["event_id"], file.filename)
        self._showers = self._read_showers(file) if layout.SHOWERS in file else None

    def header(self, rows: np.ndarray, telescope: Telescope) -> EventBatch:
        """These events, as that telescope pointed."""
        obs_id, time_s = self.ids["obs_id"][rows], self.time_s[rows]
        return EventBatch(
            obs_id,
            self.ids["event_id"][rows],
            self.event_type[rows],
            time_s,
            *_pointing(self._file, telescope.tel_id, obs_id, time_s),
            camera=telescope.camera,
            truth=self._truth(rows, telescope),
        )

    def _truth(self, rows: np.ndarray, telescope: Telescope) -> Truth | None:
        if self._showers is None:
            return None
        particle, energy, alt, az, north, west = (column[rows] for column in self._showers)
        return Truth(particle, energy, alt, az, *ground_offsets(north, west, telescope))

    def _read_showers(self, file: h5py.File) -> list[np.ndarray]:
        table = Table(file, layout.SHOWERS)
        columns = table.columns(*IDS, "true_shower_primary_id", *_TRUTH_UNITS)
        index = EventIndex(columns["obs_id"], columns["event_id"], file.filename)
        rows = index.find_all(self.ids, layout.SHOWERS)
        values = (table.convert(columns, name, *units) for name, units in _TRUTH_UNITS.items())
        particle = columns["true_shower_primary_id"][rows].astype(np.int16)
        return [particle, *(column[rows].astype(np.float32) for column in values)]


def read_streams(file: h5py.File) -> list[TelescopeStream]:
    array = ArrayEvents(file)
    triggers = Table(file, layout.TELESCOPE_TRIGGER).columns(*IDS, "tel_id")
    streams = []
    for tel_id, telescope in read_telescopes(file).items():
        images, parameters = (
            layout.of_telescope(group, tel_id) for group in (layout.IMAGES, layout.PARAMETERS)
        )
        if images in file:
            table, reader = Table(file, images), None
        elif parameters in file:
            table = Table(file, parameters)
            reader = parameter_reader(table, telescope)
        else:
            continue
        ids = {name: triggers[name][triggers["tel_id"] == tel_id] for name in IDS}
        header = array.header(array.index.find_all(ids, layout.TRIGGER), telescope)
        streams.append(TelescopeStream(tel_id, header, table, reader))
    return streams


def _pointing(
    file: h5py.File, tel_id: int, obs_id: np.ndarray, time_s: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    for group in (layout.MOVING_POINTING, layout.FIXED_POINTING, layout.OLD_MOVING_POINTING):
        if layout.of_telescope(group, tel_id) not in file:
            continue
        table = Table(file, layout.of_telescope(group, tel_id))
        rows = table.rows()
        alt, az = (
            table.convert(rows, table.first_of(name, f"telescope_pointing_{name}"), "rad")
            for name in ("altitude", "azimuth")
        )
        if group != layout.FIXED_POINTING:
            known_s = table.unix_time_s(rows, table.first_of("time", "telescopetrigger_time"))
            return interpolate_pointing(time_s, known_s, alt, az)
        runs, run_of_event = np.unique(obs_id, return_inverse=True)
        by_run = dict(zip(rows["obs_id"].tolist(), zip(alt, az, strict=True), strict=True))
        pointings = np.array([by_run.get(run, (np.nan, np.nan)) for run in runs.tolist()])
        alt, az = pointings.reshape(-1, 2)[run_of_event].T
        return alt, az
    return np.full(len(obs_id), np.nan), np.full(len(obs_id), np.nan)
