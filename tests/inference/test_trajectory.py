"""Trajectories that try again: exact on a funnel, and honest about what they cannot reach."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import ppl_shrinkage as ps
from benchmarks.studies.efficiency import SCHOOLS, eight_schools
from ppl_shrinkage.inference.mcmc.trajectory import hamiltonian_move
from ppl_shrinkage.runtime.randomness import RandomStream, as_key_data


def test_retries_keep_exact_draws_of_a_funnel_exact():
    def potential(z):
        return z["v"] ** 2 / 18 + z["v"] + jnp.sum(z["x"] ** 2) * jnp.exp(-z["v"]) / 2

    def chain(key_data, start):
        def draw(position, number):
            stream, masses = RandomStream(key_data, number), {"v": 1.0, "x": jnp.ones(2)}
            move = hamiltonian_move(stream, potential, position, masses, 0.9, 3, 2)
            return move.position, (move.statistics, move.position["v"] != position["v"])

        return jax.lax.scan(draw, start, jnp.arange(8))

    rng = np.random.default_rng(0)
    v = 3 * rng.normal(size=10_000)
    start = {"v": v, "x": np.exp(v / 2)[:, None] * rng.normal(size=(len(v), 2))}
    keys = jax.vmap(as_key_data)(jax.random.split(jax.random.key(0), len(v)))
    end, (statistics, has_moved) = jax.jit(jax.vmap(chain))(keys, start)
    # Each retry runs forward at every step so far, and back at every coarser one.
    for gradients in (3 + 12 + 3, 3 + 12 + 48 + 3 + 12):
        assert np.mean(has_moved & (statistics["n_steps"] == gradients)) > 0.03
    assert abs(stats.ttest_rel(end["v"], v).statistic) < 3.5
    for standard in (end["v"] / 3, end["x"][:, 0] * np.exp(-end["v"] / 2)):
        assert stats.kstest(standard, "norm").pvalue > 0.01


@pytest.mark.slow
def test_eight_schools_pass_and_match_quadrature():
    fit = ps.fit_mcmc(eight_schools, *SCHOOLS, key=0)
    diagnosis = ps.diagnose(fit)
    assert diagnosis.problems == {}
    assert diagnosis.measures["retries"] > 0
    (errors, y), grid = SCHOOLS, np.arange(0.05, 60, 0.1)
    heights = stats.halfcauchy(scale=5).pdf(grid) * [
        stats.multivariate_normal(cov=25 + np.diag(errors**2 + spread**2)).pdf(y) for spread in grid
    ]
    assert fit.params["spread"].mean() == pytest.approx(np.average(grid, weights=heights), abs=0.2)


@pytest.mark.slow
def test_a_centred_funnel_whose_neck_is_not_reached_fails():
    def funnel(y):
        log_variance = numpyro.sample("log_variance", dist.Normal(0, 3))
        with numpyro.plate("rows", len(y)):
            effects = numpyro.sample("effects", dist.Normal(0, jnp.exp(log_variance / 2)))
            numpyro.sample("y", dist.Normal(effects, 100.0), obs=y)

    fit = ps.fit_mcmc(funnel, np.zeros(9), key=0)
    assert ps.diagnose(fit).problems.keys() >= {"divergences", "retries"}
