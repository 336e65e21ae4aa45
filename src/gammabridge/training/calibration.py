"""Setting a trained network's error bars and gammaness right, on showers that it has not seen."""

from collections.abc import Iterable

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from gammabridge.core import tasks
from gammabridge.nets.errors import knot_weights, log_misses
from gammabridge.nets.network import Network
from gammabridge.training.module import Tensors

CALIBRATION_EVENTS = 30_000

_MIN_EVENTS = 20  # of each class
_PRIOR_EVENTS = 300  # with fewer near a knot, it leans on the offset of all energies


@torch.no_grad()
def calibrate(network: Network, held_out: Iterable[Tensors]) -> None:
    head, parts = network.errors, []
    assert head is not None
    for images, context, labels in held_out:
        features = network.features(images, context)
        opinions = network.opinions(features, context)
        parts.append((opinions.mean(dim=0), head(features, context, opinions), labels))
    if not parts:
        return
    outputs, log_errors, labels = map(torch.cat, zip(*parts, strict=True))
    is_gamma = labels[:, tasks.CLASS.start] > 0
    if min(int(is_gamma.sum()), int((~is_gamma).sum())) < _MIN_EVENTS:
        return
    beyond = (log_misses(outputs, labels) - log_errors)[is_gamma].numpy()
    nearness = knot_weights(outputs[is_gamma, tasks.ENERGY]).numpy().astype(float)
    for knot, weights in enumerate(nearness.T):
        weights = weights + _PRIOR_EVENTS / len(weights)
        for column, coverage in enumerate(tasks.COVERAGES):
            found = np.quantile(beyond[:, column], coverage, weights=weights, method="inverted_cdf")
            head.offsets[knot, column] = float(found)
    # Balanced, so that gammaness does not depend on how many protons were simulated.
    line = LogisticRegression(class_weight="balanced").fit(outputs[:, tasks.CLASS], is_gamma)
    if line.coef_.item() > 0:
        head.logit_line[:] = torch.tensor([line.coef_.item(), line.intercept_.item()])
