"""Writing DL2 in the family of the DL1 file that it comes from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gammabridge.core.arrays import ARRAY
from gammabridge.core.events import Predictions
from gammabridge.io import layout
from gammabridge.io.cameras import read_telescopes
from gammabridge.io.ctapipe import ArrayEvents
from gammabridge.io.dl1 import Dl1File
from gammabridge.io.headers import write_provenance, write_reference_headers
from gammabridge.io.table_writer import OutputFile, TableWriter, create_hdf5, in_units
from gammabridge.io.tables import Table

# Everything else in the input is kept: configuration, triggers, monitoring, thrown showers.
_BULK = {
    "/r0",
    "/r1",
    "/dl0/event",
    "/dl1/event/telescope/image",
    layout.IMAGES,
    layout.LST_PARAMETERS,
    layout.LST_DL2,
    layout.TRUE_IMAGES,
}
_KINDS = ("energy", "geometry", "classification")


def write_dl2(
    path: Path,
    dl1: Dl1File,
    predictions: Mapping[int, Predictions],
    provenance: dict[str, Any],
    drop_invalid: bool = False,
) -> None:
    """`predictions` has a row for each header row of each reconstructed telescope, and under
    `ARRAY` one for each array event.

    `drop_invalid` is for lstchain's family only: ctapipe needs every row.
    """
    ours = {layout.dl2_table(kind) for kind in _KINDS}
    ours |= {layout.dl2_table(kind, 0).rpartition("/")[0] for kind in _KINDS}
    with create_hdf5(path) as file:
        _copy_except(dl1.hdf5, file, _BULK | ours)
        if dl1.family == "lstchain":
            _write_lstchain(file, dl1, next(iter(predictions.values())), drop_invalid)
        else:
            _write_ctapipe(file, dl1, predictions)
            levels = "DL1_PARAMETERS,DL2" if layout.PARAMETERS in file else "DL2"
            write_reference_headers(file, provenance, levels, layout.SHOWERS in file, 0)
        write_provenance(file, provenance)


def _copy_except(source: h5py.Group, target: h5py.Group, left_out: set[str]) -> None:
    _copy_attributes(source, target)
    for name in source:
        path = f"{source.name.rstrip('/')}/{name}"
        if path in left_out:
            continue
        if any(other.startswith(f"{path}/") for other in left_out):
            _copy_except(source[name], target.create_group(name), left_out)
            if not len(target[name]):  # ctapipe takes a group for a promise of its tables
                del target[name]
        else:
            source.copy(name, target)


def _copy_attributes(source: h5py.HLObject, target: h5py.HLObject) -> None:
    for name in source.attrs:
        if not name.endswith("_FILL") and name != "NROWS":
            target.attrs.create(name, source.attrs[name], dtype=source.attrs.get_id(name).dtype)


def _write_lstchain(
    file: OutputFile, dl1: Dl1File, predictions: Predictions, drop_invalid: bool
) -> None:
    header = dl1.streams[0].header
    parameters = Table(dl1.hdf5, layout.LST_PARAMETERS)
    added = {
        "alt_tel": header.pointing_alt_rad,  # with its gaps filled
        "az_tel": header.pointing_az_rad,
        "reco_energy": predictions.energy_tev,
        "reco_alt": predictions.alt_rad,
        "reco_az": predictions.az_rad,
        "gammaness": predictions.gammaness,
        # The file's own is from another cleaning than the one that a response is cut on.
        layout.LST_INTENSITY: predictions.intensity_pe,
    }
    optional = _optional_columns(predictions)
    added |= {f"{layout.PREFIX}_{name}": values for (_, name), values in optional.items()}
    if "dragon_time" in parameters and "delta_t" not in parameters:
        added["delta_t"] = np.diff(header.time_s, prepend=header.time_s[:1])
    units = in_units(alt_tel="rad", az_tel="rad", reco_energy="TeV", reco_alt="rad", reco_az="rad")
    units |= _error_units(layout.PREFIX)
    table = TableWriter(file, layout.LST_DL2, None, units)
    start, is_valid = 0, predictions.is_valid
    for piece in parameters.pieces():
        rows = slice(start, start + len(piece))
        columns = {name: piece[name] for name in parameters.names}
        columns |= {name: values[rows].astype(float) for name, values in added.items()}
        kept = is_valid[rows] if drop_invalid else slice(None)
        table.append(**{name: values[kept] for name, values in columns.items()})
        start = rows.stop
    written = dict(file[layout.LST_DL2].attrs)
    _copy_attributes(parameters.dataset, file[layout.LST_DL2])
    file[layout.LST_DL2].attrs.update({key: written[key] for key in written if "UNIT" in key})


def _write_ctapipe(file: OutputFile, dl1: Dl1File, predictions: Mapping[int, Predictions]) -> None:
    array = ArrayEvents(dl1.hdf5)
    tel_ids = sorted(read_telescopes(dl1.hdf5))
    took_part = np.zeros((len(array.time_s), len(tel_ids)), bool)
    for stream in dl1.streams:
        if stream.tel_id in predictions:
            ids = {"obs_id": stream.header.obs_id, "event_id": stream.header.event_id}
            _write_tables(file, ids, predictions[stream.tel_id], stream.tel_id, {})
            took_part[array.index.find(ids), tel_ids.index(stream.tel_id)] = True
    _write_tables(file, array.ids, predictions[ARRAY], None, {"telescopes": took_part})


def _optional_columns(predictions: Predictions) -> dict[tuple[str, str], np.ndarray]:
    given = predictions.columns()
    return {place: given[name] for name, place in layout.OPTIONAL_COLUMNS.items() if name in given}


def _error_units(prefix: str) -> dict[str, dict[str, str]]:
    angles = (column for name, (_, column) in layout.OPTIONAL_COLUMNS.items() if "_deg" in name)
    return in_units(**{f"{prefix}_{column}": "deg" for column in angles})


def _write_tables(
    file: OutputFile,
    ids: dict[str, np.ndarray],
    predictions: Predictions,
    tel_id: int | None,
    shared: dict[str, np.ndarray],
) -> None:
    values = {
        "energy": {"energy": predictions.energy_tev},
        "geometry": {
            "alt": np.degrees(predictions.alt_rad),
            "az": np.degrees(predictions.az_rad),
            "average_intensity": predictions.intensity_pe,
        },
        "classification": {"prediction": predictions.gammaness},
    }
    for (kind, name), column in _optional_columns(predictions).items():
        values[kind][name] = column
    if predictions.energy_error is not None:  # ctapipe's own column, which has no side
        values["energy"]["energy_uncert"] = predictions.energy_tev * predictions.energy_error
    prefix = layout.PREFIX if tel_id is None else f"{layout.PREFIX}_tel"
    keys = ids if tel_id is None else {**ids, "tel_id": np.int16(tel_id)}
    attributes = in_units(
        **{f"{prefix}_energy": "TeV", f"{prefix}_alt": "deg", f"{prefix}_az": "deg"}
    )
    attributes |= _error_units(prefix) | in_units(**{f"{prefix}_energy_uncert": "TeV"})
    attributes[f"{prefix}_telescopes"] = {"TRANSFORM": "tel_list_to_mask"}
    for kind in _KINDS:
        columns = {name: column.astype(float) for name, column in values[kind].items()}
        columns |= {"is_valid": predictions.is_valid, **shared}
        TableWriter(file, layout.dl2_table(kind, tel_id), None, attributes).append(
            **keys, **{f"{prefix}_{name}": column for name, column in columns.items()}
        )
