"""A study's simulated night, analysed as `night` would without a response."""

from dataclasses import asdict
from typing import Any

import numpy as np

from gammabridge.analysis.comparison import resampled_significances
from gammabridge.analysis.cuts import MIN_INTENSITY_PE, PLAIN_GAMMANESS, Cuts
from gammabridge.analysis.finding import Search, find, summary
from gammabridge.analysis.observations import observation_of, subruns_of
from gammabridge.core.events import Predictions
from gammabridge.core.parallel import ordered_map
from gammabridge.datasets.array_store import ArrayStore
from gammabridge.datasets.store import EventStore
from gammabridge.instrument.lst import SITE_ITRS_M
from gammabridge.reconstruction.reconstructor import Reconstructor
from gammabridge.simulation.config import Night

_LOOSE_GAMMANESS = 0.3  # from which each model's own best cut is sought
_KEPT = ("n_on", "n_off", "alpha", "excess", "significance", "peak_offset_deg")


def detections(
    model: Reconstructor, store: EventStore | ArrayStore, night: Night
) -> dict[str, Any]:
    """At the same cuts for every model, and at its own best ones."""
    batches: Any = store.arrays() if isinstance(store, ArrayStore) else store.batches()
    found = Predictions.concatenate(list(ordered_map(model.predict_any, batches)))
    cuts = Cuts.plain(_LOOSE_GAMMANESS, max(night.min_intensity_pe, MIN_INTENSITY_PE))
    subruns = subruns_of("the night", store.header, found, cuts)
    loose = [observation_of([subrun], SITE_ITRS_M).run for subrun in subruns]
    equal = [run.keeping(run.events.gammaness >= PLAIN_GAMMANESS) for run in loose]
    results = {}
    for name, runs in (("equal", equal), ("optimal", loose)):
        finding = find(runs, (night.ra_deg, night.dec_deg), Search(optimize=name == "optimal"))
        told = summary(finding, *finding.pictures())
        results[name] = {key: told[key] for key in (*_KEPT, "angular_resolution_deg")}
        results[name] |= asdict(finding.cuts)
        results[name]["resampled"] = np.round(resampled_significances(finding), 3).tolist()
    return results
