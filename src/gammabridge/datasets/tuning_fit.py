"""Finding the optics under which simulated protons look like the target's cosmic rays.

It is a method of moments. The spectrum and the trigger threshold are left free, so that only the
relation between an image's brightness and its shape speaks.
"""

from dataclasses import dataclass

import numpy as np

from gammabridge.core.events import EventBatch
from gammabridge.core.tasks import INTENSITY
from gammabridge.image.tuning import Optics
from gammabridge.image.views import ACROSS, ALONG, view_events

MAX_EVENTS = 40_000  # of each domain

_LIGHT_POWER = -3.0  # of the airmass: a wider light pool, and more extinction
_PRIOR_WIDTHS = np.array([0.3, 0.4])  # of the light's logarithm, and of the spill
_STEPS = np.array([0.12, 0.12])
_LIMITS = np.array([[-1.0, 0.0], [0.5, 0.7]])
_ROUNDS = 4
_WAVES, _WAVELENGTH = 160, 3.0
_BATCH = 512


@dataclass(frozen=True)
class Fitted:
    optics: Optics
    light_scale_error: float  # relative
    spill_error: float
    misfit: float  # χ² for each degree of freedom: about one if the optics explain the target


def shapes(events: EventBatch) -> np.ndarray:
    """(event, 2 + n): the light that a trigger would see, the intensity, then the shape."""
    view = view_events("aligned", events, (0, 0))
    light, confirmed, lag, _ = np.moveaxis(view.images, 1, 0)
    core = light[:, ALONG // 2 - 3 : ALONG // 2 + 3]
    half = ACROSS // 2
    rings = [(core[..., half - 1 - k] + core[..., half + k]).mean(axis=1) for k in (0, 2, 4)]
    total = confirmed.sum(axis=(1, 2)) + 1e-3
    patch = np.sinh(light[:, ALONG // 2 - 3 : ALONG // 2 + 3, half - 3 : half + 3]).sum(axis=(1, 2))
    columns = [
        np.log(np.maximum(patch, 1)),
        view.context[:, INTENSITY : INTENSITY + 6],
        view.context[:, [9, 14]],
        np.abs(view.context[:, [8, 10]]),
        light.max(axis=(1, 2)),
        *rings,
        np.log(total + 1),
        np.log((confirmed * lag**2).sum(axis=(1, 2)) / total + 0.01),
    ]
    return np.column_stack(columns)[view.has_light]
