import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.forecasts import forecast
from tests.helpers import exact_posterior, line, plain_linear_model

X, Y = line(60, noise=0.5)
NEW = line(500, noise=0.5, seed=1)


@pytest.fixture(scope="module")
def exact():
    return ps.fit_nuts(plain_linear_model, X, Y, key=0)


@pytest.fixture(scope="module")
def approximate():
    return ps.fit_svi(plain_linear_model, X, Y, key=0)


@pytest.mark.newest
def test_healthy_fits_pass_every_check_that_applies(exact, approximate):
    sampled, variational = ps.diagnose(exact, *NEW), ps.diagnose(approximate, *NEW)
    assert (sampled.problems, variational.problems) == ({}, {})
    shared = {"pareto_k", "calibration", "skill", "totals", "totals_by_tenth"}
    assert set(sampled.measures) == shared | {
        "divergences",
        "tree_depth",
        "r_hat",
        "effective_draws",
    }
    assert set(variational.measures) == shared | {"bound", "signal", "missed_signal"}
    assert sampled.ok
    assert str(sampled).startswith("No problem found")
    assert "Calibration was not checked" in str(ps.diagnose(exact))


@pytest.mark.slow
def test_a_funnel_diverges():
    network = ps.Network(hidden=(), prior=ps.ARD(parametrization=ps.Hierarchical()))
    fit = ps.fit_nuts(network, X, np.roll(Y, 1), key=0, target_accept=0.6)
    assert "expanded parametrization" in ps.diagnose(fit).problems["divergences"]


@pytest.mark.newest
def test_shallow_trees_saturate_and_give_few_effective_draws():
    fit = ps.fit_nuts(plain_linear_model, X, Y, key=0, draws=20, max_tree_depth=1)
    assert ps.diagnose(fit).problems.keys() >= {"tree_depth", "effective_draws"}
    assert "narrower" not in str(ps.diagnose(fit))


@pytest.mark.slow
def test_r_hat_judges_predictions_and_not_weights():
    def model(x, y=None, squared=False):
        slope = ps.dense("slope", jnp.ones((1, 1)), 1, prior=ps.FixedScale(), bias=False)[0, 0]
        numpyro.factor("two modes", dist.Normal(2.0, 0.05).log_prob(slope**2))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(slope ** (1 + squared) * x[:, 0], 50.0), obs=y)

    for squared in (False, True):
        fit = ps.fit_nuts(
            model, X, Y, key=0, chains=8, draws=200, model_kwargs={"squared": squared}
        )
        assert np.ptp(np.sign(fit.params["slope_weight"].mean(axis=1))) == 2
        assert ("r_hat" in ps.diagnose(fit).problems) != squared


@pytest.mark.parametrize(("chains", "rounding"), [(1, 0.0), (1, 3e-7), (4, 3e-7)])
@pytest.mark.newest
def test_a_frozen_chain_fails_though_its_rounding_mixes_well(exact, chains, rounding, tmp_path):
    draws = {name: values[:chains].copy() for name, values in exact.params.items()}
    for values in draws.values():
        values[-1] = values[-1, 0] * (1 + rounding * np.tanh(values[-1] - values[-1].mean(0)) * 10)
    fit = ps.Posterior.from_draws(plain_linear_model, draws, X, Y)
    fit.save(tmp_path / "fit.zip")
    for one in (fit, ps.load(tmp_path / "fit.zip", plain_linear_model)):
        assert f"Chain {chains - 1} is frozen" in ps.diagnose(one).problems["effective_draws"]


def test_a_site_that_only_creeps_is_frozen_but_one_that_is_only_precise_is_not(exact):
    steps = 1e-5 * np.random.default_rng(0).normal(size=(1, 500, 1))
    for bias, is_frozen in ((1 + steps, False), (1 + steps.cumsum(axis=1), True)):
        draws = {"linear_weight": exact.params["linear_weight"][:1], "linear_bias": bias}
        fit = ps.Posterior.from_draws(plain_linear_model, draws, X, Y)
        assert ("'linear_bias' does not move" in str(ps.diagnose(fit))) == is_frozen


@pytest.mark.slow
def test_a_chain_on_large_counts_finds_the_posterior():
    rng = np.random.default_rng(0)
    y = rng.poisson(30_000 * np.exp(0.3 * X[:, 0]))
    likelihood = ps.NegativeBinomialLikelihood(ps.FixedNoise(1e-3), typical=30_000)
    network = ps.Network(hidden=(), prior=ps.FixedScale(), likelihood=likelihood)
    fit = ps.fit_mcmc(network, X, y, key=0, chains=1, sampler=ps.GibbsHMC(steps=30))
    design, slopes = np.c_[X, np.ones(60)], fit.params["output_weight"][0, :, 0, 0]
    std = np.linalg.inv(design.T * (y / (1 + 1e-6 * y)) @ design)[0, 0] ** 0.5
    assert slopes.mean() == pytest.approx(0.3, abs=3 * std)
    assert slopes.std() == pytest.approx(std, rel=0.15)


def test_a_short_fit_has_a_rising_bound():
    fit = ps.fit_svi(plain_linear_model, X, Y, key=0, steps=100)
    assert "more steps" in ps.diagnose(fit).problems["bound"]


@pytest.mark.slow
def test_an_overwhelming_prior_shrinks_the_network_to_nothing():
    objective = ps.ShrinkageELBO(kl_weight=1000.0)
    with pytest.warns(UserWarning, match="shrunk to nothing"):
        fit = ps.fit_svi(ps.Network(hidden=(5,)), X, Y, key=0, objective=objective)
    diagnosis = ps.diagnose(fit)
    assert "shrunk to nothing" in diagnosis.problems["signal"]
    assert "pareto_k" not in diagnosis.measures
    assert "KL weight is 1000" in str(diagnosis)


@pytest.mark.parametrize(("noise", "word"), [(1.0, "overconfident"), (0.1, "underconfident")])
def test_wrong_noise_shows_on_held_out_rows(approximate, noise, word):
    assert word in ps.diagnose(approximate, *line(500, noise, seed=1)).problems["calibration"]


@pytest.mark.newest
def test_a_row_that_the_fit_leans_on_has_a_high_pareto_k():
    x, y = X.copy(), Y.copy()
    x[0, 1], y[0] = 40, 25
    assert (
        "1 of 60" in ps.diagnose(ps.fit_nuts(plain_linear_model, x, y, key=0)).problems["pareto_k"]
    )


def test_a_forecast_is_the_exact_predictive_of_a_conjugate_model(exact):
    mean, covariance = exact_posterior(X, Y)
    design = np.column_stack([NEW[0], np.ones(500)])
    truth = stats.norm(design @ mean, np.sqrt(0.25 + np.sum(design @ covariance * design, axis=1)))
    found = forecast(exact, *NEW)
    np.testing.assert_allclose(found.mean[:, 0], truth.mean(), atol=0.02)
    np.testing.assert_allclose(found.std[:, 0], truth.std(), rtol=0.1)
    np.testing.assert_allclose(found.below[:, 0], truth.cdf(NEW[1]), atol=0.06)
    assert found.log_density.mean() == pytest.approx(truth.logpdf(NEW[1]).mean(), abs=0.005)


def test_compare_finds_like_fits_alike_and_measures_a_known_difference(exact, approximate):
    alike = ps.compare(approximate, exact, *NEW)
    assert alike.mean_distance < 0.05
    assert alike.std_ratio == pytest.approx(1, abs=0.03)
    assert alike.relevance_agreement > 0.98
    assert list(alike.scores) == ["rmse", "log_likelihood", "coverage_90", "seconds"]
    assert (alike.scores.seconds > 0).all()

    moved = ps.fit_svi(plain_linear_model, X, Y + 2 * X[:, 1], key=0)
    apart = ps.compare(moved, exact, *NEW)
    assert apart.mean_distance == pytest.approx(2 / 0.51, rel=0.06)
    sizes = [np.abs(exact_posterior(X, y)[0][:2]) * X.std(axis=0) for y in (Y, Y + 2 * X[:, 1])]
    overlap = np.minimum(*(size / size.sum() for size in sizes)).sum()
    assert apart.relevance_agreement == pytest.approx(overlap, abs=0.05)
    assert apart.selected_by_one == [1]
    assert "only one selects 1" in str(apart)
    with pytest.raises(ValueError, match="held-out"):
        ps.compare(exact, approximate)
