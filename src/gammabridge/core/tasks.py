"""The four tasks, and the columns of a network's outputs, labels and context."""

import math
from collections.abc import Mapping

ENERGY = slice(0, 1)  # log10 of the energy in TeV
DIRECTION = slice(1, 3)  # degrees from the view's origin, along its axes
IMPACT = slice(3, 5)  # the core across the optical axis, along the view's axes
CLASS = slice(5, 6)  # a logit in outputs; 1 for gammas and 0 for others in labels

TASKS = {"energy": ENERGY, "direction": DIRECTION, "impact": IMPACT, "class": CLASS}
N_OUTPUTS = 6
KIND = N_OUTPUTS  # a further column of labels: which of the other particles an event is
OFFSET = KIND + 1  # and the last: the degrees from the pointing to the true direction
# What a network may give after its outputs, in this order.
ERRORS = ("energy_error", "energy_error_95", "direction_error_deg", "direction_error_95_deg")
COVERAGES = 0.68, 0.95, 0.68, 0.95
IMPACT_UNIT_M = 100.0
DOMAIN = "domain"  # the name of the adaptation loss among the tasks

AIRMASS, NOISE, INTENSITY, N_CONTEXT = 0, 1, 2, 16  # moments of the light fill the rest
OVERVIEW_PICTURES, OVERVIEW_SIDE = 5, 12  # of the whole camera; they end an autoencoder's context
OVERVIEW = OVERVIEW_PICTURES * OVERVIEW_SIDE**2


def overall_loss(losses: Mapping[str, float]) -> float:
    """The geometric mean over the tasks that users see, so that a per cent is equal in each."""
    return math.prod(losses[task] for task in ("energy", "direction", "class")) ** (1 / 3)
