"""Reading DL2 of either family."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.events import Predictions, Thrown, Truth
from gammabridge.core.files import PathLike, existing_file
from gammabridge.io import layout, lstchain
from gammabridge.io.cameras import read_telescopes
from gammabridge.io.ctapipe import ArrayEvents
from gammabridge.io.dl1 import read_provenance, read_thrown
from gammabridge.io.tables import Table, open_hdf5, reading


@dataclass(frozen=True)
class Dl2:
    path: Path
    family: str
    predictions: Predictions
    truth: Truth | None
    thrown: list[Thrown]
    provenance: dict[str, Any]


def read_dl2(path: PathLike) -> Dl2:
    file_path = existing_file(path)
    with open_hdf5(file_path) as file, reading(file_path):
        if layout.LST_DL2 in file:
            family, (predictions, truth) = "lstchain", _read_lstchain(file)
        elif layout.dl2_table("energy") in file:
            family, (predictions, truth) = "ctapipe", _read_ctapipe(file)
        else:
            raise GammabridgeError(
                f"{file_path} holds no reconstructed events. Run 'gammabridge predict' on it first."
            )
        return Dl2(file_path, family, predictions, truth, read_thrown(file), read_provenance(file))


def _read_lstchain(file: h5py.File) -> tuple[Predictions, Truth | None]:
    table = Table(file, layout.LST_DL2)
    columns = table.columns("reco_energy", "reco_alt", "reco_az", "gammaness", "intensity")
    header = lstchain.read_header(table, lstchain.telescope_of(file, table))
    return Predictions(*columns.values()), header.truth


def _read_ctapipe(file: h5py.File) -> tuple[Predictions, Truth | None]:
    def read(kind: str, *names: str) -> list[np.ndarray]:
        table = Table(file, layout.dl2_table(kind))
        return list(table.columns(*(f"{layout.PREFIX}_{name}" for name in names)).values())

    alt, az, intensity, telescopes = read(
        "geometry", "alt", "az", "average_intensity", "telescopes"
    )
    (energy,), (gammaness,) = read("energy", "energy"), read("classification", "prediction")
    predictions = Predictions(energy, np.radians(alt), np.radians(az), gammaness, intensity)
    # An event that only other telescopes saw is not this model's failure.
    rows = np.flatnonzero(telescopes.any(axis=1))
    first_telescope = next(iter(read_telescopes(file).values()))
    return predictions[rows], ArrayEvents(file).truth(rows, first_telescope)
