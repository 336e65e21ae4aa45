"""From a study's config to its jobs, and to the places that they fill in the results."""

from pathlib import Path
from typing import NamedTuple

from gammabridge.core.errors import GammabridgeError
from gammabridge.training.config import Recipe
from gammabridge.workflows.recipes import for_target
from gammabridge.workflows.studies.config import Scenario, Shift, Study
from gammabridge.workflows.studies.data import DataSet, data_set, night_set
from gammabridge.workflows.studies.jobs import Job
from gammabridge.workflows.studies.scores import Test


class Cell(NamedTuple):
    """One place in the results."""

    condition: str
    scenario: str
    job: Job
    test: Test


def plan(study: Study, folder: Path) -> list[Cell]:
    jobs: dict[str, Job] = {}
    cells = []
    scenarios = {name: study.scenario(name) for name in study.scenarios}
    plain = {role: data_set(study, role, Shift()) for role in ("source", "test")}
    targets = {
        name: data_set(study, "target", shift) if study.target else None
        for name, shift in study.conditions.items()
    }
    for condition, shift in study.conditions.items():
        shifted = {role: data_set(study, role, shift) for role in plain}
        night = night_set(study, shift)
        for name, scenario in scenarios.items():
            if scenario.only is not None and condition not in scenario.only:
                continue
            source = (shifted if scenario.shift_source else plain)["source"]
            tested = (shifted if scenario.shift_test else plain)["test"]
            is_compared = scenario.shift_test and not scenario.shift_source
            compared = targets[condition] if is_compared else None
            recipe, seen = _recipe(name, scenario, shift, targets[scenario.adapted_to or condition])
            for seed in study.seeds:
                start = _start(study, recipe, seed, plain["source"], folder)
                job = Job(recipe.changed(seed=seed), source, seen, folder, start, study.diagnosable)
                job = jobs.setdefault(job.name, job)
                in_detail = seed == study.seeds[0]
                test = Test(tested, compared, study.efficiency, in_detail, study.rank, night)
                job.tests += [test] * (test not in job.tests)
                cells.append(Cell(condition, name, job, test))
    return cells


def _recipe(
    name: str, scenario: Scenario, shift: Shift, target: DataSet | None
) -> tuple[Recipe, DataSet | None]:
    """The scenario's training, and the target if that sees it."""
    recipe = Recipe.parse(scenario.model_dump(include=set(Recipe.model_fields), exclude_unset=True))
    seen = target if recipe.uses_target else None
    try:
        recipe = for_target(recipe, seen is not None)
    except GammabridgeError as error:
        raise GammabridgeError(f"scenario '{name}': {error}") from None
    if scenario.knows_gamma_fraction and recipe.adapt:
        recipe = recipe.changed(adapt=recipe.adapt | {"gamma_fraction": shift.gamma_fraction})
    return recipe, seen


def _start(study: Study, recipe: Recipe, seed: int, source: DataSet, folder: Path) -> Job | None:
    """The same network without any conditioning, trained on the source as it is."""
    if study.pretrain is None or not recipe.is_network:
        return None
    model = recipe.model | {"name": recipe.model["name"].removesuffix("-cbn"), "condition_on": []}
    options = {"adapt": None, **study.pretrain, "model": model, "seed": seed}
    return Job(for_target(Recipe.parse(options, "pretrain"), False), source, None, folder)
