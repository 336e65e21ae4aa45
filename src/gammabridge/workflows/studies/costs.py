"""Each scenario's accuracy beside its speed and the cost of its training."""

import json
from pathlib import Path

import numpy as np

from gammabridge.analysis.results import Result, csv_bytes
from gammabridge.core.files import write_bytes
from gammabridge.reports.merit import summary_table
from gammabridge.workflows.studies.jobs import Job
from gammabridge.workflows.studies.runner import Outcome

COSTS = "costs.csv"

_COLUMNS = "condition", "scenario", "seed", "events_per_core_second", "training_core_seconds"
COST_TEXT = (
    "Speeds and costs are in processor time, so for one core, and leave out reading DL1. A cost "
    "includes the training that a scenario starts from, and counts from its last resumption."
)


def summaries_with_costs(
    outcome: Outcome, results: list[Result], folder: Path
) -> dict[str, list[list[str]]]:
    """Write the costs, and return each condition's table."""
    rows = [
        (
            c.condition,
            c.scenario,
            c.job.recipe.seed,
            s.get("events_per_second", np.nan),
            _cost(c.job),
        )
        for c, s in outcome.scored
    ]
    write_bytes(folder / COSTS, csv_bytes([_COLUMNS, *rows]))
    tables = {}
    for condition in dict.fromkeys(row[0] for row in rows):
        header, *table = summary_table([r for r in results if r.condition == condition])
        for line in table:
            means = np.mean([row[3:] for row in rows if row[:2] == (condition, line[0])], axis=0)
            line += [f"{mean:,.0f}" if np.isfinite(mean) else "–" for mean in means]
        header += ["Events a second", "Training (s)"]
        tables[condition] = [header, *table]
    return tables


def _cost(job: Job | None) -> float:
    if job is None:
        return 0.0
    own = json.loads(job.cost_path.read_bytes()) if job.cost_path.exists() else np.nan
    return float(own + _cost(job.start))
