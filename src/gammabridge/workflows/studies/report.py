"""A study's tables, figures and page."""

from pathlib import Path
from typing import Any

from gammabridge.analysis.gaps import Gap, gaps, gaps_csv
from gammabridge.analysis.results import Result, results_csv
from gammabridge.core.files import write_bytes
from gammabridge.reports.features import features_figure
from gammabridge.reports.learning import weights_figure
from gammabridge.reports.merit import gap_table, merit_figures, method_text
from gammabridge.reports.page import SIMULATOR_CAVEAT, Section, png, write_page
from gammabridge.simulation.config import Production
from gammabridge.workflows.studies.config import ROLES, Scenario, Shift, Study
from gammabridge.workflows.studies.costs import COST_TEXT, COSTS, summaries_with_costs
from gammabridge.workflows.studies.data import data_set, kind_and_seed
from gammabridge.workflows.studies.overview import overview, overview_names
from gammabridge.workflows.studies.runner import Outcome

_UNADAPTED, _MATCHED = ("unadapted", "worst"), "matched"
_DETAILED_CONDITIONS = 4  # with more, task weights and features would bury the results
_GAP_TEXT = (
    "(unadapted − adapted) / (unadapted − matched), with half the range over seeds. A dash marks "
    "no gap, or one within the range over seeds, or for one seed within three bootstrap errors."
)
_FEATURES_TEXT = (
    "For the first seed. The domain axis is the linear direction that parts the two best, and the "
    "red line is the mean on it. An AUC of 0.5 means that the domains cannot be told apart."
)


def output_names(study: Study) -> list[str]:
    figures = [_figure_name(study, condition) for condition in study.conditions]
    return [
        "results.csv",
        "errors.csv",
        "gaps.csv",
        COSTS,
        "report.html",
        *figures,
        *overview_names(study),
    ]


def _figure_name(study: Study, condition: str) -> str:
    return f"true_energy-{condition}.png" if len(study.conditions) > 1 else "true_energy.png"


def write_report(study: Study, outcome: Outcome, folder: Path) -> None:
    results, errors = outcome.results(), outcome.results("errors")
    sections = [Section("Failed", outcome.failures)] if outcome.failures else []
    sections += overview(study, outcome, results, folder)
    found_gaps, summaries = {}, summaries_with_costs(outcome, results, folder)
    for condition in dict.fromkeys(result.condition for result in results):
        own, own_errors = ([r for r in rs if r.condition == condition] for rs in (results, errors))
        figures = merit_figures(own, own_errors)
        write_bytes(folder / _figure_name(study, condition), figures["true_energy"])
        found_gaps[condition] = _gaps(study, own, own_errors)
        first_seeds: dict[str, dict[str, Any]] = {}
        for cell, scores in outcome.scored:
            if cell.condition == condition:
                first_seeds.setdefault(cell.scenario, scores)
        prefix = f"{condition}: " * (len(study.conditions) > 1)
        parts: list[tuple[Any, ...]] = [
            ("Figures of merit", [COST_TEXT], summaries[condition], [figures["true_energy"]])
        ]
        if found_gaps[condition]:
            parts.append(("Gap recovered", [_GAP_TEXT], gap_table(found_gaps[condition]), []))
        parts.append(("Over intensity", [], [], [figures["intensity"]]))
        if len(study.conditions) > _DETAILED_CONDITIONS:
            first_seeds = {}
        if weights := {name: s["weights"] for name, s in first_seeds.items() if s["weights"]}:
            parts.append(
                ("Task weights", ["For the first seed."], [], [png(weights_figure(weights))])
            )
        if features := {name: s for name, s in first_seeds.items() if "features" in s}:
            parts.append(("Features", [_FEATURES_TEXT], [], [png(features_figure(features))]))
        sections += [Section(prefix + heading, *content) for heading, *content in parts]
    sections += [Section("Data", table=_data_table(study)), _models(outcome)]
    seeds = f"Trained with seed{'s' * (len(study.seeds) > 1)} {', '.join(map(str, study.seeds))}."
    lead = [f"{method_text(results, study.efficiency, 'of the test set')} {seeds}"]
    lead += [SIMULATOR_CAVEAT] * isinstance(study.test[0], dict)
    write_page(folder / "report.html", study.title, lead, sections)
    write_bytes(folder / "gaps.csv", gaps_csv(found_gaps))
    for name, rows in (("errors.csv", errors), ("results.csv", results)):
        rows = rows if len(study.conditions) > 1 else [r._replace(condition="") for r in rows]
        write_bytes(folder / name, results_csv(rows))


def _gaps(study: Study, results: list[Result], errors: list[Result]) -> list[Gap]:
    def family(scenario: Scenario) -> str:
        return str(scenario.model["name"]).removesuffix("-cbn")

    scenarios = {name: study.scenario(name) for name in dict.fromkeys(r.scenario for r in results)}
    unadapted = next((name for name in _UNADAPTED if name in scenarios), None)
    if unadapted is None or _MATCHED not in scenarios:
        return []
    adapted = [
        name
        for name, scenario in scenarios.items()
        if name not in (unadapted, _MATCHED)
        and scenario.shift_test
        and family(scenario) == family(scenarios[unadapted])
    ]
    return gaps(results, errors, unadapted, adapted, _MATCHED)


def _data_table(study: Study) -> list[list[str]]:
    table = [["Set", "Content"]]
    for role in ROLES:
        data = data_set(study, role, Shift())
        for part in data.productions:
            events = f", {part.events:,} events" if isinstance(part, Production) else ""
            table.append([role, kind_and_seed(part) + events])
        table += [[role, path.name] for path in data.files]
    if study.night:
        table.append(["night", ", ".join(f"{key}: {value}" for key, value in study.night.items())])
    for name, shift in study.conditions.items():
        changes = [f"{key}: {value}" for key, value in shift.model_dump(exclude_unset=True).items()]
        table += [[f"condition {name}", ", ".join(changes)]] if changes else []
    return table


def _models(outcome: Outcome) -> Section:
    table = [["Scenario", "Condition", "Own training", "File"]]
    for cell, _ in outcome.scored:
        recipe, file = cell.job.recipe, f"models/{cell.job.model_path.name}"
        length = f"{recipe.steps:,} steps" if recipe.steps else f"{recipe.epochs:g} epochs"
        training = f"{length}, {recipe.batch_size} events a step" * recipe.is_network
        table.append([cell.scenario, cell.condition, training, file])
    return Section("Models", table=table)
