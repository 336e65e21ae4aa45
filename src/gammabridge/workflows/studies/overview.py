"""What a study shows across its conditions: its tables, and their sections on the page."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.analysis.results import Result, csv_bytes
from gammabridge.analysis.selection import Candidate, tracking
from gammabridge.core.files import write_bytes
from gammabridge.reports.conditions import conditions_figure
from gammabridge.reports.page import Section, png
from gammabridge.workflows.studies.config import Study
from gammabridge.workflows.studies.runner import Outcome

_CRITERIA = {"estimate": "source tuned to the target", "source": "source as it is"}
_RANKING_TEXT = (
    "In each condition and seed, the scenarios that saw no target label are ranked by their error "
    "on held-out source showers, and that ranking is set beside the true one. The error is the "
    "geometric mean of those in energy and direction and of 1 − AUC. Regret is how much worse the "
    "chosen scenario is than the best."
)
_DETECTION_TEXT = {
    "equal": "Gammaness above 0.7, intensity above 50 p.e. and a radius of 0.2° for every method.",
    "optimal": "Each method's cuts are tuned on a quarter of the events, and the rest are counted.",
}
_RATIO_TEXT = (
    "Values are means over seeds, with half their range. The ratio's error is from resampling the "
    "events, in the same way for both methods."
)


def overview_names(study: Study) -> list[str]:
    wanted = {"conditions.png": len(study.conditions) > 1, "ranking.csv": study.rank}
    return [name for name, is_on in (wanted | {"detection.csv": study.night}).items() if is_on]


def overview(study: Study, outcome: Outcome, results: list[Result], folder: Path) -> list[Section]:
    sections = _detections(outcome, folder) if study.night else []
    if len(study.conditions) > 1:
        figure = png(conditions_figure(results))
        write_bytes(folder / "conditions.png", figure)
        text = "Means over the well-filled energy bins and over seeds, with the seeds' range."
        sections.append(Section("All conditions", [text], figures=[figure]))
    return sections + _tunings(outcome) + (_ranking(outcome, folder) if study.rank else [])


def _tunings(outcome: Outcome) -> list[Section]:
    fits = {
        cell.condition: scores["tuning"]
        for cell, scores in outcome.scored
        if "misfit" in (scores.get("tuning") or {}) and cell.job.target == cell.test.target
    }
    table = [["Condition", "Light", "Spill", "Airmass", "Dead pixels", "Noisy pixels", "χ²/ndf"]]
    for condition, fit in fits.items():
        fitted = (f"{fit[key]:.3f} ± {fit[f'{key}_error']:.3f}" for key in ("light_scale", "spill"))
        counts = (str(fit[key]) for key in ("dead_pixels", "noisy_pixels"))
        table.append(
            [condition, *fitted, f"{fit['airmass_ratio']:.3f}", *counts, f"{fit['misfit']:.1f}"]
        )
    return [Section("What tuning found, without labels", table=table)] * bool(fits)


def _ranking(outcome: Outcome, folder: Path) -> list[Section]:
    # Scenarios that share a model are one candidate.
    distinct = {
        (c.condition, c.job.name): (c, s) for c, s in reversed(outcome.scored) if "ranking" in s
    }
    candidates = [
        Candidate(cell.condition, cell.scenario, cell.job.recipe.seed, *scores["ranking"])
        for cell, scores in reversed(distinct.values())
    ]
    write_bytes(folder / "ranking.csv", csv_bytes([Candidate._fields, *candidates]))
    table = [["Ranked on the", "Choices", "Rank correlation", "Mean regret", "Worst regret"]] + [
        [_CRITERIA[name], str(count), f"{rank:.2f}", f"{mean:.1%}", f"{worst:.1%}"]
        for name, count, rank, mean, worst in tracking(candidates)
    ]
    return [Section("Choosing without target labels", [_RANKING_TEXT], table)] * (len(table) > 1)


def _detections(outcome: Outcome, folder: Path) -> list[Section]:
    rows: list[dict[str, Any]] = []
    groups: dict[tuple[str, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for cell, scores in outcome.scored:
        for cuts, found in scores["detection"].items():
            place = {"condition": cell.condition, "cuts": cuts, "scenario": cell.scenario}
            told = {key: value for key, value in found.items() if key != "resampled"}
            rows.append(place | {"seed": cell.job.recipe.seed} | told)
            groups[cell.condition, cuts][cell.scenario].append(found)
    write_bytes(
        folder / "detection.csv", csv_bytes([list(rows[0]), *([*r.values()] for r in rows)])
    )
    return [
        Section(
            f"{condition}: {cuts} cuts", [f"{_DETECTION_TEXT[cuts]} {_RATIO_TEXT}"], _table(found)
        )
        for (condition, cuts), found in groups.items()
    ]


def _table(scenarios: dict[str, list[dict[str, Any]]]) -> list[list[str]]:
    def over_seeds(values: list[float | None], style: str) -> str:
        seen = np.array(values, float)
        spread = f" ± {np.ptp(seen) / 2:{style}}" * (len(seen) > 1)
        return "–" if np.isnan(seen).any() else f"{seen.mean():{style}}{spread}"

    def mean(seeds: list[dict[str, Any]], key: str) -> np.ndarray:
        return np.asarray(np.mean([found[key] for found in seeds], axis=0))

    first, reference = next(iter(scenarios.items()))
    table = [
        [
            "Scenario",
            "σ",
            f"Over {first}",
            "Excess",
            "Background",
            "Peak offset (°)",
            "68% within (°)",
        ]
    ]
    for name, seeds in scenarios.items():
        ratio = "–"
        if mean(reference, "resampled").min() > 1:
            value, draws = (
                mean(seeds, k) / mean(reference, k) for k in ("significance", "resampled")
            )
            ratio = f"{value:.2f} ± {draws.std():.2f}"
        table.append(
            [
                name,
                over_seeds([found["significance"] for found in seeds], ".1f"),
                ratio,
                over_seeds([found["excess"] for found in seeds], ".0f"),
                over_seeds([found["alpha"] * found["n_off"] for found in seeds], ".0f"),
                over_seeds([found["peak_offset_deg"] for found in seeds], ".3f"),
                over_seeds([found["angular_resolution_deg"] for found in seeds], ".3f"),
            ]
        )
    return table
