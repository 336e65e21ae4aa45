"""Writing the events of one or more LSTs as ctapipe DL1."""

from typing import Any

import numpy as np

from gammabridge.core.arrays import ArrayBatch, Part
from gammabridge.core.events import EventBatch, Thrown
from gammabridge.instrument import frames, lst
from gammabridge.io import layout
from gammabridge.io.headers import write_provenance, write_reference_headers
from gammabridge.io.instrument_writer import write_instrument
from gammabridge.io.table_writer import OutputFile, TableWriter, in_units
from gammabridge.io.tables import TAI_MINUS_UTC_S

# ctapipe warns of each column that is missing, so these get its values for "unknown".
_UNKNOWN_IN_RUN = (
    *(
        f"corsika_{name}"
        for name in ("version", "iact_options", "bunchsize", "wlen_min", "wlen_max")
    ),
    *(f"corsika_{end}_E_{name}" for end in ("low", "high") for name in ("model", "detail")),
    *(f"prod_site_B_{name}" for name in ("total", "declination", "inclination")),
    *(f"{part}_prog_{name}" for part in ("shower", "detector") for name in ("start", "id")),
    "simtel_version",
    "atmosphere",
)
_UNKNOWN_IN_SCHEDULE = {
    "sb_type": "SchedulingBlockType",
    "observing_mode": "ObservingMode",
    "pointing_mode": "PointingMode",
}
_TIME = {"TRANSFORM": "time", "TIME_FORMAT": "ctao_high_res", "TIME_SCALE": "tai"}


def _enum(name: str) -> dict[str, Any]:
    """ctapipe stores an enum column's class by name, in pickle's notation."""
    return {"TRANSFORM": "enum", "ENUM": np.bytes_(f"cctapipe.containers\n{name}\np0\n.")}


def _high_resolution(unix_s: np.ndarray) -> np.ndarray:
    fraction, seconds = np.modf(unix_s + TAI_MINUS_UTC_S)
    return np.column_stack([seconds, fraction * 4e9]).astype(np.uint32)


def _ids(events: EventBatch) -> dict[str, np.ndarray]:
    return {"obs_id": events.obs_id.astype(np.int32), "event_id": events.event_id}


class Dl1Writer:
    """Appends batches to an open file, which one of the two `finish` methods completes."""

    def __init__(
        self, file: OutputFile, obs_id: int, provenance: dict[str, Any], positions_m: np.ndarray
    ) -> None:
        """The telescopes' ids count from one."""
        self._file, self._obs_id, self._provenance = file, np.int32(obs_id), provenance
        self._tel_ids = range(1, len(positions_m) + 1)
        trigger = {"time": _TIME, "event_type": _enum("EventType")}
        mask = {"tels_with_trigger": {"TRANSFORM": "tel_list_to_mask"}}
        self._trigger = TableWriter(file, layout.TRIGGER, None, trigger | mask)
        self._telescope_trigger = TableWriter(file, layout.TELESCOPE_TRIGGER, None, trigger)
        self._showers = shower_writer(file, layout.SHOWERS)
        self._images = self._tables(layout.IMAGES)
        self._true_images = self._tables(layout.TRUE_IMAGES)
        units = in_units(true_impact_distance="m", true_impact_distance_uncert="m")
        self._impacts = self._tables(layout.IMPACTS, units)
        write_instrument(file, positions_m)

    def _tables(self, group: str, attributes: Any = None) -> dict[int, TableWriter]:
        paths = {tel_id: layout.of_telescope(group, tel_id) for tel_id in self._tel_ids}
        return {n: TableWriter(self._file, path, None, attributes) for n, path in paths.items()}

    def append(self, array: ArrayBatch) -> None:
        events, fired = array.events(), np.zeros((len(array), len(self._tel_ids)), bool)
        for part in array.parts():
            fired[part.rows, part.tel_id - 1] = True
            if len(part.rows):
                self._append_images(part)
        time, kind = _high_resolution(events.time_s), events.event_type.astype(np.int64)
        self._trigger.append(**_ids(events), time=time, tels_with_trigger=fired, event_type=kind)
        rows, index = np.nonzero(fired)
        self._telescope_trigger.append(
            **_ids(events[rows]),
            tel_id=(index + 1).astype(np.int16),
            time=time[rows],
            event_type=kind[rows],
            n_trigger_pixels=-1,
        )
        if events.truth is not None:
            append_showers(self._showers, events)

    def _append_images(self, part: Part) -> None:
        tel_id, events = part.tel_id, part.images
        ids = {**_ids(events), "tel_id": np.int16(tel_id)}
        charge, peak_time = events.images()
        self._images[tel_id].append(**ids, image=charge, peak_time=peak_time, is_valid=True)
        if events.truth is not None:
            # ctapipe needs this table in every simulation, and marks unknown pixels with −1.
            unknown = np.full(charge.shape, -1, np.int32)
            self._true_images[tel_id].append(**ids, true_image_sum=np.int32(-1), true_image=unknown)
            impact_m = frames.impact_m(events.truth)
            self._impacts[tel_id].append(
                **ids, true_impact_distance=impact_m, true_impact_distance_uncert=np.nan
            )

    def finish_simulation(
        self,
        pointing_rad: tuple[float, float],
        source_rad: tuple[float, float],
        thrown: Thrown,
        reuse: int,
        energy_edges_tev: np.ndarray,
        thrown_histogram: np.ndarray,
    ) -> None:
        alt, az = np.float32(pointing_rad[0]), np.float32(pointing_rad[1])
        units = in_units(telescope_pointing_azimuth="rad", telescope_pointing_altitude="rad")
        for tel_id, table in self._tables(layout.FIXED_POINTING, units).items():
            table.append(
                obs_id=self._obs_id,
                tel_id=tel_id,
                telescope_pointing_azimuth=az,
                telescope_pointing_altitude=alt,
            )
        self._write_run(source_rad, thrown, reuse)
        units = in_units(bins_energy="TeV", bins_core_dist="m")
        TableWriter(self._file, layout.SHOWER_DISTRIBUTION, None, units).append(
            obs_id=self._obs_id,
            hist_id=6,  # sim_telarray's number for this histogram
            n_entries=thrown.n_showers,
            bins_energy=energy_edges_tev[None],
            bins_core_dist=np.array([[0, thrown.scatter_radius_m]]),
            histogram=thrown_histogram.astype(float)[None, :, None],
        )
        self._finish(np.degrees(pointing_rad), frame=0, span_s=np.zeros(2), is_simulation=True)

    def finish_observation(
        self,
        dec_ra_deg: np.ndarray,
        span_s: np.ndarray,
        time_s: np.ndarray,
        alt_rad: np.ndarray,
        az_rad: np.ndarray,
    ) -> None:
        """`time_s` samples the telescope's track over `span_s`, the file's start and end."""
        attributes = in_units(azimuth="rad", altitude="rad") | {"time": _TIME}
        for table in self._tables(layout.MOVING_POINTING, attributes).values():
            table.append(time=_high_resolution(time_s), azimuth=az_rad, altitude=alt_rad)
        self._finish(dec_ra_deg, frame=1, span_s=span_s, is_simulation=False)

    def _write_run(self, source_rad: tuple[float, float], thrown: Thrown, reuse: int) -> None:
        units = in_units(
            **dict.fromkeys(("energy_range_min", "energy_range_max"), "TeV"),
            **dict.fromkeys(("min_alt", "max_alt", "min_az", "max_az"), "rad"),
            **dict.fromkeys(("min_viewcone_radius", "max_viewcone_radius"), "deg"),
            **dict.fromkeys(("min_scatter_range", "max_scatter_range", "prod_site_alt"), "m"),
            **dict.fromkeys(("prod_site_B_declination", "prod_site_B_inclination"), "rad"),
            **dict.fromkeys(("corsika_wlen_min", "corsika_wlen_max"), "nm"),
            prod_site_B_total="uT",
        )
        TableWriter(self._file, layout.RUNS, None, units).append(
            obs_id=self._obs_id,
            run_number=self._obs_id,
            energy_range_min=thrown.energy_min_tev,
            energy_range_max=thrown.energy_max_tev,
            spectral_index=thrown.spectral_index,
            n_showers=thrown.n_showers // reuse,
            shower_reuse=reuse,
            **dict.fromkeys(("min_alt", "max_alt"), source_rad[0]),
            **dict.fromkeys(("min_az", "max_az"), source_rad[1]),
            diffuse=int(thrown.viewcone_deg > 0),
            min_viewcone_radius=0.0,
            max_viewcone_radius=thrown.viewcone_deg,
            min_scatter_range=0.0,
            max_scatter_range=thrown.scatter_radius_m,
            core_pos_mode=1,
            prod_site_alt=lst.SITE_HEIGHT_M,
            **dict.fromkeys(_UNKNOWN_IN_RUN, np.nan),
        )

    def _finish(
        self, lat_lon_deg: np.ndarray, frame: int, span_s: np.ndarray, is_simulation: bool
    ) -> None:
        block = {"sb_id": np.uint64(self._obs_id), "producer_id": np.bytes_("gammabridge")}
        attributes = in_units(
            subarray_pointing_lat="deg",
            subarray_pointing_lon="deg",
            actual_duration="s",
            scheduled_duration="s",
        ) | {"subarray_pointing_frame": _enum("CoordinateFrameType"), "actual_start_time": _TIME}
        attributes |= {"state": _enum("ObservationBlockState"), "scheduled_start_time": _TIME}
        path = "/configuration/observation/observation_block"
        TableWriter(self._file, path, None, attributes).append(
            obs_id=np.uint64(self._obs_id),
            **block,
            subarray_pointing_lat=lat_lon_deg[0],
            subarray_pointing_lon=lat_lon_deg[1],
            subarray_pointing_frame=frame,
            state=-1,
            **dict.fromkeys(
                ("actual_start_time", "scheduled_start_time"), _high_resolution(span_s[:1])
            ),
            **dict.fromkeys(("actual_duration", "scheduled_duration"), span_s[1] - span_s[0]),
        )
        enums = {column: _enum(name) for column, name in _UNKNOWN_IN_SCHEDULE.items()}
        path = "/configuration/observation/scheduling_block"
        TableWriter(self._file, path, None, enums).append(**block, **dict.fromkeys(enums, -1))
        write_provenance(self._file, self._provenance)
        write_reference_headers(
            self._file, self._provenance, "DL1_IMAGES", is_simulation, int(self._obs_id)
        )


def shower_writer(file: OutputFile, path: str) -> TableWriter:
    units = in_units(
        true_energy="TeV", true_alt="deg", true_az="deg", true_core_x="m", true_core_y="m"
    )
    units |= in_units(true_h_first_int="m", true_x_max="g cm-2", true_starting_grammage="g cm-2")
    return TableWriter(file, path, None, units)


def append_showers(table: TableWriter, events: EventBatch) -> None:
    truth = events.labels()
    table.append(
        **_ids(events),
        true_energy=truth.energy_tev.astype(float),
        true_alt=np.degrees(truth.alt_rad, dtype=float),
        true_az=np.degrees(truth.az_rad, dtype=float),
        true_core_x=truth.core_north_m.astype(float),
        true_core_y=truth.core_west_m.astype(float),
        true_shower_primary_id=truth.particle.astype(np.int64),
        **dict.fromkeys(("true_h_first_int", "true_x_max", "true_starting_grammage"), np.nan),
    )
