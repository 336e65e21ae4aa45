"""`diagnose`: whether a model can be trusted on each of some runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gammabridge.analysis.diagnosis import checks_of, verdict
from gammabridge.core.errors import GammabridgeError, failure_of
from gammabridge.core.files import PathLike, Paths, claim_output, list_files, write_json
from gammabridge.core.progress import note
from gammabridge.core.provenance import provenance
from gammabridge.reconstruction.reconstructor import Reconstructor, load_model
from gammabridge.reconstruction.reference import Reference
from gammabridge.reports.diagnosis import write_run_page
from gammabridge.reports.night import verdict_section
from gammabridge.reports.page import write_page
from gammabridge.workflows.measuring import Part, grouped, measure, parts_by_run


def diagnose(model: PathLike, files: Paths, *, out: PathLike, overwrite: bool = False) -> Path:
    """Write a page for each run, `report.html` and `diagnosis.json`, and return the last.

    A run that fails its checks is a result, not an error. A file that cannot be read does not
    stop the others: the error comes when they are done.
    """
    reconstructor, paths, folder = load_model(model), list_files(files), Path(out).expanduser()
    table, report = (claim_output(folder / n, overwrite) for n in ("diagnosis.json", "report.html"))
    parts, failures = [], []
    for path in paths:
        try:
            parts.append(parts_by_run(reconstructor, path))
        except GammabridgeError as error:
            failures.append(str(error))
    runs = grouped(parts)
    pages = {run: claim_output(folder / page_name(run), overwrite) for run in runs}
    found = []
    for run, own in runs.items():
        try:
            found.append(diagnose_run(reconstructor, run, own, pages[run]))
        except GammabridgeError as error:
            failures.append(str(error))
        else:
            note(verdict_text(found[-1]))
    if not found:
        raise failure_of(failures or [f"{paths[0]} holds no shower events to judge by."])
    write_page(
        report,
        f"Can {reconstructor.file.path.name} be trusted?",
        failures,
        [verdict_section(found, "")],
    )
    record = provenance("diagnose", model=reconstructor.file.checksum)
    write_json(table, {"runs": found, "problems": failures, "provenance": record})
    if failures:
        raise failure_of(failures, f"The other runs' verdicts are in {report}.")
    return table


def page_name(run: int) -> str:
    return f"run-{run:05d}.html"


def diagnose_run(
    model: Reconstructor, run: int, parts: Sequence[Part], page: Path
) -> dict[str, Any]:
    """Write the run's page, and return its entry in `diagnosis.json`."""
    reference = Reference.of(model.file)
    seen, intensity_pe = measure(model, reference, parts)
    checks = checks_of(seen, model.validity, reference)
    write_run_page(page, f"Run {run}", checks, seen, intensity_pe, model.camera, model.validity)
    return {
        "obs_id": run,
        "verdict": verdict(checks),
        "page": page.name,
        "checks": [check._asdict() for check in checks],
    }


def verdict_text(run: dict[str, Any]) -> str:
    """With the findings and remedies of its red checks."""
    red = [check for check in run["checks"] if check["colour"] == "red"]
    doubts = [check["name"] for check in run["checks"] if check["colour"] != "green"]
    reasons = dict.fromkeys(check[key] for key in ("finding", "remedy") for check in red)
    named = f" ({', '.join(doubts)})" * bool(doubts)
    return " ".join([f"Run {run['obs_id']}: {run['verdict']}{named}.", *reasons])
