"""Named methods, imported when first used."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from gammabridge.core.errors import GammabridgeError, suggest


class Registry:
    """Maps names to objects: the built-in ones, and those of the entry-point group."""

    def __init__(self, kind: str, group: str, built_in: dict[str, str]) -> None:
        self.kind = kind
        self.group = group
        self._entries: dict[str, Any] = {
            name: EntryPoint(name, path, group) for name, path in built_in.items()
        }

    def register(self, name: str, method: Any) -> None:
        self._entries[name] = method

    def names(self) -> list[str]:
        return list(self._with_plugins())

    def __getitem__(self, name: str) -> Any:
        # Scanning the installed packages is slow, so only names that are not ours pay for it.
        entry = self._entries.get(name) or self._with_plugins().get(name)
        if entry is None:
            raise GammabridgeError(f"Unknown {self.kind} '{name}'. {suggest(name, self.names())}")
        return entry.load() if isinstance(entry, EntryPoint) else entry

    def _with_plugins(self) -> dict[str, Any]:
        plugins = {entry.name: entry for entry in entry_points(group=self.group)}
        return self._entries | {name: e for name, e in plugins.items() if name not in self._entries}
