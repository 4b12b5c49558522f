from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import ppl_shrinkage as ps

# Each hyperprior with its log density at a variance, written independently in float64.
LOG_DENSITIES = {
    ps.InverseGamma(3, 3): stats.invgamma(3, scale=3).logpdf,
    ps.InverseGamma(1, 10): stats.invgamma(1, scale=10).logpdf,
    ps.InverseGamma(0.01, 0.01): stats.invgamma(0.01, scale=0.01).logpdf,
    ps.HalfCauchy(1.0): lambda v: stats.halfcauchy.logpdf(np.sqrt(v)),
    ps.HalfCauchy(0.05): lambda v: stats.halfcauchy.logpdf(np.sqrt(v), scale=0.05),
    ps.LogUniform(): lambda v: -np.log(v),
    ps.Flat(): np.zeros_like,
}
PROPER = [hyperprior for hyperprior in LOG_DENSITIES if not hyperprior.scale_free]
moments = st.lists(st.floats(-8, 4), min_size=5, max_size=5).map(lambda e: 10.0 ** np.array(e))
nudges = st.lists(st.floats(-3, 3), min_size=6, max_size=6).map(np.array)


def from_oracle(name, **values):
    kinds = {"inverse_gamma": ps.InverseGamma, "half_cauchy": ps.HalfCauchy}
    return {**kinds, "log_uniform": ps.LogUniform, "flat": ps.Flat}[name](*values.values())


@partial(jax.jit, static_argnums=(0, 2))
def m_step(prior, row_moments, columns):
    return prior.m_step(row_moments, columns)


def bound(hyperprior, variances, row_moments, columns):
    """The part of the bound that the scales change."""
    row_variances = np.prod(np.broadcast_arrays(*variances.values()), axis=0)
    gaussian = -0.5 * np.sum(columns * np.log(row_variances) + row_moments / row_variances)
    return gaussian + sum(np.sum(LOG_DENSITIES[hyperprior](v)) for v in variances.values())


def test_m_steps_match_the_oracle(oracle, precision):
    for case in oracle["m_step"]:
        found = from_oracle(**case["prior"]).m_step(jnp.asarray(case["M"]), case["D"])
        assert float(found) == pytest.approx(case["variance"], rel=precision, abs=0), case


def test_the_joint_solve_matches_the_oracle(oracle, precision):
    for case in oracle["joint_m_step"]:
        prior = ps.ARDADD(from_oracle(**case["prior"]))
        found = m_step(prior, jnp.asarray(case["row_M"]), case["columns"])
        np.testing.assert_allclose(found["block"], case["tau"], rtol=precision)
        np.testing.assert_allclose(found["unit"], case["lambda"], rtol=precision)


@pytest.mark.parametrize(
    "prior",
    [kind(h) for kind in (ps.ARD, ps.ADD) for h in LOG_DENSITIES] + list(map(ps.ARDADD, PROPER)),
    ids=lambda prior: f"{type(prior).__name__}-{prior.hyperprior}",
)
@given(moments, st.sampled_from([1, 50]), nudges, st.sampled_from([0.01, 0.1, 1.0]))
def test_an_m_step_never_lowers_the_bound(prior, row_moments, columns, nudge, size):
    best = {k: np.asarray(v, float) for k, v in m_step(prior, row_moments, columns).items()}
    factors = {"unit": np.exp(size * nudge[:5]), "block": np.exp(size * nudge[5])}
    # The second rival moves along the ridge where every product of λ and τ stays the same.
    ridge = {"unit": 1 / factors["block"], "block": factors["block"]}
    at_best = bound(prior.hyperprior, best, row_moments, columns)
    for change in (factors, ridge):
        rival = {group: best[group] * change[group] for group in best}
        assert at_best >= bound(prior.hyperprior, rival, row_moments, columns) - 1e-5


@pytest.mark.parametrize("hyperprior", LOG_DENSITIES, ids=str)
def test_densities_and_slopes_are_right(hyperprior):
    variances = np.array([0.02, 0.7, 30.0])
    density = LOG_DENSITIES[hyperprior]
    at_site = hyperprior.distribution().log_prob(hyperprior.from_variance(variances))
    slope = (density(variances * np.exp(1e-5)) - density(variances * np.exp(-1e-5))) / 2e-5
    np.testing.assert_allclose(hyperprior.log_density(variances), density(variances), rtol=1e-4)
    np.testing.assert_allclose(at_site, density(variances), rtol=1e-4)
    np.testing.assert_allclose(hyperprior.log_slope(variances), slope, rtol=1e-4)


@pytest.mark.parametrize("hyperprior", [ps.LogUniform(), ps.Flat()], ids=str)
def test_ard_add_with_a_scale_free_hyperprior_warns_and_is_ard(hyperprior):
    with pytest.warns(UserWarning, match="held at 1"):
        prior = ps.ARDADD(hyperprior)
    row_moments = jnp.array([0.1, 5.0])
    found = prior.m_step(row_moments, 3)
    assert found["block"] == 1
    np.testing.assert_array_equal(found["unit"], ps.ARD(hyperprior).m_step(row_moments, 3)["unit"])


def test_a_new_hyperprior_s_own_m_step_serves_the_joint_solve():
    @dataclass(frozen=True)
    class Exponential(ps.Hyperprior):
        def distribution(self):
            return dist.Exponential(1.0)

        def m_step(self, moment, count):
            return 2 * moment / (count + jnp.sqrt(count**2 + 8 * moment))

    row_moments = jnp.array([0.3, 2.0, 45.0])
    found = m_step(ps.ARDADD(Exponential()), row_moments, 4)
    tau_given_lambda = Exponential().m_step(jnp.sum(row_moments / found["unit"]), 12)
    np.testing.assert_allclose(found["block"], tau_given_lambda, rtol=1e-4)


def density_only(make, quantity="variance"):
    return type(
        "Mine", (ps.Hyperprior,), {"distribution": lambda _: make(), "quantity": quantity}
    )()


@pytest.mark.parametrize("known", [ps.HalfCauchy(0.05), ps.InverseGamma(3, 3)], ids=str)
@pytest.mark.parametrize("structure", [ps.ARD, pytest.param(ps.ARDADD, marks=pytest.mark.slow)])
def test_the_numerical_m_step_finds_the_closed_form(structure, known, precision):
    prior = structure(density_only(known.distribution, known.quantity))
    row_moments = np.array([1e-9, 1e-3, 0.3, 2.0, 4e3])
    for count in (1, 50):
        found, exact = (m_step(p, row_moments, count) for p in (prior, structure(known)))
        for group in exact:
            np.testing.assert_allclose(found[group], exact[group], rtol=10 * precision)


def test_the_numerical_m_step_takes_the_higher_of_two_peaks():
    def spike_and_slab():
        parts = dist.LogNormal(jnp.array([-8.0, 1.0]), 0.5)
        return dist.MixtureSameFamily(dist.Categorical(jnp.array([0.5, 0.5])), parts)

    row_moments, grid = np.logspace(-4, 1.5, 12), np.logspace(-6, 3, 50_001)[:, None]
    density = sum(stats.lognorm(0.5, scale=np.exp(centre)).pdf(grid) for centre in (-8, 1))
    heights = np.log(density) - (3 * np.log(grid) + row_moments / grid) / 2
    found = m_step(ps.ARD(density_only(spike_and_slab)), row_moments, 3)["unit"]
    assert found.min() < 1e-3 < 1 < found.max()
    np.testing.assert_allclose(found, grid[heights.argmax(axis=0), 0], rtol=1e-3)


def test_the_numerical_m_step_keeps_within_a_bounded_support():
    uniform = density_only(lambda: dist.Uniform(0.5, 2.0), "std")
    found = m_step(ps.ARD(uniform), np.array([0.01, 4.0, 400.0]), 4)["unit"]
    np.testing.assert_allclose(found, [0.25, 1.0, 4.0], rtol=1e-4)
    assert np.isfinite(uniform.log_density(found)).all()
    with pytest.raises(ValueError, match="rules some scales out"):
        m_step(ps.ARDADD(uniform), np.ones(3), 4)


def test_a_prior_with_two_kinds_of_group_gets_their_joint_optimum():
    hyperpriors = {"unit": ps.HalfCauchy(1.0), "global": ps.InverseGamma(3, 3)}
    prior = type("Mine", (ps.Prior,), {"scale_priors": lambda _: hyperpriors})()
    row_moments = np.array([0.3, 2.0, 45.0])

    def loss(logs):
        unit, shared = np.exp(logs[:3]), np.exp(logs[3])
        of_units, of_shared = map(LOG_DENSITIES.get, hyperpriors.values())
        misfit = np.sum(4 * np.log(unit * shared) + row_moments / (unit * shared)) / 2
        return misfit - of_units(unit).sum() - of_shared(shared)

    found = m_step(prior, row_moments, 4)
    exact = np.exp(optimize.minimize(loss, np.zeros(4)).x)
    np.testing.assert_allclose(np.append(found["unit"], found["global"]), exact, rtol=1e-3)
