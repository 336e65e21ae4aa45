"""`simulate`: labelled events, or a night of unlabelled ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.cluster import Scheduler, connected
from gammabridge.core.config import Config
from gammabridge.core.errors import GammabridgeError, suggest
from gammabridge.core.files import PathLike, claim_output
from gammabridge.core.progress import progress_bar
from gammabridge.core.provenance import provenance
from gammabridge.image.array_light import mean_intensity_pe
from gammabridge.io.dl1_writer import Dl1Writer
from gammabridge.io.table_writer import create_hdf5
from gammabridge.simulation.config import Beam, Conditions, Particle, Production
from gammabridge.simulation.run import THROWN_ENERGY_EDGES_TEV, Selection, SimulationRun


def simulate(
    kind: str,
    *,
    out: PathLike,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    **options: Any,
) -> Path:
    """Write simulated events as ctapipe DL1, and return the file, or for `night` the folder.

    `kind` is gamma, gamma-diffuse, proton or night. `options` are those of the command, such as
    `events`, `seed`, `zenith_deg` and `nsb`. With a `scheduler`, Dask's workers throw the showers.
    """
    with connected(scheduler):
        return _simulate(kind, out, overwrite, options)


def _simulate(kind: str, out: PathLike, overwrite: bool, options: dict[str, Any]) -> Path:
    if kind == "night":
        from gammabridge.workflows.simulate_night import simulate_night

        return simulate_night(out, overwrite, options)
    if kind not in get_args(Particle):
        raise GammabridgeError(
            f"Cannot simulate '{kind}'. {suggest(kind, [*get_args(Particle), 'night'])}"
        )
    run = simulation_run(production_of(kind, **options))
    path = claim_output(out, overwrite)
    record = provenance("simulate", production=run.production.model_dump())
    with create_hdf5(path) as file:
        writer = Dl1Writer(file, run.obs_id, record, run.thrower.positions_m)
        for array in arrays_with_progress(run):
            writer.append(array)
        alt, az = run.thrower.source
        writer.finish_simulation(
            run.thrower.pointing,
            (float(alt), float(az)),
            run.thrown,
            run.reuse,
            THROWN_ENERGY_EDGES_TEV,
            run.thrown_histogram,
        )
    return path


def production_of(particle: str, **options: Any) -> Production:
    """Sort flat options into the beam's, the conditions' and the run's."""
    known = {*Beam.model_fields, *Conditions.model_fields, *Production.model_fields}
    refuse_unknown(options, known - {"beam", "conditions"}, particle)
    beam = Beam.parse(take_options(options, Beam) | {"particle": particle})
    conditions = Conditions.parse(take_options(options, Conditions))
    return Production.parse({"beam": beam, "conditions": conditions, **options})


def refuse_unknown(options: dict[str, Any], known: set[str], kind: str) -> None:
    for key in options.keys() - known:
        raise GammabridgeError(f"'{key}' is not an option for {kind}. {suggest(key, known)}")


def take_options(options: dict[str, Any], config: type[Config]) -> dict[str, Any]:
    """Remove from `options` those that are `config`'s, and return them."""
    return {key: options.pop(key) for key in config.model_fields if key in options}


def simulation_run(production: Production) -> SimulationRun:
    return SimulationRun(production, intensity_cut(production.min_intensity_pe))


def intensity_cut(min_intensity_pe: float) -> Selection | None:
    def select(array: ArrayBatch) -> np.ndarray:
        return mean_intensity_pe(array) > min_intensity_pe

    return select if min_intensity_pe else None


def arrays_with_progress(run: SimulationRun) -> Iterator[ArrayBatch]:
    with progress_bar(
        f"Simulating {run.production.beam.particle}", run.production.events
    ) as advance:
        for array in run.arrays():
            yield array
            advance(len(array))
