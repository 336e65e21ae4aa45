"""`night`: from a folder of DL1 subruns to a detection, a spectrum and one page."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gammabridge.analysis.comparison import ratios_to_first
from gammabridge.analysis.detection import Position, offset_deg
from gammabridge.analysis.finding import Finding, Place, Search, find
from gammabridge.analysis.response import field_range_deg
from gammabridge.analysis.results import csv_bytes
from gammabridge.analysis.spectrum import fit_spectrum
from gammabridge.core.errors import GammabridgeError, failure_of
from gammabridge.core.files import (
    PathLike,
    Paths,
    claim_output,
    list_files,
    locked_folder,
    write_bytes,
    write_json,
)
from gammabridge.core.progress import note
from gammabridge.io.gadf_writer import HDU_INDEX
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model
from gammabridge.reports.detection import detection_text
from gammabridge.reports.night import comparison_section, simulation_text, subrun_section
from gammabridge.reports.page import Section, write_page
from gammabridge.reports.response import response_section, spectrum_section
from gammabridge.workflows.detect import OUTPUTS, read_runs, write_detection
from gammabridge.workflows.irf import ResponseOptions
from gammabridge.workflows.nights.chain import Chain
from gammabridge.workflows.nights.ledger import LEDGER, Ledger, identity
from gammabridge.workflows.nights.position import source_position
from gammabridge.workflows.predict import claim_outputs
from gammabridge.workflows.response_inputs import require_real_simulations
from gammabridge.workflows.simulate import refuse_unknown, take_options

_SPECTRUM, _COMPARISON = "spectrum.json", "comparison.csv"
_RESPONSE_OPTIONS = {"efficiency", "min_intensity_pe", "light_scale"}
_MIN_SPECTRUM_SIGMA = 3.0


def night(
    model: PathLike | Iterable[PathLike],
    folder: Paths,
    *,
    out: PathLike,
    ra: float | None = None,
    dec: float | None = None,
    simulations: Paths | None = None,
    source_name: str = "",
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Analyse the subruns in `folder`, and return the report. A rerun does only what is new.

    Several models are compared with the first. `options` are `radius`, `off_regions`, `optimize`,
    `efficiency`, `min_intensity_pe` and `light_scale`. A subrun or run that fails is left out:
    the error comes after the results of the others are written.
    """
    refuse_unknown(options, {*Search.model_fields, *_RESPONSE_OPTIONS}, "night")
    search = Search.parse({"optimize": True} | take_options(options, Search))
    responding = ResponseOptions.parse(options)
    given = None if ra is None and dec is None else Place.parse({"ra": ra, "dec": dec}).position
    models = _load([model] if isinstance(model, str | os.PathLike) else list(model))
    files, results = list_files(folder), Path(out).expanduser()
    simulated = list_files(simulations) if simulations else []
    is_own = overwrite or (results / LEDGER).exists()
    claim_outputs(files, results / "dl2", is_own)
    for name in (*OUTPUTS, _SPECTRUM, _COMPARISON, f"dl3/{HDU_INDEX}"):
        claim_output(results / name, is_own)
    require_real_simulations(simulated, files)
    with locked_folder(results):
        ledger = Ledger(results)
        places = [results, *(results / "compared" / name for name in list(models)[1:])]
        chains = [Chain(m, place, ledger) for m, place in zip(models.values(), places, strict=True)]
        problems = _to_dl3(chains, files, simulated, responding, source_name)
        report = results / "report.html"
        indexes = [identity(chain.folder / "dl3" / HDU_INDEX) for chain in chains]
        inputs = [indexes, list(models), search.model_dump(), given, problems]
        lead = ledger.facts(report, inputs)
        if lead is None or not all((results / name).exists() for name in OUTPUTS):
            ledger.begin(report)
            for name in (*OUTPUTS, _SPECTRUM, _COMPARISON):
                (results / name).unlink(missing_ok=True)
            lead, sections = _analyse(
                dict(zip(models, chains, strict=True)), given, search, problems
            )
            write_page(report, source_name or "The night's result", lead, sections)
            ledger.finish(report, inputs, lead)
    for line in lead:
        note(line)
    if problems:
        raise failure_of(problems, f"The result without them is in {report}.")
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


def _to_dl3(
    chains: Sequence[Chain],
    files: Sequence[Path],
    simulations: Sequence[Path],
    options: ResponseOptions,
    source_name: str,
) -> list[str]:
    """Return what was left out. What one model cannot use, none does, so that they compare."""
    known = {path: identity(path) for path in files}
    failures: dict[Path, str] = {}
    for chain in chains:
        chain.reconstruct(known)
        failures = chain.failures | failures
    problems = [failures[path] for path in files if path in failures]
    for chain in chains:
        chain.subruns = {path: f for path, f in chain.subruns.items() if path not in failures}
        chain.respond(simulations, options)
        problems += chain.write_dl3(options.min_intensity_pe, source_name).values()
        if not (chain.folder / "dl3" / HDU_INDEX).exists():
            for name in (*OUTPUTS, _SPECTRUM, _COMPARISON):
                (chains[0].folder / name).unlink(missing_ok=True)
            raise failure_of(problems, "No run is left to analyse.")
    return list(dict.fromkeys(problems))


def _analyse(
    chains: dict[str, Chain], given: Position | None, search: Search, problems: list[str]
) -> tuple[list[str], list[Section]]:
    first, *others = chains.values()
    runs = [read_runs(chain.folder / "dl3")[0] for chain in chains.values()]
    simulated = next((facts["night"] for facts in first.subruns.values() if facts["night"]), {})
    source = given or source_position(runs[0], simulated)
    findings = [find(own, source, search) for own in runs]
    found, sections = write_detection(findings[0], first.folder, {"problems": problems})
    lead = [detection_text(found)]
    lead += ["That position is the middle of the wobble pointings."] * (
        given is None and not simulated
    )
    lead += [simulation_text(simulated)] if simulated else []
    if others:
        rows = [
            found,
            *(
                write_detection(f, c.folder, {})[0]
                for f, c in zip(findings[1:], others, strict=True)
            ),
        ]
        rows = [row | ratio for row, ratio in zip(rows, ratios_to_first(findings), strict=True)]
        table = dict(zip(chains, rows, strict=True))
        sections.insert(0, comparison_section(table))
        keys = (
            "n_on",
            "n_off",
            "alpha",
            "excess",
            "excess_error",
            "significance",
            "significance_error",
            "ratio",
            "ratio_error",
        )
        lines = ([name, *(row[key] for key in keys)] for name, row in table.items())
        write_bytes(first.folder / _COMPARISON, csv_bytes([["model", *keys], *lines]))
    spectrum = _spectrum(first, findings[0], found["significance"])
    if isinstance(spectrum, str):
        lead.append(spectrum)
    else:
        write_json(first.folder / _SPECTRUM, spectrum)
        sections.append(spectrum_section(spectrum))
    shown = {path: r for responses in first.responses.values() for path, r in responses.items()}
    sections += [response_section(response) for response in list(shown.values())[:1]]
    sections.append(subrun_section(first.subruns))
    return lead, [Section("Left out", problems)] * bool(problems) + sections


def _spectrum(chain: Chain, finding: Finding, significance: float) -> dict[str, Any] | str:
    """The fit, or why there is none."""
    if not chain.responses:
        return (
            "This stops at the detection: a spectrum needs a response, and that needs simulated "
            "gammas of this telescope. Name them with --simulations."
        )
    if significance < _MIN_SPECTRUM_SIGMA:
        return (
            f"There is no spectrum below {_MIN_SPECTRUM_SIGMA:g}σ. DL3 has the response for limits."
        )
    for run in finding.runs:
        low, high = field_range_deg(next(iter(chain.responses[run.obs_id].values())))
        if not low <= (offset := offset_deg(run, finding.source)) <= high:
            return (
                f"There is no spectrum: in run {run.obs_id} the source is {offset:.2f}° from the "
                f"pointing, and the simulated gammas are at {low:g}° to {high:g}°. Give diffuse ones."
            )
    obs_ids = [run.obs_id for run in finding.runs]
    fitted = fit_spectrum(chain.folder / "dl3", obs_ids, finding.source, finding.search.off_regions)
    return fitted or "There is no spectrum, because its fit did not converge."
