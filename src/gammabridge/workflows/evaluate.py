"""`evaluate`: figures of merit from labelled DL2 files."""

from collections import defaultdict
from pathlib import Path

from gammabridge.analysis.merit import GAMMA_EFFICIENCY, Outcomes, figures_of_merit, outcomes
from gammabridge.analysis.results import Result, bootstrap_errors, results_csv
from gammabridge.core.errors import GammabridgeError
from gammabridge.core.files import PathLike, Paths, claim_output, list_files, write_bytes
from gammabridge.io.dl2 import Dl2, read_dl2
from gammabridge.reports.merit import bin_threshold, merit_figure, summary_table
from gammabridge.reports.page import SIMULATOR_CAVEAT, Section, png, write_page

OUTPUTS = ("results.csv", "errors.csv", "true_energy.png", "intensity.png", "effective_area.png", "report.html")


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
        raise GammabridgeError(f"The gamma efficiency must be above 0 and at most 1, not {efficiency}.")
    paths, folder = list_files(files), Path(out).expanduser()
    dl2 = [read_dl2(path) for path in paths]
    results, errors = score(dl2, efficiency, min_intensity_pe)
    for name in OUTPUTS:
        claim_output(folder / name, overwrite, paths)
    is_ours = any(_input_of(file).get("provenance", {}).get("command") == "simulate" for file in dl2)
    lead = [method_text(results, efficiency, min_intensity_pe), *[SIMULATOR_CAVEAT] * is_ours]
    listing = [["File", "Events"], *([file.path.name, f"{len(file.predictions):,}"] for file in dl2)]
    sections = [*write_results(folder, results, errors), Section("Inputs", table=listing)]
    write_page(folder / "report.html", "Figures of merit", lead, sections)
    return folder / "results.csv"


def score(files: list[Dl2], efficiency: float, min_intensity_pe: float) -> tuple[list[Result], list[Result]]:
    """The results and their bootstrap errors."""
    results: list[Result] = []
    errors: list[Result] = []
    for (scenario, seed), group in _by_model(files).items():
        parts, thrown = [], []
        for file in group:
            if file.truth is None:
                raise GammabridgeError(
                    f"{file.path} has no simulated truth to compare with. Evaluate DL2 of simulations."
                )
            parts.append(outcomes(file.predictions, file.truth))
            is_gamma = file.truth.is_gamma
            if is_gamma.any():
                # A file that mixes particles does not say which of its runs threw gammas.
                thrown.append(file.thrown if is_gamma.all() else [])
        events = Outcomes.concatenate(parts)
        events = events[events.intensity >= min_intensity_pe]
        if not events.is_gamma.any():
            raise GammabridgeError(
                f"There are no gammas to score for '{scenario}' in {group[0].path}. "
                "Give DL2 of simulated gammas too."
            )
        runs = [run for file_runs in thrown for run in file_runs] if all(thrown) else []
        results += [Result(scenario, seed, f) for f in figures_of_merit(events, runs, efficiency)]
        errors += [Result(scenario, seed, f) for f in bootstrap_errors(events, runs, efficiency)]
    return results, errors


def method_text(results: list[Result], efficiency: float, min_intensity_pe: float) -> str:
    events = f"above {min_intensity_pe:g} p.e." if min_intensity_pe else "that triggered"
    return (
        f"Scored on all events {events}, keeping the {efficiency:.0%} most gamma-like gammas in each "
        "bin. An event that a model could not reconstruct counts against it. The table gives means "
        f"over the energy bins with at least {bin_threshold(results):,} test gammas."
    )


def write_results(folder: Path, results: list[Result], errors: list[Result]) -> list[Section]:
    """Write the tables and figures, and return them as parts of a page."""
    figures = {
        "true_energy": merit_figure(results, "true_energy", errors),
        "intensity": merit_figure(results, "intensity", errors),
        "effective_area": merit_figure(results, errors=errors, metrics=["effective_area"]),
    }
    images = {name: png(figure) for name, figure in figures.items()}
    for name, image in images.items():
        write_bytes(folder / f"{name}.png", image)
    write_bytes(folder / "errors.csv", results_csv(errors))
    write_bytes(folder / "results.csv", results_csv(results))
    bands = "Bands show the range over seeds, or for one seed the bootstrap error."
    return [
        Section("Over true energy", [bands], summary_table(results), [images["true_energy"]]),
        Section("Over intensity", figures=[images["intensity"]]),
        Section("Effective area", figures=[images["effective_area"]]),
    ]


def _input_of(file: Dl2) -> dict:
    return dict(file.provenance.get("input", {}))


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
