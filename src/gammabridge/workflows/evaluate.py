"""`evaluate`: figures of merit from labelled DL2 files."""

from collections import defaultdict
from pathlib import Path

from gammabridge.analysis.merit import (
    GAMMA_EFFICIENCY,
    Outcomes,
    figures_of_merit,
    gamma_runs,
    outcomes,
)
from gammabridge.analysis.results import Result, bootstrap_errors, results_csv
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike, Paths, claim_output, list_files, write_bytes
from gammabridge.io.dl1 import is_built_in
from gammabridge.io.dl2 import Dl2, read_dl2
from gammabridge.reports.merit import merit_figure, merit_figures, method_text, summary_table
from gammabridge.reports.page import SIMULATOR_CAVEAT, Section, png, write_page

_FIGURES = ("true_energy", "intensity", "effective_area")
_OUTPUTS = ("results.csv", "errors.csv", "report.html", *(f"{name}.png" for name in _FIGURES))


def evaluate(
    files: Paths,
    *,
    out: PathLike,
    efficiency: float = GAMMA_EFFICIENCY,
    min_intensity_pe: float = 0.0,
    overwrite: bool = False,
) -> Path:
    """Score DL2 files, grouped by the model that made them, and return `results.csv`."""
    if not 0 < efficiency <= 1:
        raise GammabridgeError(
            f"The gamma efficiency must be above 0 and at most 1, not {efficiency}."
        )
    paths, folder = list_files(files), Path(out).expanduser()
    dl2 = [read_dl2(path) for path in paths]
    results, errors = _score(dl2, efficiency, min_intensity_pe)
    for name in _OUTPUTS:
        claim_output(folder / name, overwrite, paths)
    figures = merit_figures(results, errors)
    figures["effective_area"] = png(
        merit_figure(results, errors=errors, metrics=["effective_area"])
    )
    for name in _FIGURES:
        write_bytes(folder / f"{name}.png", figures[name])
    events = f"above {min_intensity_pe:g} p.e." if min_intensity_pe else "that triggered"
    lead = [method_text(results, efficiency, events)]
    lead += [SIMULATOR_CAVEAT] * any(is_built_in(file.origin) for file in dl2)
    inputs = [[file.path.name, f"{len(file.predictions):,}"] for file in dl2]
    sections = [
        Section("Over true energy", [], summary_table(results), [figures["true_energy"]]),
        Section("Over intensity", figures=[figures["intensity"]]),
        Section("Effective area", figures=[figures["effective_area"]]),
        Section("Inputs", table=[["File", "Events"], *inputs]),
    ]
    write_page(folder / "report.html", "Figures of merit", lead, sections)
    write_bytes(folder / "errors.csv", results_csv(errors))
    write_bytes(folder / "results.csv", results_csv(results))
    return folder / "results.csv"


def _score(
    files: list[Dl2], efficiency: float, min_intensity_pe: float
) -> tuple[list[Result], list[Result]]:
    """The results and their bootstrap errors."""
    results: list[Result] = []
    errors: list[Result] = []
    for (scenario, seed), group in _by_model(files).items():
        parts, contents = [], []
        for file in group:
            if file.truth is None:
                raise GammabridgeError(
                    f"{file.path} has no simulated truth to compare with. "
                    "Evaluate DL2 of simulations."
                )
            parts.append(outcomes(file.predictions, file.truth))
            contents.append((file.truth, file.thrown))
        events = Outcomes.concatenate(parts)
        events = events[events.intensity >= min_intensity_pe]
        if not events.is_gamma.any():
            raise GammabridgeError(
                f"There are no gammas to score for '{scenario}' in {group[0].path}. "
                "Give DL2 of simulated gammas too."
            )
        runs = gamma_runs(contents)
        figures = figures_of_merit(events, runs, efficiency)
        results += [Result(scenario, seed, figure) for figure in figures]
        spread = bootstrap_errors(figures, events, runs, efficiency)
        errors += [Result(scenario, seed, figure) for figure in spread]
    return results, errors


def _by_model(files: list[Dl2]) -> dict[tuple[str, int], list[Dl2]]:
    """Different models that share a file name and a seed are told apart by their checksums."""
    groups: dict[tuple[str, int], dict[str, list[Dl2]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        model = file.provenance.get("model", {})
        name, seed = model.get("name", file.family), model.get("recipe", {}).get("seed", 0)
        groups[name, seed][model.get("sha256", "")].append(file)
    return {
        (name if len(models) == 1 else f"{name}-{checksum[:6]}", seed): group
        for (name, seed), models in groups.items()
        for checksum, group in models.items()
    }
