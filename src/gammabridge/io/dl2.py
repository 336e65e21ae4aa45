"""Reading DL2 of either family."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import EventBatch, Predictions, Thrown, Truth
from gammabridge.core.files import PathLike, existing_file
from gammabridge.instrument import lst
from gammabridge.io import layout, lstchain
from gammabridge.io.cameras import read_site, read_telescopes
from gammabridge.io.ctapipe import ArrayEvents
from gammabridge.io.dl1 import read_provenance, read_thrown
from gammabridge.io.tables import Table, open_hdf5, reading


@dataclass(frozen=True)
class Dl2:
    path: Path
    family: str
    header: EventBatch  # row for row with the predictions
    predictions: Predictions
    thrown: list[Thrown]
    provenance: dict[str, Any]
    site_m: tuple[float, float, float]

    @property
    def truth(self) -> Truth | None:
        return self.header.truth

    @property
    def model_checksum(self) -> str:
        """Empty for other programs' files."""
        return str(self.provenance.get("model", {}).get("sha256", ""))

    @property
    def origin(self) -> dict[str, Any]:
        """The provenance of the DL1 file."""
        return dict(self.provenance.get("input", {}).get("provenance", {}))


def read_dl2(path: PathLike) -> Dl2:
    file_path = existing_file(path)
    with open_hdf5(file_path) as file, reading(file_path):
        if layout.LST_DL2 in file:
            family, found = "lstchain", _read_lstchain(file)
        elif layout.dl2_table("energy") in file:
            family, found = "ctapipe", _read_ctapipe(file)
        else:
            raise GammabridgeError(
                f"{file_path} holds no reconstructed events. Run 'gammabridge predict' on it first."
            )
        site = lst.SITE_ITRS_M if family == "lstchain" else read_site(file)
        return Dl2(file_path, family, *found, read_thrown(file), read_provenance(file), site)


def _read_lstchain(file: h5py.File) -> tuple[EventBatch, Predictions]:
    table = Table(file, layout.LST_DL2)
    intensity = table.first_of(layout.LST_INTENSITY, "intensity")
    columns = table.columns("reco_energy", "reco_alt", "reco_az", "gammaness", intensity)
    header = lstchain.read_header(table, lstchain.telescope_of(file, table))
    return header, Predictions(*columns.values(), **_optional_columns(table))


def _optional_columns(*tables: Table) -> dict[str, np.ndarray]:
    names = {f"{layout.PREFIX}_{c}": name for name, (_, c) in layout.OPTIONAL_COLUMNS.items()}
    found = (table.columns(*own) for table in tables if (own := names.keys() & table.names))
    return {names[column]: values for columns in found for column, values in columns.items()}


def _read_ctapipe(file: h5py.File) -> tuple[EventBatch, Predictions]:
    def read(kind: str, *names: str) -> list[np.ndarray]:
        table = Table(file, layout.dl2_table(kind))
        return list(table.columns(*(f"{layout.PREFIX}_{name}" for name in names)).values())

    alt, az, intensity, took_part = read("geometry", "alt", "az", "average_intensity", "telescopes")
    (energy,), (gammaness,) = read("energy", "energy"), read("classification", "prediction")
    kinds = "energy", "geometry", "classification"
    optional = _optional_columns(*(Table(file, layout.dl2_table(kind)) for kind in kinds))
    predictions = Predictions(
        energy, np.radians(alt), np.radians(az), gammaness, intensity, **optional
    )
    # An event that only other telescopes saw is not this model's failure.
    rows = np.flatnonzero(took_part.any(axis=1))
    telescopes = read_telescopes(file)
    busiest = telescopes[sorted(telescopes)[took_part.sum(axis=0).argmax()]]
    return ArrayEvents(file).header(rows, busiest), predictions[rows]
