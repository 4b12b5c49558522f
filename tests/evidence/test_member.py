"""The default's own algebra, against closed forms and finite differences."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import optimize, special, stats

from ppl_shrinkage.evidence.climb import Derivatives, climb
from ppl_shrinkage.evidence.head import Design, Head
from ppl_shrinkage.evidence.layers import layers_of
from ppl_shrinkage.evidence.member import Task, fit_member
from ppl_shrinkage.model.activations import ACTIVATIONS, with_derivative

GELU = partial(with_derivative, "gelu")


def design(features, width=0):
    every = np.arange(features)
    return Design(every, 0 * every, every, every[: features * bool(width)], width, GELU)


def gaussian(y, std=None):
    """With no `std`, the second output is its logarithm."""
    return lambda outputs: stats.norm.logpdf(y, outputs[..., 0], std or np.exp(outputs[..., 1]))


def line(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    return x, x[:, 0] - 0.5 * x[:, 1] + 0.3 * rng.normal(size=rows), rng


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_s_derivative_is_its_slope(name):
    x, activation = np.linspace(-6, 6, 40), ACTIVATIONS[name]
    units, derivatives = with_derivative(name, x)
    np.testing.assert_allclose(units, activation(x), atol=1e-9)
    slopes = (activation(x + 1e-6) - activation(x - 1e-6)) / 2e-6
    np.testing.assert_allclose(derivatives, slopes, atol=1e-6)


def test_numerical_derivatives_are_those_of_a_bernoulli():
    logits, y = np.linspace(-5, 5, 11), np.arange(11) % 2
    found = Derivatives.of(lambda f: y * f[..., 0] - np.logaddexp(0, f[..., 0]), logits[:, None], 0)
    chances = special.expit(logits)
    np.testing.assert_allclose(found.scores, y - chances, atol=1e-7)
    np.testing.assert_allclose(found.information, chances * (1 - chances), atol=1e-6)


@pytest.mark.parametrize(("rows", "features"), [(60, 5), (20, 30)])
def test_a_linear_head_has_the_conjugate_posterior_and_evidence(rows, features):
    x, y, rng = line(rows, features)
    head = Head.start(design(features), x, 0.0, rng)
    summit = climb({0: head}, np.zeros((rows, 1)), gaussian(y, 0.3))
    fitted, a = summit.heads[0], np.column_stack([x, np.ones(rows)])
    variances = fitted.head.variances
    marginal = a * variances @ a.T + 0.09 * np.eye(rows)
    assert summit.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(y, cov=marginal), abs=0.1
    )
    covariance = np.linalg.inv(a.T @ a / 0.09 + np.diag(1 / variances))
    stds = np.sqrt(np.diag(covariance))
    assert np.abs((fitted.head.weights - covariance @ a.T @ y / 0.09) / stds).max() < 0.3
    np.testing.assert_allclose(fitted.deviations(rng, 4000).std(axis=0), stds, rtol=0.06)
    assert variances[2:-1].max() < variances[1] < variances[0]


def test_a_constant_noise_is_the_one_that_maximises_the_evidence():
    x, y, rng = line(30, 15)
    head = Head.start(design(15), x, 0.0, rng)
    summit = climb({0: head}, np.zeros((30, 2)), gaussian(y), constant_noises=[1])
    a = np.column_stack([x, np.ones(30)])
    kernel = a * summit.heads[0].head.variances @ a.T

    def cost(log_std):
        return -stats.multivariate_normal.logpdf(y, cov=kernel + np.exp(2 * log_std) * np.eye(30))

    best = optimize.minimize_scalar(cost, bounds=(-4, 1)).x
    assert summit.outputs[0, 1] == pytest.approx(best, abs=0.08)


def test_the_curvature_is_that_of_the_network_s_own_jacobian():
    x, _, rng = line(12, 3)
    head = Head.start(design(3, width=4), x, 0.0, rng)
    head = replace(head, weights=rng.normal(size=len(head.weights)))
    steps = 1e-6 * np.eye(len(head.weights))
    moved = [replace(head, weights=head.weights + step).at_weights.output for step in steps]
    jacobian = (np.array(moved) - head.at_weights.output).T / 1e-6
    kernel = 2 * jacobian * head.variances @ jacobian.T
    assert head.curvature(np.full(12, 2.0)).log_determinant() == pytest.approx(
        np.linalg.slogdet(np.eye(12) + kernel)[1], abs=1e-3
    )


def test_the_layers_give_what_the_heads_do_and_find_the_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(350, 2))
    y = np.sin(x[:, 0]) + 0.2 * np.exp(0.5 * x[:, 1]) * rng.normal(size=350)
    likelihood = gaussian(y)
    task = Task(x, likelihood, likelihood, 2, [1], True, design(2, 8), np.ones(2, bool), True)
    member = fit_member(task, rng)
    layers = layers_of(member, {0: member.locations[0].deviations(rng, 2)}, features=2)
    units = GELU(x @ layers.hidden_weight[0] + layers.hidden_bias[0])[0]
    outputs = units @ layers.output_weight[0] + x @ layers.linear_weight[0] + layers.output_bias[0]
    for output, fitted in (member.locations | member.noises).items():
        np.testing.assert_allclose(outputs[:, output], fitted.head.at_weights.output, atol=1e-4)
    assert np.std(outputs[:, 0] - np.sin(x[:, 0])) < 0.06
    assert np.std(outputs[:, 1] - 0.5 * x[:, 1]) < 0.15
