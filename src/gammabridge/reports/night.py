"""The parts of a night's page that are not the detection's own."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gammabridge.analysis.diagnosis import VERDICTS
from gammabridge.reports.page import SIMULATOR_CAVEAT, Section

_LISTED_WARNINGS = 20


def simulation_text(night: Mapping[str, Any]) -> str:
    return (
        f"The night was simulated with a flux of {night['flux_multiplier']:g} Crabs and a "
        f"threshold of {night['min_intensity_pe']:g} p.e. {SIMULATOR_CAVEAT}"
    )


def comparison_section(models: Mapping[str, Mapping[str, Any]]) -> Section:
    def optional(value: float | None, style: str = ".3f") -> str:
        return "–" if value is None else format(value, style)

    table = [
        [
            "Model",
            "σ",
            "Over the first",
            "Excess",
            "Background",
            "Peak offset (°)",
            "68% within (°)",
        ]
    ]
    for name, row in models.items():
        ratio = "–" if row["ratio"] is None else f"{row['ratio']:.2f} ± {row['ratio_error']:.2f}"
        table.append(
            [
                name,
                f"{row['significance']:.1f} ± {row['significance_error']:.1f}",
                ratio,
                f"{row['excess']:,.0f} ± {row['excess_error']:.0f}",
                f"{row['alpha'] * row['n_off']:,.0f}",
                optional(row["peak_offset_deg"]),
                optional(row["angular_resolution_deg"]),
            ]
        )
    text = (
        "All on the same subruns. Errors are from resampling the events, in the same way for every "
        "model. The rest of this page is the first model's."
    )
    return Section("Models", [text], table)


def verdict_section(runs: Sequence[Mapping[str, Any]], folder: str) -> Section:
    """`folder` is the way from this page to the runs' own."""
    table = [["Run", "Verdict", "Checks that are not green", "Remedy"]]
    for run in runs:
        doubts = [check for check in run["checks"] if check["colour"] != "green"]
        findings = " ".join(
            f"{c['name'].capitalize()} ({c['colour']}): {c['finding']}" for c in doubts
        )
        remedies = " ".join(dict.fromkeys(check["remedy"] for check in doubts))
        table.append([str(run["obs_id"]), run["verdict"], findings or "none", remedies])
    colour_of = {verdict: colour for colour, verdict in VERDICTS.items()}
    colours, links = [colour_of[r["verdict"]] for r in runs], [folder + r["page"] for r in runs]
    return Section("Diagnosis", [], table, is_prose=True, colours=colours, links=links)


def subrun_section(subruns: Mapping[Path, Mapping[str, Any]]) -> Section:
    counts: Counter[int] = Counter()
    noises = defaultdict(list)
    for facts in subruns.values():
        counts.update(facts["runs"])
        for run, noise in facts["noise_pe"].items():
            noises[int(run)].append(noise)
    table = [["Run", "Files", "Noise (p.e.)"]] + [
        [str(run), str(count), f"{np.median(noises[run]):.2f}" if noises[run] else "–"]
        for run, count in sorted(counts.items())
    ]
    events = sum(facts["events"] for facts in subruns.values())
    warnings = [f"{path.name}: {w}." for path, facts in subruns.items() for w in facts["warnings"]]
    more = [f"... and {len(warnings) - _LISTED_WARNINGS} more."] * (
        len(warnings) > _LISTED_WARNINGS
    )
    text = [f"{events:,} events in {len(subruns)} files.", *warnings[:_LISTED_WARNINGS], *more]
    return Section("Inputs", text, table)
