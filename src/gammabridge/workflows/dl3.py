"""`dl3`: GADF event lists from DL2."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from gammabridge.analysis.cuts import PLAIN_GAMMANESS, Cuts, intensity_threshold_pe
from gammabridge.analysis.observations import Subrun, observation_of, subruns_of
from gammabridge.core.config import Config, within
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike, Paths, claim_output, list_files
from gammabridge.core.runs import Observation
from gammabridge.io.dl1 import is_built_in
from gammabridge.io.dl2 import Dl2, read_dl2
from gammabridge.io.gadf_writer import HDU_INDEX, OBS_INDEX, dl3_name, write_indexes, write_run
from gammabridge.io.responses import Response, read_responses
from gammabridge.workflows.attaching import require_right_response, response_at, shared_cuts
from gammabridge.workflows.irf import class_folders


class _Options(Config):
    gammaness: Annotated[float, within(0, 1)] | None = None
    min_intensity_pe: Annotated[float, within(0, 100_000)] | None = None
    source_name: str = ""


def dl3(
    files: Paths,
    *,
    out: PathLike,
    irf: Paths | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write one file for each run and the two index files into `out`, and return that folder.

    With `irf`, its cuts apply and each run gets its response. Without, `gammaness` and
    `min_intensity_pe` are the cuts. `source_name` goes into the headers. Each event class
    of `irf` becomes a data set of its own, in a subfolder.
    """
    chosen, paths, folder = _Options.parse(options), list_files(files), Path(out).expanduser()
    given = [irf] if isinstance(irf, str | os.PathLike) else list(irf or ())
    classes = {c.name: c for path in given for c in class_folders(Path(path).expanduser())}
    for place in (folder, *(folder / name for name in classes)):
        for name in (HDU_INDEX, OBS_INDEX):
            claim_output(place / name, overwrite)
    for stale in (c for c in class_folders(folder) if c.name not in classes):
        for name in (HDU_INDEX, OBS_INDEX):  # its cuts are no longer those of the rest
            claim_output(stale / name, overwrite).unlink(missing_ok=True)
    _write(paths, read_responses(given) if given else {}, chosen, folder, overwrite)
    for name, place in classes.items():
        _write(paths, read_responses(place), chosen, folder / name, overwrite)
    return folder


def _write(
    paths: Sequence[Path],
    responses: Mapping[Path, Response],
    chosen: _Options,
    folder: Path,
    overwrite: bool,
) -> None:
    cuts = _cuts(chosen, responses, paths)
    runs = observations(map(read_dl2, paths), cuts, responses)
    outputs = [claim_output(folder / dl3_name(o.run.obs_id), overwrite) for o, _, _ in runs]
    for name in (HDU_INDEX, OBS_INDEX):  # the folder is no data set until they are back
        (folder / name).unlink(missing_ok=True)
    for path, (observation, response, cards) in zip(outputs, runs, strict=True):
        write_run(path, observation, response, chosen.source_name, cards)
    write_indexes(folder, outputs)


def _cuts(options: _Options, responses: Mapping[Path, Response], paths: Sequence[Path]) -> Cuts:
    least = options.min_intensity_pe
    if not responses:
        return plain_cuts(paths, options.gammaness, least)
    cuts = shared_cuts(responses)
    if options.gammaness is not None or least not in (None, cuts.min_intensity_pe):
        raise GammabridgeError(
            f"{next(iter(responses))} holds only for its own cuts. Leave out --gammaness and "
            "--min-intensity-pe, or run 'gammabridge irf' with the cuts that you want."
        )
    return cuts


def plain_cuts(paths: Sequence[Path], gammaness: float | None, intensity_pe: float | None) -> Cuts:
    if intensity_pe is None:
        intensity_pe = intensity_threshold_pe(read_dl2(min(paths)).predictions.intensity_pe)
    return Cuts.plain(PLAIN_GAMMANESS if gammaness is None else gammaness, intensity_pe)


def observations(
    files: Iterable[Dl2], cuts: Cuts, responses: Mapping[Path, Response], only: int | None = None
) -> list[tuple[Observation, Response | None, dict[str, object]]]:
    """Each run, or the `only` one, with its response and the cards that say how it was made."""
    runs: dict[int, list[Subrun]] = defaultdict(list)
    sites, cards = {}, dict[int, dict[str, object]]()
    for file in files:
        if file.truth is not None:
            raise GammabridgeError(
                f"{file.path} is a simulation, which has no live time. DL3 is for observations; "
                "simulations go to 'gammabridge irf'."
            )
        require_right_response(file, responses)
        made: dict[str, object] = {
            "MODELSUM": file.model_checksum,
            "SIMDATA": is_built_in(file.origin),
        }
        for subrun in subruns_of(file.path.name, file.header, file.predictions, cuts):
            if only in (None, subrun.obs_id):
                if cards.setdefault(subrun.obs_id, made) != made:
                    raise GammabridgeError(
                        f"{file.path} is from another model than the rest of run {subrun.obs_id}. "
                        "Reconstruct the whole run with one."
                    )
                runs[subrun.obs_id].append(subrun)
                sites[subrun.obs_id] = file.site_m
    if not runs:
        raise GammabridgeError("The DL2 files hold no events. Give other files.")
    found: list[tuple[Observation, Response | None, dict[str, object]]] = []
    for obs_id, subruns in sorted(runs.items()):
        seen = observation_of(subruns, sites[obs_id])
        response = (
            response_at([*responses.values()], obs_id, seen.alt_az_deg) if responses else None
        )
        used = {"MIN_INT": cuts.min_intensity_pe} | (
            {} if responses else {"GH_CUT": cuts.gammaness[0]}
        )
        found.append((seen, response, cards[obs_id] | used))
    return found
