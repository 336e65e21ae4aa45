"""`demo`: the whole job on simulated events."""

import shutil
from pathlib import Path

import numpy as np

from gammabridge.analysis.results import results_csv
from gammabridge.core.errors import GammabridgeError, suggest
from gammabridge.core.events import EventBatch
from gammabridge.core.files import PathLike, claim_output, write_bytes
from gammabridge.image.hillas import cleaned_intensity_pe
from gammabridge.reconstruction.reconstructor import load_model
from gammabridge.reports.displays import event_figure
from gammabridge.reports.learning import learning_figure
from gammabridge.reports.merit import merit_figure, method_text, summary_table
from gammabridge.reports.page import SIMULATOR_CAVEAT, Section, png, write_page
from gammabridge.workflows.studies.config import Study
from gammabridge.workflows.studies.plan import Cell, plan
from gammabridge.workflows.studies.runner import Outcome, running

_SCALES = {"debug": 0.01, "full": 1.0}
# Zenith, azimuth, night sky and extractor. LST-1's dark nights have two to three dark skies.
_SKIES = (
    (20, 180, 1.0, "local-peak"),
    (20, 0, 1.0, "unbiased"),
    (18, 50, 2.5, "local-peak"),
    (22, 250, 1.5, "local-peak"),
    (5, 180, 2.0, "local-peak"),
    (12, 300, 3.2, "local-peak"),
    (30, 100, 1.0, "local-peak"),
    (34, 340, 2.8, "local-peak"),
    (42, 270, 2.5, "unbiased"),
    (50, 90, 2.0, "local-peak"),
)
_GAMMAS_PER_SKY, _PROTONS_PER_SKY = 13_000, 5_000
_TARGET_NSB = 8
_EPOCHS = 5
_DISPLAYED_QUANTILES = (0.55, 0.75, 0.9, 0.98)  # of the intensity


def demo(*, out: PathLike, preset: str = "full", overwrite: bool = False) -> Path:
    """Leave `model.safetensors` and `report.html` in `out`, and return the report."""
    if preset not in _SCALES:
        raise GammabridgeError(f"The demo has no preset '{preset}'. {suggest(preset, _SCALES)}")
    folder = Path(out).expanduser()
    model, table, report = (
        claim_output(folder / name, overwrite)
        for name in ("model.safetensors", "results.csv", "report.html")
    )
    study, scratch = demo_study(_SCALES[preset]), folder / ".demo"
    cells = plan(study, scratch)
    with running(cells, workers=1 if preset == "debug" else None) as outcome:
        if outcome.failures:
            raise GammabridgeError(f"The demo failed in {outcome.failures[0]}")
        adapted = next(cell for cell in cells if cell.scenario == "adapted")
        lead, sections = _page(study, outcome, adapted)
    write_bytes(model, adapted.job.model_path.read_bytes())
    write_bytes(table, results_csv([r._replace(condition="") for r in outcome.results()]))
    write_page(report, "gammabridge demo", lead, sections)
    shutil.rmtree(scratch)
    return report


def demo_study(scale: float) -> Study:
    keys = ("zenith_deg", "azimuth_deg", "nsb", "extractor")
    skies = [dict(zip(keys, sky, strict=True)) for sky in _SKIES]
    gammas = {"simulate": "gamma-diffuse", "events": _GAMMAS_PER_SKY, "spectral_index": -1.75}
    protons = {"simulate": "proton", "events": _PROTONS_PER_SKY}
    return Study.parse(
        {
            "source": [beam | sky for sky in skies for beam in (gammas, protons)],
            "target": [{"simulate": "proton", "events": round(max(15_000, 1200 / scale))}],
            "test": [
                {"simulate": "gamma", "events": 20_000},
                {"simulate": "proton", "events": 6_000},
            ],
            "scale": scale,
            "diagnosable": True,
            "conditions": {"moonlight": {"nsb": _TARGET_NSB}},
            "recipe": {"epochs": _EPOCHS},
            "scenarios": {
                "unadapted": {},
                "adapted": {"adapt": "auto"},
                "noise only": {"match_noise": True},
            },
        }
    )


def _page(study: Study, outcome: Outcome, adapted: Cell) -> tuple[list[str], list[Section]]:
    results, model = outcome.results(), load_model(adapted.job.model_path)
    counts = model.file.header["training"]
    lead = [
        f"Three networks learned from {counts['source_events']:,} labelled showers under dark "
        f"skies. They are tested on other showers under moonlight, {_TARGET_NSB} times the darkest "
        f"sky. The adapted one, model.safetensors, also saw {counts['target_events']:,} unlabelled "
        "moonlit cosmic rays, and learned from simulations tuned to their optics and sky, and to "
        "every darker sky. The third one only matched their noise.",
        SIMULATOR_CAVEAT,
    ]
    shown = _typical_events(adapted.test.data.open(adapted.job.work).sample(2000))
    comparison = Section(
        "With and without adaptation",
        [method_text(results, study.efficiency, "that triggered")],
        summary_table(results),
        [png(merit_figure(results, errors=outcome.results("errors")))],
    )
    displays = Section(
        "Moonlit events",
        ["Gammas above and protons below, from faint to bright, with the adapted model's answers."],
        figures=[png(event_figure(shown, model.predict(shown)))],
    )
    learning = Section("Training", figures=[png(learning_figure(model.file.header["history"]))])
    return lead, [comparison, displays, learning]


def _typical_events(events: EventBatch) -> EventBatch:
    """Picked by intensity alone, not by how well they are reconstructed."""
    order = np.argsort(np.nan_to_num(cleaned_intensity_pe(events)))
    is_gamma = events.labels().is_gamma[order]
    classes = order[is_gamma], order[~is_gamma]
    return events[
        np.array([rows[int(q * len(rows))] for rows in classes for q in _DISPLAYED_QUANTILES])
    ]
