import numpy as np
import pytest
import torch

from gammabridge.balancing.fixed import Fixed
from gammabridge.balancing.gradnorm import GradNorm, gradnorm_loss
from gammabridge.balancing.interface import Training
from gammabridge.balancing.uncertainty import Uncertainty
from gammabridge.core.methods import BALANCERS

SIZES = {"energy": 0.1, "class": 0.5, "domain": 2.0}


def settle(config, steps=1500, domain_bound=100.0):
    """Balance losses that stay as they are, with gradients as large as their values."""
    shared = torch.nn.Parameter(torch.ones(1))
    balancer = config.build(
        Training(dict.fromkeys(SIZES, 100.0) | {"domain": domain_bound}, steps, shared)
    )
    for _ in range(steps):
        shared.grad = None
        balancer.combine({task: size * shared.sum() for task, size in SIZES.items()}).backward()
        used = balancer.weights().detach().clone()
        balancer.update()
    return used.numpy(), shared.grad.item()


@pytest.mark.parametrize("name", BALANCERS.names())
def test_every_balancer_sends_the_network_its_weighted_gradients(name):
    weights, gradient = settle(BALANCERS[name](), steps=20)
    assert gradient == pytest.approx(weights @ list(SIZES.values()), rel=1e-5)


def test_uncertainty_weights_settle_at_one_over_the_loss():
    np.testing.assert_allclose(settle(Uncertainty())[0], [10, 2, 0.5], rtol=0.01)


def test_gradnorm_evens_out_the_gradients():
    weights, _ = settle(GradNorm())
    assert weights.sum() == pytest.approx(3, rel=1e-4)
    np.testing.assert_allclose(weights * list(SIZES.values()), weights[0] * 0.1, rtol=0.05)


@pytest.mark.parametrize("config", [Uncertainty(), GradNorm()])
def test_the_domain_weight_stays_within_its_bound(config):
    assert settle(config, domain_bound=0.05)[0][2] == pytest.approx(0.05, rel=0.05)


def test_gradnorm_loss_and_gradient_in_closed_form():
    weights = torch.tensor([1.0, 2.0], requires_grad=True)
    loss = gradnorm_loss(weights, torch.tensor([4.0, 1.0]), torch.tensor([0.5, 1.5]), alpha=1)
    assert loss.item() == pytest.approx(abs(4 - 1.5) + abs(2 - 4.5))
    assert torch.autograd.grad(loss, weights)[0].tolist() == [4, -1]


def test_fixed_weights_are_the_users():
    assert settle(Fixed(energy=3, particle=2, domain=0), steps=2)[0].tolist() == [3, 2, 0]
