import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from scipy import optimize, stats

import ppl_shrinkage as ps
from benchmarks.studies import horseshoe
from tests.helpers import initial_params, line, terms


@pytest.mark.parametrize("form", [ps.Expanded(), ps.Hierarchical()])
@pytest.mark.parametrize("slab", [None, 0.7])
def test_the_prior_matches_quadrature(slab, form):
    prior = ps.Horseshoe(0.3, slab, parametrization=form, base_std=2.0)
    draw = jax.vmap(lambda key: handlers.seed(ps.weights, key)("a", (2, 1), prior=prior))
    sizes = np.abs(draw(jax.random.split(jax.random.key(0), 100_000)))[..., 0]
    quantiles = np.tan(np.pi / 2 * (np.arange(1000) + 0.5) / 1000)
    std = 2 * ((slab or np.inf) ** -2 + np.outer(0.3 * quantiles, quantiles) ** -2) ** -0.5
    for size in (0.03, 0.5, 3.0):
        given_tau = np.mean(2 * stats.norm.cdf(size / std) - 1, axis=1)
        found = np.mean(sizes[:, 0] < size), np.mean(sizes.max(axis=1) < size)
        np.testing.assert_allclose(found, [given_tau.mean(), np.mean(given_tau**2)], atol=0.005)


_m_step = jax.jit(
    lambda prior, moment, count: prior.m_step(moment, count)["unit"], static_argnums=0
)


@pytest.mark.parametrize(
    "prior", [ps.Horseshoe(0.1, 2.0), ps.Horseshoe(3.0, 0.01), ps.Horseshoe(1e-3, 0.1)]
)
@given(log_moment=st.floats(-16, 10), count=st.sampled_from([1, 5, 50, 5000]))
def test_the_m_step_is_the_bound_s_maximum(prior, log_moment, count):
    def cost(log_square):
        own = prior.global_scale**2 * np.exp(log_square)
        penalty = -count * np.log(prior.slab_scale**-2 + 1 / own) + np.exp(log_moment) / own
        return np.logaddexp(0, log_square) + penalty / 2

    best = optimize.minimize_scalar(cost, bounds=(-30, 30), options={"xatol": 1e-8})
    found = np.log(float(_m_step(prior, np.exp(np.float32(log_moment)), count)))
    assert cost(found) - best.fun < 1e-4


@pytest.mark.slow
def test_with_no_slab_em_is_that_of_ard():
    def fit_and_gradient(prior):
        guide, data = ps.EMGuide(ps.Network(hidden=(3,), prior=prior)), line(20)
        loss = jax.grad(lambda params: sum(terms(ps.ShrinkageELBO(), guide, params, *data)))
        return np.hstack([g.ravel() for g in jax.jit(loss)(initial_params(guide, *data)).values()])

    found, wanted = map(fit_and_gradient, (ps.Horseshoe(0.2), ps.ARD(ps.HalfCauchy(0.2))))
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("fully_optimised")
@pytest.mark.parametrize("slab", [None, 2.0])
def test_a_sparse_line_agrees_with_plain_numpyro(slab):
    row = horseshoe.compare(slab, seed=1, draws=1000)
    assert row["largest difference of means, in stds"] < 0.35
    assert 0.85 < row["median ratio of stds"] < 1.15
    assert row["the five largest are real"]
    if slab:  # The posterior itself leans on single rows, so diagnose must say so.
        assert row["their share"] > 0.01
        assert "pareto_k" in row["failed checks"]


@pytest.mark.slow
def test_a_tiny_global_scale_still_finds_two_columns_among_many():
    network = ps.Network(hidden=(), prior=ps.Horseshoe(1e-3, 2.0))
    for seed, (slopes, noise) in enumerate([((1, 1), 0.3), ((1, -1), 0.5), ((0.7, 0.7), 0.1)]):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(80, 200))
        y = x[:, :2] @ slopes + noise * rng.normal(size=80)
        found = ps.fit_svi(network, x, y, key=0).params["output_weight.mean"][:, 0]
        np.testing.assert_allclose(found[:2], np.linalg.lstsq(x[:, :2], y)[0], atol=0.03)
        assert np.abs(found[2:]).max() < 0.01
