"""`night`: from a folder of DL1 subruns to a detection, a spectrum and one page."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gammabridge.analysis.finding import Place, Search
from gammabridge.core.cluster import Scheduler, connected
from gammabridge.core.errors import GammabridgeError, failure_of
from gammabridge.core.files import PathLike, Paths, claim_output, list_files, locked_folder
from gammabridge.core.progress import note
from gammabridge.io.gadf_writer import HDU_INDEX
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model
from gammabridge.reports.night import verdict_section
from gammabridge.reports.page import Section, write_page
from gammabridge.workflows.detect import OUTPUTS
from gammabridge.workflows.diagnose import verdict_text
from gammabridge.workflows.irf import ResponseOptions
from gammabridge.workflows.nights.chain import Chain
from gammabridge.workflows.nights.ledger import LEDGER, Ledger, identity
from gammabridge.workflows.nights.results import RESULTS, analyse, remove_results
from gammabridge.workflows.predict import output_paths
from gammabridge.workflows.response_inputs import require_real_simulations
from gammabridge.workflows.simulate import refuse_unknown, take_options

_RESPONSE_OPTIONS = {"efficiency", "min_intensity_pe", "light_scale"}


def night(
    model: PathLike | Iterable[PathLike],
    folder: Paths,
    *,
    out: PathLike,
    ra: float | None = None,
    dec: float | None = None,
    simulations: Paths | None = None,
    source_name: str = "",
    keep_failed: bool = False,
    scheduler: Scheduler = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Analyse the subruns in `folder`, and return the report. A rerun does only what is new.

    Several models are compared with the first. `options` are `radius`, `off_regions`, `optimize`,
    `efficiency`, `min_intensity_pe` and `light_scale`. A damaged subrun, or a run that fails its
    diagnosis, is left out: the error comes after the results of the others are written.
    With a `scheduler`, Dask's workers reconstruct the subruns.
    """
    refuse_unknown(options, {*Search.model_fields, *_RESPONSE_OPTIONS}, "night")
    search = Search.parse({"optimize": True} | take_options(options, Search))
    responding = ResponseOptions.parse(options)
    given = Place.given(ra, dec)
    models = _load([model] if isinstance(model, str | os.PathLike) else list(model))
    files, results = list_files(folder), Path(out).expanduser()
    simulated = list_files(simulations) if simulations else []
    require_real_simulations(simulated, files)
    named = (results / name for name in (*RESULTS, f"dl3/{HDU_INDEX}"))
    for output in (*output_paths(files, results / "dl2"), *named):
        claim_output(output, overwrite or (results / LEDGER).exists(), files)
    report = results / "report.html"
    with locked_folder(results):
        ledger = Ledger(results)
        places = [results, *(results / "compared" / name for name in list(models)[1:])]
        chains = [Chain(m, place, ledger) for m, place in zip(models.values(), places, strict=True)]
        with connected(scheduler):
            problems = _reconstruct(chains, files)
        verdicts, undiagnosed = chains[0].diagnose()
        problems += undiagnosed.values()
        failed = [run for run in verdicts if run["verdict"] == "failed" and not keep_failed]
        problems += map(verdict_text, failed)
        for chain in chains:
            chain.left_out |= {run["obs_id"] for run in failed} | undiagnosed.keys()
            chain.respond(simulated, responding)
            lost = chain.write_dl3(responding.min_intensity_pe, source_name)
            problems += [message for message in lost.values() if message not in problems]
        indexes = [chain.folder / "dl3" / HDU_INDEX for chain in chains]
        if not all(index.exists() for index in indexes):
            remove_results(results)
            hint = f" See {results / 'diagnosis'}, or pass --keep-failed." * bool(failed)
            raise failure_of(problems, f"No run is left to analyse.{hint}")
        inputs = [
            [*map(identity, indexes)],
            [*models],
            search.model_dump(),
            given,
            problems,
            verdicts,
        ]
        lead = ledger.facts(report, inputs)
        if lead is None or not all((results / name).exists() for name in OUTPUTS):
            ledger.begin(report)
            remove_results(results)
            lead, sections = analyse(
                dict(zip(models, chains, strict=True)), given, search, problems
            )
            lead += [
                verdict_text(r) for r in verdicts if r["verdict"] != "trusted" and r not in failed
            ]
            sections = [Section("Left out", problems)] * bool(problems) + sections
            sections.append(verdict_section(verdicts, "diagnosis/"))
            write_page(report, source_name or "The night's result", lead, sections)
            ledger.finish(report, inputs, lead)
    for line in lead:
        note(line)
    if problems:
        raise failure_of(problems, f"That is left out. The result of the rest is in {report}.")
    return report


def _load(paths: Sequence[PathLike]) -> dict[str, Reconstructor]:
    """By name. Models with the same file name are told apart by their checksums."""
    models = list({m.file.checksum: m for m in map(load_model, paths)}.values())
    if not models:
        raise GammabridgeError("No model was given. Name one before the night's folder.")
    stems = [model.file.path.stem for model in models]
    return {
        stem + f"-{model.file.checksum[:6]}" * (stems.count(stem) > 1): model
        for stem, model in zip(stems, models, strict=True)
    }


def _reconstruct(chains: Sequence[Chain], files: Sequence[Path]) -> list[str]:
    """Return what was left out. What one model cannot use, none does, so that they compare."""
    known, failures = {}, {}
    for path in files:
        try:
            known[path] = identity(path)
        except OSError as error:
            failures[path] = f"{path} cannot be read: {error.strerror}."
    for chain in chains:
        chain.reconstruct(known)
        failures = chain.failures | failures
    for chain in chains:
        chain.subruns = {
            path: facts for path, facts in chain.subruns.items() if path not in failures
        }
    return [failures[path] for path in files if path in failures]
