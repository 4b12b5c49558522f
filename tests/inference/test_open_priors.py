"""Priors whose scales share a parent: a sampled hyperparameter, or a joint hyperprior."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import special

import ppl_shrinkage as ps
from tests.helpers import initial_params

NOISE, DRAWS = 0.5, 200_000
X = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
Y = (X @ [1.0, 0.2, 0.0] + NOISE * np.random.default_rng(1).normal(size=30)).astype(np.float32)


def cauchy(rng, columns=3):
    return np.abs(rng.standard_cauchy((DRAWS, columns)))


#: Each prior as a function of the site `s`, and its weights' prior stds, drawn in NumPy.
CASES = {
    "scale": (lambda s: ps.ARD(ps.HalfCauchy(s)), lambda s, rng: s * cauchy(rng)),
    "rate": (
        lambda s: ps.ARD(ps.InverseGamma(2.0, s), base_std=s),
        lambda s, rng: s * np.sqrt(s / rng.gamma(2.0, size=(DRAWS, 3))),
    ),
    "base_std": (lambda s: ps.FixedScale(s), lambda s, rng: s * np.ones(3)),
    "slab": (
        lambda s: ps.Horseshoe(0.5, slab_scale=s),
        lambda s, rng: (s**-2 + (0.5 * cauchy(rng, 1) * cauchy(rng)) ** -2) ** -0.5,
    ),
    "R2D2": (
        lambda s: ps.R2D2(base_std=s),
        lambda s, rng: s * np.sqrt(rng.dirichlet([0.5] * 3, DRAWS) * rng.f(2, 2, (DRAWS, 1))),
    ),
}


def regression(prior_given, x, y=None):
    prior = prior_given(numpyro.sample("s", dist.LogNormal(-1.5, 1.0)))
    mean = ps.dense("linear", x, 1, prior=prior, bias=False)[:, 0]
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(mean, NOISE), obs=y)


def model_of(case):
    return partial(regression, CASES[case][0])


def exact(case):
    """The evidence, and the posterior means of log s and the weights, by importance sampling."""
    rng = np.random.default_rng(0)
    s = rng.lognormal(-1.5, 1.0, (DRAWS, 1))
    stds, x, y = CASES[case][1](s, rng), X.astype(float) / NOISE, Y.astype(float) / NOISE
    precisions = np.eye(3) + stds[:, :, None] * (x.T @ x) * stds[:, None, :]
    means = stds * np.linalg.solve(precisions, (stds * (x.T @ y))[..., None])[..., 0]
    logs = (means @ x.T @ y - y @ y - np.linalg.slogdet(precisions)[1]) / 2
    evidence = special.logsumexp(logs) - np.log(DRAWS) - len(y) * np.log(2 * np.pi * NOISE**2) / 2
    return evidence, special.softmax(logs) @ np.log(s[:, 0]), special.softmax(logs) @ means


def stock_nuts(model, draws):
    mcmc = MCMC(NUTS(model, target_accept_prob=0.95), num_warmup=500, num_samples=draws)
    mcmc.progress_bar = False
    mcmc.run(jax.random.key(0), X, Y)
    return jax.device_get(mcmc.get_samples())


SAMPLERS = {
    "stock": lambda model: stock_nuts(model, 4000),
    "fit_nuts": lambda model: ps.fit_nuts(model, X, Y, key=0, chains=1, draws=4000),
    "fit_mcmc": lambda model: ps.fit_mcmc(model, X, Y, key=0, chains=1, draws=4000),
}


def draws_by(sampler, model):
    fit = SAMPLERS[sampler](model)
    return fit if sampler == "stock" else fit.sample(key=0, draws=4000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "case"),
    [("stock", "scale"), ("fit_nuts", "slab"), ("fit_mcmc", "scale"), ("fit_mcmc", "rate")],
)
def test_the_samplers_find_the_posterior_of_a_hyperparameter(sampler, case):
    _, log_s, weights = exact(case)
    assert log_s > -1.5 + 3 * 0.08  # The data move it well away from the prior's mean.
    draws = draws_by(sampler, model_of(case))
    assert np.log(draws["s"]).mean() == pytest.approx(log_s, abs=0.08)
    np.testing.assert_allclose(draws["linear_weight"].mean(axis=0)[:, 0], weights, atol=0.015)


@pytest.mark.slow
def test_r2d2_has_the_posterior_of_the_model_written_by_hand():
    def by_hand(x, y):
        noise = numpyro.sample("noise", dist.HalfNormal(1.0))
        r_squared = numpyro.sample("r_squared", dist.Beta(0.3 * 5, 0.7 * 5))
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.full(3, 0.4)))
        std = noise * jnp.sqrt(shares * r_squared / (1 - r_squared))
        weights = std * numpyro.sample("raw", dist.Normal().expand([3]).to_event())
        numpyro.sample("y", dist.Normal(x @ numpyro.deterministic("w", weights), noise), obs=y)

    def ours(x, y=None):
        noise = numpyro.sample("noise", dist.HalfNormal(1.0))
        mean = ps.dense("linear", x, 1, prior=ps.R2D2(0.3, 5.0, 0.4, base_std=noise), bias=False)
        numpyro.sample("y", dist.Normal(mean[:, 0], noise), obs=y)

    drawn = stock_nuts(by_hand, 8000)
    reference = np.column_stack([drawn[name] for name in ("noise", "r_squared", "shares", "w")])
    for sampler in ("stock", "fit_mcmc"):
        drawn = draws_by(sampler, ours)
        variances = drawn["linear_unit_std"] ** 2
        total, weights = variances.sum(axis=1, keepdims=True), drawn["linear_weight"][..., 0]
        found = np.column_stack([drawn["noise"], total / (1 + total), variances / total, weights])
        np.testing.assert_array_less(
            abs(found.mean(0) - reference.mean(0)), 0.12 * reference.std(0)
        )
        np.testing.assert_allclose(found.std(axis=0), reference.std(axis=0), rtol=0.12)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_variational_fit_bounds_the_evidence_with_its_scales_integrated_out(case):
    evidence, log_s, weights = exact(case)
    fit = ps.fit_svi(model_of(case), X, Y, key=0)
    bound, draws = fit.bound(key=0, draws=4000), fit.sample(key=0, draws=4000)
    assert evidence - 2 < bound.value < evidence + 3 * bound.standard_error
    assert bound.log_hyperprior == 0
    assert np.log(draws["s"]).mean() == pytest.approx(log_s, abs=0.3)
    np.testing.assert_allclose(draws["linear_weight"].mean(axis=0)[:, 0], weights, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("fitter", [ps.fit_svi, partial(ps.fit_mcmc, chains=2, draws=200)])
def test_a_fit_is_saved_and_analysed(fitter, tmp_path):
    model = partial(regression, lambda s: ps.R2D2(concentration=s, base_std=2 * s))
    fit = fitter(model, X, Y, key=0)
    fit.save(tmp_path / "fit")
    again = ps.load(tmp_path / "fit", model)
    np.testing.assert_equal(again.predict(X, key=0), fit.predict(X, key=0))
    table = ps.relevance(again, X)
    assert table.selected[0] and not table.selected[2] and table.scale.idxmax() == 0
    assert "pareto_k" in ps.diagnose(again, X, Y).measures
    export = ps.to_arviz(again, X, Y, draws=20)
    assert export["posterior"]["linear_unit_std"].dims[2:] == ("column",)
    assert {"s", "linear_unit_std"} <= set(export["prior"].data_vars)


@pytest.mark.slow
def test_a_network_under_r2d2_is_saved_whole_and_pruned(tmp_path):
    network = ps.Network(hidden=(6,), prior=ps.R2D2(precision=jnp.array(3.0)))
    fit = ps.fit_svi(network, X, Y, key=0, steps=2000)
    fit.save(tmp_path / "fit")
    again = ps.load(tmp_path / "fit")
    assert again.bound(X, Y, key=0) == fit.bound(key=0)
    smaller = ps.prune(fit, tolerance=0.05)
    assert smaller.pruned.weights_after < smaller.pruned.weights_before
    before, after = (f.predict(X, key=0)["mean"].mean(axis=0) for f in (fit, smaller))
    assert np.std(before - after) < 0.3 * np.std(before)


def test_a_numpyro_param_is_a_hyperparameter_from_the_first_step():
    def model(x):
        scale = numpyro.param("scale", 1.0, constraint=dist.constraints.positive)
        ps.dense("linear", x, 1, prior=ps.ARD(ps.HalfCauchy(scale)))

    assert "linear_unit.log_std" in initial_params(ps.EMGuide(model), X)


def test_fits_that_hold_scales_or_weights_at_a_point_refuse_with_the_reason():
    with pytest.raises(ValueError, match=r"'linear' has a hyperparameter that is sampled.*fit_svi"):
        ps.fit_laplace(model_of("scale"), X, Y, key=0)
    with pytest.raises(ValueError, match=r"R2D2, whose hyperprior is joint.*without limit"):
        ps.fit_laplace(ps.Network(prior=ps.R2D2()), X, Y, key=0)
    with pytest.raises(ValueError, match="no sampled base_std"):
        ps.fit_svi(model_of("base_std"), X, Y, key=0, objective=ps.MonteCarloBound())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ps.HalfCauchy(jnp.array(-1.0)), "scale must be a positive"),
        (lambda: ps.HalfCauchy(jnp.ones(3)), "scale must be one number"),
        (lambda: ps.ARD(ps.Flat(), base_std=jnp.array(1.0)), "prefers no scale"),
        (lambda: ps.WeightARD(base_std=jnp.array(1.0)), "prefers no scale"),
        (lambda: ps.Dropout(ps.BernoulliNoise(0.1), base_std=jnp.array(1.0)), "sampled base_std"),
    ],
)
def test_hyperparameters_that_cannot_be_sampled_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
