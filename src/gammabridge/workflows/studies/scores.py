"""Testing one model of a study."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gammabridge.analysis.features import project_features
from gammabridge.analysis.merit import Outcomes, figures_of_merit, outcomes
from gammabridge.analysis.results import bootstrap_errors
from gammabridge.analysis.selection import overall_error
from gammabridge.core.arrays import ArrayBatch
from gammabridge.core.events import EventBatch
from gammabridge.core.parallel import ordered_map
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.datasets.split import validation_showers
from gammabridge.datasets.store import EventStore
from gammabridge.datasets.tuning import tuning_to
from gammabridge.reconstruction.network import NetworkReconstructor
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.simulation.config import Night
from gammabridge.workflows.studies.data import DataSet

_FEATURE_EVENTS, _RANKING_EVENTS, _BATCH_EVENTS = 1500, 6000, 512


class Test(NamedTuple):
    data: DataSet
    target: DataSet | None  # for a model that never saw the target's labels
    efficiency: float
    in_detail: bool  # with bootstrap errors and features, which one seed is enough for
    is_ranked: bool  # also without the target's labels
    night: DataSet | None


def score(model: Reconstructor, source: DataSet, test: Test, work: Path) -> dict[str, Any]:
    store, thrown = test.data.open_whole(work), test.data.thrown(work)
    start_s = time.process_time()
    events = _outcomes(model, store, np.arange(len(store)))
    events_per_second = len(events) / (time.process_time() - start_s)
    figures = figures_of_merit(events, thrown, test.efficiency)
    scores: dict[str, Any] = {
        "figures": figures,
        "events_per_second": events_per_second,  # of processor time
        "errors": bootstrap_errors(figures, events, thrown, test.efficiency)
        if test.in_detail
        else [],
        "weights": model.file.header.get("history", {}).get("weights"),
        "tuning": model.file.header["training"].get("tuning"),
    }
    if test.night is not None:
        from gammabridge.workflows.studies.nights import detections  # Gammapy is slow to import

        (night,) = test.night.productions
        assert isinstance(night, Night)
        scores["detection"] = detections(model, test.night.open_whole(work), night)
    if test.target is None or not isinstance(model, NetworkReconstructor):
        return scores
    labelled, target = source.open(work), test.target.open(work)
    if test.in_detail:
        samples = [domain.sample(_FEATURE_EVENTS) for domain in (labelled, target)]
        scores["features"] = project_features(*map(model.features, samples))
        scores["gammaness"] = [model.predict(sample).gammaness.tolist() for sample in samples]
    fraction = model.file.header["recipe"]["validation_fraction"]
    if test.is_ranked and fraction and not source.is_of_arrays:
        rows = np.flatnonzero(validation_showers(labelled.header.labels(), fraction))
        rows = rows[:: len(rows) // _RANKING_EVENTS + 1]
        stand_in, _ = tuning_to(labelled, target)
        sets = (_outcomes(model, labelled, rows, change) for change in (None, stand_in.apply))
        scores["ranking"] = [float(overall_error(found)) for found in (*sets, events)]
    return scores


def _outcomes(
    model: Reconstructor,
    store: EventStore | ArrayStore,
    rows: np.ndarray,
    change: Callable[[EventBatch], EventBatch] | None = None,
) -> Outcomes:
    def of_part(start: int) -> Outcomes:
        events = store.take(rows[start : start + _BATCH_EVENTS])
        if isinstance(events, ArrayBatch):
            return outcomes(model.predict_any(events), events.events().labels())
        events = change(events) if change else events
        return outcomes(model.predict(events), events.labels())

    return Outcomes.concatenate(list(ordered_map(of_part, range(0, len(rows), _BATCH_EVENTS))))
