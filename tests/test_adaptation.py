import numpy as np
import ot
import pytest
import torch
from skada.deep.losses import deepcoral_loss, deepjdot_loss
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from gammabridge.adaptation.dann import Dann
from gammabridge.adaptation.deepcoral import DeepCoral, coral_loss
from gammabridge.adaptation.deepjdot import DeepJdot, label_losses
from gammabridge.adaptation.gradient_layer import gradient_layer, ramp
from gammabridge.adaptation.interface import Source, Target, source_weights, spectrum_matched
from gammabridge.core.methods import ADAPTATIONS
from gammabridge.nets.losses import task_losses


def domains(seed=0, n_events=24, n_features=10):
    torch.manual_seed(seed)
    features = [
        (torch.randn(n_events, n_features, dtype=torch.float64) * s).requires_grad_()
        for s in (1, 2)
    ]
    labels, outputs = torch.randn(2, n_events, 6, dtype=torch.float64)
    labels[:, 5] = torch.arange(n_events) % 2
    weights = torch.full((n_events,), 1 / n_events, dtype=torch.float64)
    return Source(features[0], labels, weights), Target(features[1], outputs.requires_grad_())


def assert_same_loss(ours, theirs, inputs, gradient_factor=1):
    torch.testing.assert_close(ours, theirs, check_dtype=False, rtol=1e-5, atol=1e-9)
    for a, b in zip(*(torch.autograd.grad(loss, inputs) for loss in (ours, theirs)), strict=True):
        assert b.abs().max() > 0
        torch.testing.assert_close(a, gradient_factor * b, rtol=1e-5, atol=1e-9)


def test_gradient_layer_is_the_identity_with_a_scaled_gradient():
    values = torch.randn(5, requires_grad=True)
    passed = gradient_layer(values, -0.3)
    assert torch.equal(passed, values)
    torch.testing.assert_close(torch.autograd.grad(passed.sum(), values)[0], torch.full((5,), -0.3))
    assert [ramp(p) for p in (0, 0.1, 1)] == pytest.approx(np.tanh([0, 0.5, 5]))


@pytest.mark.parametrize("n_features", [10, 200], ids=["covariances", "gram-matrices"])
def test_coral_equals_skadas(n_features):
    source, target = domains(n_features=n_features)
    inputs = source.features, target.features
    assert_same_loss(coral_loss(*inputs, source.weights), deepcoral_loss(*inputs), inputs)


def test_the_mean_term_is_a_squared_distance_between_the_means():
    source, target = domains()
    inputs = source.features, target.features
    expected = deepcoral_loss(*inputs) + 0.3 * mse_loss(*(f.mean(dim=0) for f in inputs))
    assert_same_loss(
        DeepCoral(mean_cost=0.3).loss(source, target, 0.1), expected, inputs, ramp(0.1)
    )


def test_weighted_coral_equals_numpys_covariances():
    source, target = domains()
    weights = torch.rand(24, dtype=torch.float64)
    s, t = (features.detach().numpy().T for features in (source.features, target.features))
    expected = ((np.cov(s, aweights=weights) - np.cov(t)) ** 2).sum() / 400
    assert coral_loss(
        source.features, target.features, weights / weights.sum()
    ).item() == pytest.approx(expected)


def test_deepjdot_equals_skadas_on_a_pure_classification():
    source, target = domains()
    source.labels[:, :5] = 0
    logit = target.outputs[:, 5]
    only_class = Target(target.features, torch.nn.functional.pad(logit[:, None], (5, 0)))
    ours = DeepJdot(feature_cost=0.1, label_cost=2, ramp=False).loss(source, only_class, 0)
    two_logits = torch.stack([torch.zeros_like(logit), logit], dim=1)
    theirs = deepjdot_loss(
        source.labels[:, 5].long(), two_logits, source.features, target.features, 0.1, 2
    )
    torch.testing.assert_close(ours, theirs, check_dtype=False, rtol=1e-5, atol=0)
    inputs = source.features, target.features, logit
    for a, b in zip(*(torch.autograd.grad(v, inputs) for v in (ours, theirs)), strict=True):
        torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-8)


def test_deepjdot_with_all_tasks_and_weights_equals_pot():
    source, target = domains(n_events=8)
    source = source._replace(weights=source_weights(source.labels[:, 5], 0.5, 0.1))
    pairs = [
        [sum(task_losses(o[None], y[None]).values()) for o in target.outputs] for y in source.labels
    ]
    labels = torch.stack([torch.stack(row) for row in pairs])
    torch.testing.assert_close(label_losses(source.labels, target.outputs), labels)
    cost = 0.1 * torch.cdist(source.features, target.features) ** 2 + 2 * labels
    theirs = ot.emd2(source.weights, torch.full_like(source.weights, 1 / 8), cost)
    ours = DeepJdot(feature_cost=0.1, label_cost=2).loss(source, target, 0.1)
    assert_same_loss(ours, theirs, (source.features, target.features, target.outputs), ramp(0.1))


def test_dann_trains_its_classifier_and_reverses_the_features_gradient():
    source, target = domains()
    dann = Dann().build(10).double()

    def plain():
        logits = dann.layers(torch.cat([source.features, target.features]))[:, 0]
        return binary_cross_entropy_with_logits(logits, (torch.arange(48) >= 24).double())

    assert_same_loss(dann.loss(source, target, 0.2), plain(), list(dann.parameters()))
    assert_same_loss(
        dann.loss(source, target, 0.2), plain(), (source.features, target.features), -ramp(0.2)
    )


def test_conditioning_gives_the_source_the_targets_class_balance():
    is_gamma = (torch.arange(100) < 60).double()
    assert (source_weights(is_gamma, 0.6, 1e-4) @ is_gamma).item() == pytest.approx(1e-4)
    assert (source_weights(is_gamma, 0.6, None) @ is_gamma).item() == pytest.approx(0.6)


@pytest.mark.parametrize("name", ADAPTATIONS.names())
def test_every_method_gives_a_scalar_that_reaches_both_domains_after_the_ramp(name):
    source, target = (
        type(d)(*(v.detach().float().requires_grad_(v.requires_grad) for v in d)) for d in domains()
    )
    method = ADAPTATIONS[name]().build(10)
    for progress in (0, 0.5):
        loss = method.loss(source, target, progress)
        assert loss.shape == () and loss > 0
        gradients = torch.autograd.grad(loss, (source.features, target.features))
        assert [bool(gradient.any()) for gradient in gradients] == [progress > 0] * 2


def test_matching_intensities_gives_the_sources_protons_the_targets_spectrum():
    torch.manual_seed(0)
    source, target = (torch.empty(1000).exponential_(index) for index in (1.0, 1.7))
    target += 0.5  # a higher threshold
    is_gamma = (torch.arange(1000) % 2).float()
    weights = spectrum_matched(source_weights(is_gamma, 0.5, 1e-4), source, target)
    assert weights @ is_gamma < 1e-3
    for edge in (0.3, 1, 2):
        share = (target > edge).float().mean()
        assert (weights @ (source > edge).float()).item() == pytest.approx(share.item(), abs=0.04)
