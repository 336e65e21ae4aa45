"""What made an output, when, and from what."""

import hashlib
import json
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

_SAMPLE_BYTES = 1 << 20


@cache
def software_version() -> str:
    return version("gammabridge")


def provenance(command: str, **details: Any) -> dict[str, Any]:
    return {
        "software": f"gammabridge {software_version()}",
        "command": command,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        **details,
    }


def describe_file(path: Path) -> dict[str, Any]:
    """Name, size and a fingerprint of both ends: reading a whole subrun would cost seconds."""
    size = path.stat().st_size
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_SAMPLE_BYTES))
        file.seek(max(size - _SAMPLE_BYTES, 0))
        digest.update(file.read())
    return {"name": path.name, "bytes": size, "fingerprint": digest.hexdigest()[:16]}


def digest_of(description: Any) -> str:
    """A short name for anything that JSON can hold, equal for equal content."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]
