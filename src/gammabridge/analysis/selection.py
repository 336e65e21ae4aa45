"""Ranking recipes without target labels, and how well that ranking holds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from gammabridge.analysis.merit import Outcomes, auc
from gammabridge.core.tasks import overall_loss

_WORST_LOG_RATIO, _WORST_THETA_DEG = 1.0, 2.0  # so that a few failures do not set the mean
_MIN_CANDIDATES = 3


class Candidate(NamedTuple):
    """`overall_error` on three sets. Only the last needs the target's labels."""

    condition: str
    scenario: str
    seed: int
    source: float
    estimate: float
    true: float


class Tracking(NamedTuple):
    criterion: str
    choices: int
    rank_correlation: float  # with the true error, as a mean over the choices
    mean_regret: float  # the chosen candidate's true error over the best one's, less one
    worst_regret: float


def overall_error(events: Outcomes) -> float:
    gammas = events[events.is_gamma]
    return overall_loss(
        {
            "energy": np.minimum(np.abs(np.log10(gammas.energy_ratio)), _WORST_LOG_RATIO).mean(),
            "direction": np.minimum(gammas.theta_deg, _WORST_THETA_DEG).mean(),
            "class": 1 - auc(gammas.gammaness, np.sort(events.gammaness[~events.is_gamma])),
        }
    )


def choices(candidates: Sequence[Candidate]) -> Mapping[tuple[str, int], list[Candidate]]:
    """Each condition and seed is one choice among its scenarios."""
    groups: dict[tuple[str, int], list[Candidate]] = {}
    for candidate in candidates:
        if np.isfinite(candidate[3:]).all():
            groups.setdefault((candidate.condition, candidate.seed), []).append(candidate)
    return {key: group for key, group in groups.items() if len(group) >= _MIN_CANDIDATES}


def tracking(candidates: Sequence[Candidate]) -> list[Tracking]:
    found = []
    groups = choices(candidates).values()
    for criterion in ("estimate", "source") if groups else ():
        pairs = [np.array([(getattr(c, criterion), c.true) for c in group]).T for group in groups]
        ranks = [spearmanr(*pair).statistic if np.ptp(pair, axis=1).all() else 0 for pair in pairs]
        regrets = [true[guess.argmin()] / true.min() - 1 for guess, true in pairs]
        figures = map(float, (np.mean(ranks), np.mean(regrets), max(regrets)))
        found.append(Tracking(criterion, len(pairs), *figures))
    return found
