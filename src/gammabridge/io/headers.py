"""The root attributes of the files that we write."""

import json
import uuid
from typing import Any

import h5py

from gammabridge.core.provenance import software_version
from gammabridge.io import layout
from gammabridge.io.table_writer import set_attributes

DATA_MODEL_VERSION = "v7.1.0"


def write_provenance(file: h5py.File, provenance: dict[str, Any]) -> None:
    set_attributes(file, {layout.PROVENANCE: json.dumps(provenance)})


def write_reference_headers(
    file: h5py.File, provenance: dict[str, Any], levels: str, is_simulation: bool, obs_id: int
) -> None:
    """CTAO's reference metadata. What an input said of its contact and instrument is kept."""
    created = provenance["created"][:19].replace("T", " ") + ".000"
    inherited = {
        "REFERENCE VERSION": "1",
        "CONTACT NAME": "unknown",
        "CONTACT EMAIL": "unknown",
        "CONTACT ORGANIZATION": "unknown",
        "INSTRUMENT SITE": "Other",
        "INSTRUMENT CLASS": "Other",
        "INSTRUMENT ID": "LST-1",
        "PROCESS TYPE": "Simulation" if is_simulation else "Observation",
        "PROCESS ID": str(obs_id),
        "PRODUCT DATA ASSOCIATION": "Subarray",
        "PRODUCT DATA CATEGORY": "Sim" if is_simulation else "Other",
        "PRODUCT DATA MODEL NAME": "ASWG",
        "PRODUCT DATA MODEL VERSION": DATA_MODEL_VERSION,
        "PRODUCT FORMAT": "hdf5",
    }
    own = {
        "PRODUCT DESCRIPTION": f"gammabridge {provenance['command']}",
        "PRODUCT DATA LEVELS": levels,
        "PRODUCT CREATION TIME": created,
        "PRODUCT ID": str(uuid.uuid4()),
        "ACTIVITY NAME": f"gammabridge {provenance['command']}",
        "ACTIVITY TYPE": "software",
        "ACTIVITY ID": str(uuid.uuid4()),
        "ACTIVITY START TIME": created,
        "ACTIVITY STOP TIME": created,
        "ACTIVITY SOFTWARE NAME": "gammabridge",
        "ACTIVITY SOFTWARE VERSION": software_version(),
    }
    missing = {key: value for key, value in inherited.items() if f"CTA {key}" not in file.attrs}
    set_attributes(file, {f"CTA {key}": value for key, value in (missing | own).items()})
