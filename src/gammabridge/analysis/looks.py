"""A significance that may be looked at again and again.

Without a source, each count falls into the ON region with a known chance, so a mixture of
likelihood ratios over source strengths is a martingale. By Ville's inequality it ever reaches 1/p
with a probability of at most p, however often and whenever one looks.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtri_exp

_STRENGTHS = np.geomspace(0.02, 50, 24)  # the source's counts over the ON region's background


def log_evidence(n_on: ArrayLike, n_off: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """(..., strength), for a source over none. Those of separate data add up."""
    on, off, ratio = (np.asarray(value, float)[..., None] for value in (n_on, n_off, alpha))
    return on * np.log1p(_STRENGTHS) - (on + off) * np.log1p(_STRENGTHS * ratio / (1 + ratio))


def significance_after_looks(evidence: np.ndarray) -> np.ndarray:
    """In standard deviations, from summed `log_evidence`. Never negative."""
    mixed = logsumexp(evidence, axis=-1) - np.log(len(_STRENGTHS))
    return np.asarray(np.abs(ndtri_exp(-np.maximum(mixed, np.log(2)))))
