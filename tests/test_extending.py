"""A prior, a likelihood and a sampler from outside the package, against exact answers."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.flatten_util import ravel_pytree
from scipy import stats

import ppl_shrinkage as ps
from tests.helpers import exact_posterior, line, plain_linear_model

X, Y = line(40, noise=0.5)


@dataclass(frozen=True)
class Lasso(ps.Prior):
    def scale_priors(self):
        return {}

    def weight_distribution(self, std):
        return dist.Laplace(0.0, std)


@dataclass(frozen=True)
class UnitScales(ps.Prior):
    def scale_priors(self):
        return {"unit": ps.HalfCauchy()}


@dataclass(frozen=True)
class OnlyADensity(ps.Hyperprior):
    quantity = "std"

    def distribution(self):
        return dist.HalfCauchy(1.0)


@dataclass(frozen=True)
class PoissonLikelihood(ps.Likelihood):
    def outputs(self, targets):
        return targets

    def predictive(self, outputs, targets):
        return dist.Poisson(numpyro.deterministic("rate", jnp.exp(outputs[:, 0])))


@dataclass(frozen=True)
class RandomWalk(ps.Sampler):
    step_size: float

    def init(self, position, log_density, warmup):
        return position, log_density(position)

    def step(self, key, state, log_density, warmup):
        move_key, accept_key = jax.random.split(key)
        flat, unravel = ravel_pytree(state[0])
        moved = unravel(flat + self.step_size * jax.random.normal(move_key, flat.shape))
        proposal = moved, log_density(moved)
        accepted = jnp.log(jax.random.uniform(accept_key)) < proposal[1] - state[1]
        state = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, state)
        return state, state[0], {"accepted": accepted}

    def problems(self, history):
        rate = history["accepted"].mean()
        return {"acceptance": (rate, "Take smaller steps." if rate < 0.1 else "")}


def test_a_prior_that_is_not_gaussian_gives_the_posterior_that_quadrature_does():
    def model(x, y=None):
        mean = ps.dense("slope", x, 1, prior=Lasso(base_std=0.01), bias=False)[:, 0]
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", mean), 0.5), obs=y)

    x, y, grid = X[:, :1], Y - 1, np.linspace(0, 3, 3001)
    log_density = stats.norm(x * grid, 0.5).logpdf(y[:, None]).sum(axis=0) - grid / 0.01
    exact = np.average(grid, weights=np.exp(log_density - log_density.max()))
    assert 0.5 < exact < 1.5  # A Gaussian prior that narrow would give about 0.

    fit = ps.fit_svi(model, x, y, key=0)
    assert fit.predict(np.ones((1, 1)), key=0)["mean"].mean() == pytest.approx(exact, abs=0.02)
    export = ps.to_arviz(fit)
    assert float(export["posterior"]["slope_weight"].mean()) == pytest.approx(exact, abs=0.02)
    prior_draws = export["prior"]["slope_weight"].values.ravel()
    assert stats.kstest(prior_draws, stats.laplace(scale=0.01).cdf).pvalue > 0.01


@pytest.mark.slow
def test_a_prior_that_only_names_its_groups_is_fitted_as_ard_is(tmp_path):
    network = ps.Network(hidden=(3,), prior=UnitScales())
    ours, theirs = (
        ps.fit_svi(n, X, Y, key=0, steps=200) for n in (ps.Network(hidden=(3,)), network)
    )
    np.testing.assert_equal(theirs.predict(X, key=0), ours.predict(X, key=0))
    assert ps.to_arviz(theirs, draws=5)["posterior"]["hidden0_unit_std"].dims[2:] == ("column",)
    theirs.save(tmp_path / "fit")
    np.testing.assert_equal(ps.load(tmp_path / "fit", network).params, theirs.params)


@pytest.mark.slow
@pytest.mark.parametrize("fitter", [ps.fit_svi, ps.fit_laplace])
def test_a_hyperprior_with_only_a_density_is_fitted_as_by_its_closed_m_step(fitter):
    theirs, ours = (
        fitter(ps.Network(hidden=(), prior=ps.ARD(hyperprior)), X, Y, key=0).sample(key=0, draws=1)
        for hyperprior in (OnlyADensity(), ps.HalfCauchy(1.0))
    )
    np.testing.assert_allclose(theirs["output_unit_std"], ours["output_unit_std"], 1e-3, 1e-4)


@pytest.mark.slow
def test_a_likelihood_is_fitted_predicted_and_exported_as_numbers_not_classes():
    x, _ = line(400)
    counts = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * x[:, 0]))
    fit = ps.fit_svi(ps.Network(hidden=(), likelihood=PoissonLikelihood()), x, counts, key=0)
    predicted = fit.predict(np.array([[0.0, 0.0], [1.0, 0.0]]), key=0, draws=2000)
    np.testing.assert_allclose(predicted["y"].mean(axis=0), np.exp([1, 1.5]), rtol=0.1)
    assert ps.relevance(fit).selected.tolist() == [True, False]

    export = ps.to_arviz(fit, draws=20)
    exact = stats.poisson(export["posterior"]["rate"].values).logpmf(counts)
    np.testing.assert_allclose(export["log_likelihood"]["y"], exact, atol=1e-4)
    with pytest.raises(ValueError, match=r"PoissonLikelihood.*divergence method"):
        ps.prune(fit)


def test_a_sampler_is_fitted_predicted_exported_diagnosed_and_saved(tmp_path):
    fit = ps.fit_mcmc(plain_linear_model, X, Y, key=0, sampler=RandomWalk(0.1), draws=3000)
    mean, covariance = exact_posterior(X, Y)
    predicted = fit.predict(np.array([[1.0, 0.0]]), key=0, draws=4000)["mean"]
    row = np.array([1, 0, 1])
    assert predicted.mean() == pytest.approx(row @ mean, abs=0.02)
    assert predicted.std() == pytest.approx(np.sqrt(row @ covariance @ row), rel=0.1)

    export = ps.to_arviz(fit, draws=100)
    assert export["sample_stats"]["accepted"].shape == export["posterior"]["linear_bias"].shape[:2]
    assert export["posterior"].attrs["inference_method"] == "RandomWalk"
    diagnosis = ps.diagnose(fit)
    assert diagnosis.measures["acceptance"] == fit.history.accepted.mean()
    assert diagnosis.measures["r_hat"] < 1.05

    fit.save(tmp_path / "fit")
    again = ps.load(tmp_path / "fit", plain_linear_model)
    assert (again.inference, again.history.equals(fit.history)) == ("randomwalk", True)
    assert len(ps.plot_history(again).axes[0].lines) == 4
