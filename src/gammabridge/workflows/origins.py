"""Finding again the simulations that a model learned from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.provenance import describe_file
from gammabridge.reconstruction.model_file import ModelFile
from gammabridge.simulation.config import Production
from gammabridge.workflows.simulate import arrays_with_progress, simulation_run


def located(path: Path) -> dict[str, Any]:
    return describe_file(path) | {"folder": str(path.absolute().parent)}


def source_of(model: ModelFile) -> list[Path] | list[Production]:
    """Its files, where they were or beside the model, or the productions of a study."""
    recorded = model.header["provenance"].get("source", [])
    parts = recorded["parts"] if isinstance(recorded, dict) else recorded
    if parts and all("beam" in part for part in parts):
        return [Production.parse(part, str(model.path)) for part in parts]
    return [_find(part, model.path) for part in parts]


def simulated_again(productions: list[Production], most: int | None) -> Iterator[ArrayBatch]:
    """The start of each production, with about `most` events in all if that is given."""
    share = min(most / sum(production.events for production in productions), 1) if most else 1
    for production in productions:
        events = max(round(share * production.events), 1)
        run = simulation_run(production.model_copy(update={"events": events}))
        yield from arrays_with_progress(run)


def _find(part: dict[str, Any], model: Path) -> Path:
    name = Path(part["name"]).name
    for path in (Path(part.get("folder", ".")) / name, model.parent / name):
        if path.is_file() and describe_file(path)["fingerprint"] == part["fingerprint"]:
            return path
    raise GammabridgeError(
        f"{model} learned from {name}, which has moved or changed. Adapting needs simulated gammas "
        "and protons to go on with: name them with --source."
    )
