"""The plainest stereo reconstruction: a weighted mean of the telescopes' own results."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from operator import attrgetter

import numpy as np

from gammabridge.core.events import Predictions
from gammabridge.image.array_light import mean_over_images
from gammabridge.instrument import frames

_OPTIONAL = [field.name for field in fields(Predictions) if field.default is None]


def weighted_mean(n_events: int, parts: Iterable[tuple[np.ndarray, Predictions]]) -> Predictions:
    """Each part is a telescope's: the array event of each of its rows, and their results.

    The weights are the intensities. Errors are averaged like the rest, which overstates them
    where the telescopes err independently.
    """
    shares = list(parts)

    def mean(column: Callable[[Predictions], np.ndarray | None], *shape: int) -> np.ndarray:
        total, weights = np.zeros((2, *shape, n_events))
        for rows, own in shares:
            if (values := column(own)) is not None:
                weight = np.fmax(own.intensity_pe, 1).astype(float) * np.isfinite(values)
                total[..., rows] += weight * np.nan_to_num(values)
                weights[..., rows] += weight
        return total / np.where(weights, weights, np.nan)

    given = {name for _, own in shares for name in own.columns() if name in _OPTIONAL}
    return Predictions(
        np.exp(mean(lambda own: np.log(own.energy_tev))),
        *frames.alt_az(mean(lambda own: frames.direction(own.alt_rad, own.az_rad).T, 3).T),
        mean(lambda own: own.gammaness),
        mean_over_images(n_events, ((rows, own.intensity_pe) for rows, own in shares)),
        **{name: mean(attrgetter(name)) for name in given},
    )
