"""`study`: scenarios over seeds, from one YAML file to one report."""

from pathlib import Path

from gammabridge.core.cluster import Scheduler, connected
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike, Paths, claim_output, list_files
from gammabridge.workflows.studies.config import load_study
from gammabridge.workflows.studies.data import require_other_showers
from gammabridge.workflows.studies.plan import plan
from gammabridge.workflows.studies.report import output_names, write_report
from gammabridge.workflows.studies.runner import running


def study(
    name: PathLike,
    *,
    out: PathLike,
    preset: str | None = None,
    source: Paths | None = None,
    target: Paths | None = None,
    test: Paths | None = None,
    workers: int | None = None,
    scheduler: Scheduler = None,
    overwrite: bool = False,
) -> Path:
    """Run a shipped study or a YAML file, and return `results.csv`. The same call resumes.

    `source`, `target` and `test` put DL1 files in place of the study's own data. A scenario that
    fails does not stop the others: the error comes after their results are written. With a
    `scheduler`, Dask's workers simulate and train.
    """
    if workers is not None and workers < 1:
        raise GammabridgeError(f"A study needs at least one worker, not {workers}.")
    files = {"source": source, "target": target, "test": test}
    # A worker has its own working folder.
    given = {role: [path.absolute() for path in list_files(f)] for role, f in files.items() if f}
    config, folder = load_study(name, preset, given), Path(out).expanduser().absolute()
    require_other_showers(config)
    cells = plan(config, folder)
    # Results with holes are this study's own, and filling them needs no --overwrite.
    has_holes = folder / "work" / "incomplete"
    names = {cell.job.name for cell in cells}
    is_retry = has_holes.exists() and not names.isdisjoint(has_holes.read_text().splitlines())
    for output in output_names(config):
        claim_output(folder / output, overwrite or is_retry)
    with connected(scheduler), running(cells, workers) as outcome:
        if outcome.scored:
            has_holes.write_text("\n".join(sorted(names)))
            write_report(config, outcome, folder)
    if outcome.failures:
        kept = f" The others are in {folder / 'report.html'}." if outcome.scored else ""
        raise GammabridgeError(
            f"{len(outcome.failures)} of {len(cells)} results are missing.{kept} The same "
            f"command tries them again.\n" + "\n".join(outcome.failures[:10])
        )
    has_holes.unlink()
    return folder / "results.csv"
