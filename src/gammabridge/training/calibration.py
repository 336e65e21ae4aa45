"""Setting a trained network's error bars and gammaness right, on showers that it has not seen."""

from collections.abc import Iterable

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from gammabridge.core import tasks
from gammabridge.nets.errors import calibration_terms, log_misses
from gammabridge.nets.network import Network
from gammabridge.training.module import Tensors

CALIBRATION_EVENTS = 30_000

_MIN_EVENTS = 20  # of each class
_WOBBLE_DEG = 0.4
_ROUNDING = 0.02  # of the quantile loss's corner, which a gradient method cannot settle on
_KNOT_COST, _SLOPE_COST = 50.0, 10.0  # of a squared coefficient, in events' losses


@torch.no_grad()
def calibrate(network: Network, held_out: Iterable[Tensors]) -> None:
    head, parts = network.errors, []
    assert head is not None
    for images, context, labels in held_out:
        features = network.features(images, context)
        opinions = network.opinions(features, context)
        outputs = opinions.mean(dim=0)
        terms = calibration_terms(outputs, context)
        parts.append((outputs, terms, head(features, context, opinions), labels))
    if not parts:
        return
    outputs, terms, log_errors, labels = map(torch.cat, zip(*parts, strict=True))
    is_gamma = labels[:, tasks.CLASS.start] > 0
    if min(int(is_gamma.sum()), int((~is_gamma).sum())) < _MIN_EVENTS:
        return
    beyond = log_misses(outputs, labels) - log_errors
    # Most diffuse gammas are far off the axis, and sources are not: each angle counts equally.
    weights = 1 / labels[is_gamma, tasks.OFFSET].clamp(min=_WOBBLE_DEG)
    head.offsets[:] = quantile_fit(terms[is_gamma], beyond[is_gamma], weights / weights.mean())
    # Balanced, so that gammaness does not depend on how many protons were simulated.
    line = LogisticRegression(class_weight="balanced").fit(outputs[:, tasks.CLASS], is_gamma)
    if line.coef_.item() > 0:
        head.logit_line[:] = torch.tensor([line.coef_.item(), line.intercept_.item()])


@torch.enable_grad()
def quantile_fit(terms: Tensor, beyond: Tensor, weights: Tensor) -> Tensor:
    """(term, error): a quantile regression, in which the knots lean on their common value."""
    terms, beyond = terms.double(), beyond.double()
    found = beyond.new_zeros(terms.shape[1], beyond.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS([found], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        left, knots, slopes = beyond - terms @ found, found[:-2], found[-2:]
        below = torch.nn.functional.softplus(-left, 1 / _ROUNDING)
        total = ((left * left.new_tensor(tasks.COVERAGES) + below) * weights[:, None]).sum()
        total = total + _KNOT_COST * (knots - knots.mean(dim=0)).square().sum()
        mean = (total + _SLOPE_COST * slopes.square().sum()) / len(terms)
        mean.backward()
        return mean

    solver.step(loss)
    return found.detach().float()
