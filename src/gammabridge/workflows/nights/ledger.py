"""What a night's folder already holds, and what each part was made from."""

import json
from pathlib import Path
from typing import Any

from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import write_json
from gammabridge.core.provenance import describe_file, digest_of, software_version

LEDGER = ".night.json"

_FORMAT = 1


def identity(path: Path) -> dict[str, Any]:
    """The fingerprint covers only a file's ends, so its time of change counts too."""
    return describe_file(path) | {"modified_ns": path.stat().st_mtime_ns}


class Ledger:
    """An entry is written after its output and dropped before that changes, so a kill is safe."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / LEDGER
        self._entries: dict[str, Any] = {}
        if self._path.exists():
            try:
                self._entries = dict(json.loads(self._path.read_bytes())["outputs"])
            except (ValueError, KeyError, TypeError):
                raise GammabridgeError(
                    f"{self._path} is damaged. Delete it, and run again with --overwrite."
                ) from None
        self._save()

    def facts(self, output: Path, inputs: object) -> Any:
        """What was noted of `output`, or None unless it is there and made from these `inputs`."""
        entry = self._entries.get(self._key(output), {})
        is_there = output.is_file() and entry.get("bytes") == output.stat().st_size
        return entry["facts"] if is_there and entry["inputs"] == self._digest(inputs) else None

    def begin(self, *outputs: Path) -> None:
        self._entries |= {self._key(output): {} for output in outputs}
        self._save()

    def finish(self, output: Path, inputs: object, facts: object) -> None:
        entry = {"inputs": self._digest(inputs), "bytes": output.stat().st_size, "facts": facts}
        self._entries[self._key(output)] = entry
        self._save()

    def remove_others(self, folder: Path, wanted: set[Path]) -> None:
        """Of the files that `night` itself wrote into `folder`."""
        for path in [
            folder / Path(key).name for key in self._entries if (self.folder / key).parent == folder
        ]:
            if path not in wanted:
                path.unlink(missing_ok=True)
                del self._entries[self._key(path)]
        self._save()

    def _key(self, output: Path) -> str:
        return output.relative_to(self.folder).as_posix()

    def _digest(self, inputs: object) -> str:
        return digest_of([inputs, software_version()])

    def _save(self) -> None:
        write_json(self._path, {"format": _FORMAT, "outputs": self._entries})
