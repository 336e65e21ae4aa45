"""Models on the same runs: how sure a difference in significance is."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import poisson

from gammabridge.analysis.detection import distances, li_ma
from gammabridge.analysis.finding import Finding
from gammabridge.analysis.optimisation import event_luck

_RESAMPLES = 200
_POISSON_STEPS = poisson.cdf(np.arange(12), 1)


def resampled_significances(finding: Finding) -> np.ndarray:
    """A bootstrap in which an event counts equally often for every model, so ratios are paired."""
    radius, regions = finding.cuts.radius_deg, finding.search.off_regions
    totals = np.zeros((_RESAMPLES, 2))
    for run in finding.runs:
        on, off, _ = distances([run], finding.source, radius, regions)
        is_near = np.minimum(on, off) < radius
        near, is_in = run.keeping(is_near), np.column_stack([on, off])[is_near] < radius
        for draw, total in enumerate(totals, 1):
            total += np.searchsorted(_POISSON_STEPS, event_luck(near, draw)) @ is_in
    return li_ma(totals[:, 0], totals[:, 1], np.full(_RESAMPLES, finding.counts().alpha))


def ratios_to_first(findings: Sequence[Finding]) -> list[dict[str, float | None]]:
    """A ratio is None unless the first model sees the source."""
    draws = [resampled_significances(finding) for finding in findings]
    first = findings[0].counts().significance
    is_seen = bool(draws[0].min() > 1)
    return [
        {
            "significance_error": float(own.std()),
            "ratio": finding.counts().significance / first if is_seen else None,
            "ratio_error": float((own / draws[0]).std()) if is_seen else None,
        }
        for finding, own in zip(findings, draws, strict=True)
    ]
