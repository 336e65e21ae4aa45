"""From a night's DL3 to its detection, comparison and spectrum, and their place on the page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gammabridge.analysis.comparison import ratios_to_first
from gammabridge.analysis.detection import Position, offset_deg
from gammabridge.analysis.finding import Finding, Search, find
from gammabridge.analysis.response import field_range_deg
from gammabridge.analysis.results import csv_bytes
from gammabridge.analysis.spectrum import fit_spectrum
from gammabridge.core.files import write_bytes, write_json
from gammabridge.reports.detection import detection_text
from gammabridge.reports.night import comparison_section, simulation_text, subrun_section
from gammabridge.reports.page import Section
from gammabridge.reports.response import response_section, spectrum_section
from gammabridge.workflows.detect import OUTPUTS, read_runs, write_detection
from gammabridge.workflows.nights.chain import Chain
from gammabridge.workflows.nights.position import source_position

_SPECTRUM, _COMPARISON = "spectrum.json", "comparison.csv"
RESULTS = (*OUTPUTS, _SPECTRUM, _COMPARISON)

_MIN_SPECTRUM_SIGMA = 3.0
_COUNTS = ("n_on", "n_off", "alpha", "excess", "excess_error")
_COMPARED = (*_COUNTS, "significance", "significance_error", "ratio", "ratio_error")


def remove_results(folder: Path) -> None:
    for name in RESULTS:
        (folder / name).unlink(missing_ok=True)


def analyse(
    chains: Mapping[str, Chain], given: Position | None, search: Search, problems: Sequence[str]
) -> tuple[list[str], list[Section]]:
    """Write the results of the first model, and return the page's lead and its sections."""
    first = next(iter(chains.values()))
    runs = [read_runs(chain.folder / "dl3")[0] for chain in chains.values()]
    simulated: dict[str, Any] = next(
        (facts["night"] for facts in first.subruns.values() if facts["night"]), {}
    )
    source = given or source_position(runs[0], simulated)
    findings = [find(own, source, search) for own in runs]
    found, sections = write_detection(findings[0], first.folder, {"problems": problems})
    lead = [detection_text(found)]
    if simulated:
        lead.append(simulation_text(simulated))
    elif given is None:
        lead.append("That position is the middle of the wobble pointings.")
    if len(chains) > 1:
        sections.insert(0, _compare(chains, findings, found))
    spectrum = _spectrum(first, findings[0], found["significance"])
    if isinstance(spectrum, str):
        lead.append(spectrum)
    else:
        write_json(first.folder / _SPECTRUM, spectrum)
        sections.append(spectrum_section(spectrum))
    shown = [response for of_run in first.responses.values() for response in of_run.values()]
    return lead, [*sections, *map(response_section, shown[:1]), subrun_section(first.subruns)]


def _compare(
    chains: Mapping[str, Chain], findings: Sequence[Finding], first: dict[str, Any]
) -> Section:
    folders = [chain.folder for chain in chains.values()]
    others = zip(findings[1:], folders[1:], strict=True)
    rows = [first, *(write_detection(finding, folder, {})[0] for finding, folder in others)]
    named = zip(chains, rows, ratios_to_first(findings), strict=True)
    table = {name: row | ratio for name, row, ratio in named}
    lines = ([name, *(row[key] for key in _COMPARED)] for name, row in table.items())
    write_bytes(folders[0] / _COMPARISON, csv_bytes([["model", *_COMPARED], *lines]))
    return comparison_section(table)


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
                f"pointing, and the simulated gammas are at {low:g}° to {high:g}°. "
                "Give diffuse ones."
            )
    obs_ids = [run.obs_id for run in finding.runs]
    fitted = fit_spectrum(chain.folder / "dl3", obs_ids, finding.source, finding.search.off_regions)
    return fitted or "There is no spectrum, because its fit did not converge."
