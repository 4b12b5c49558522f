import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl_shrinkage as ps
from tests.helpers import initial_params, line, terms

X, Y = line(32)


def linear(prior):
    return ps.Network(hidden=(), prior=prior, likelihood=ps.GaussianLikelihood(ps.FixedNoise(1.0)))


def factor_params(prior, mean, log_alpha):
    """One weight with this mean and α, and a bias at its prior."""
    spread = {"log_std": 0.5 * log_alpha + np.log(abs(mean))}
    parts = {"mean": mean, **({"log_alpha": log_alpha} if prior.multiplicative else spread)}
    weight = {f"output_weight.{name}": jnp.full((1, 1), float(v)) for name, v in parts.items()}
    return weight | {"output_bias.mean": jnp.zeros(1), "output_bias.log_std": jnp.zeros(1)}


def engine_kl(prior, mean, log_alpha):
    params = factor_params(prior, mean, log_alpha)
    return terms(ps.ShrinkageELBO(), ps.EMGuide(linear(prior)), params, X[:, :1], Y).kl


@pytest.mark.parametrize("multiplicative", [False, True])
def test_both_kls_match_the_oracle_in_the_objective(oracle, multiplicative):
    for case in oracle["per_weight_ard_kl"]:
        log_alpha = 2 * np.log(case["sigma"] / abs(case["mu"]))
        found = engine_kl(ps.WeightARD(multiplicative=multiplicative), case["mu"], log_alpha)
        assert found == pytest.approx(case["kl"], abs=2e-6)
    for case in oracle["log_uniform_kl"]:
        found = engine_kl(ps.SparseVD(multiplicative=multiplicative), -0.7, case["log_alpha"])
        assert found == pytest.approx(case["kl"], abs=0.01)


def test_the_multiplicative_gradient_is_far_noisier_at_large_alpha():
    def gradient_variance(multiplicative, log_alpha):
        prior = ps.SparseVD(multiplicative=multiplicative)
        objective = ps.ShrinkageELBO(estimator=ps.LocalReparametrization())
        guide, mean = ps.EMGuide(linear(prior)), 0.5 * np.exp(-0.5 * max(log_alpha, 0))

        def loss(params, key):
            return sum(terms(objective, guide, params, X[:, :1], Y, key=key))

        gradients = jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(
            factor_params(prior, mean, log_alpha), jax.random.split(jax.random.key(0), 400)
        )
        return float(gradients["output_weight.mean"].var())

    assert gradient_variance(True, 6.0) > 100 * gradient_variance(False, 6.0)
    assert gradient_variance(True, -8.0) == pytest.approx(gradient_variance(False, -8.0), rel=0.1)


@pytest.mark.parametrize("prior", [ps.WeightARD(), ps.SparseVD(multiplicative=True)])
def test_means_of_exactly_zero_have_finite_gradients(prior):
    guide = ps.EMGuide(linear(prior))
    params = initial_params(guide, X, Y) | {"output_weight.mean": np.zeros((2, 1), np.float32)}
    objective = ps.ShrinkageELBO(estimator=ps.LocalReparametrization())
    gradient = jax.jit(jax.grad(lambda p: sum(terms(objective, guide, p, X, Y))))(params)
    assert all(np.isfinite(value).all() for value in gradient.values())


def test_an_importance_weighted_bound_is_refused():
    with pytest.raises(ValueError, match="improper"):
        ps.fit_svi(linear(ps.SparseVD()), X, Y, key=0, objective=ps.ImportanceWeightedELBO())
