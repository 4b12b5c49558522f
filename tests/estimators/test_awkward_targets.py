"""Counts, piles on a bound, and noise with several modes."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_shrinkage as ps
from ppl_shrinkage.estimators.candidates import piled_bounds
from ppl_shrinkage.predict.distributions import NegativeBinomialMixture, StudentTMixture
from ppl_shrinkage.predict.targets.numbers import gap_between_ties
from tests.helpers import regressor
from tests.marks import slow_except

KINDS = {
    "counts": ps.NegativeBinomialLikelihood,
    "piled": ps.CensoredLikelihood,
    "modes": ps.MixtureLikelihood,
    "skewed": ps.GaussianLikelihood,
}
SLOW = pytest.mark.slow
# A mixture takes gradient steps.
EACH_KIND = slow_except(KINDS, "counts", "piled", "skewed")


def table(kind, rows=1200, seed=0):
    """The inputs, the targets, and the targets' true log densities."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    signal, noise = x[:, 0], rng.normal(size=rows)
    if kind == "counts":
        truth = stats.nbinom(3, 3 / (3 + 2 * np.logaddexp(0, 2 * signal)))
        return x, (y := truth.rvs(random_state=rng)), truth.logpmf(y)
    if kind == "piled":
        y, hidden = (50 + 40 * signal + 20 * noise).clip(0.1, 100), stats.norm(50 + 40 * signal, 20)
        at = [y == 0.1, y == 100], [hidden.logcdf(y), hidden.logsf(y)], hidden.logpdf(y)
        return x, y, np.select(*at)
    if kind == "skewed":
        truth = stats.lognorm(0.6, scale=100 * np.exp(0.5 * signal))
        return x, (y := truth.rvs(random_state=rng)), truth.logpdf(y)
    y = 10 * signal + rng.choice([-20, 20], rows) + 4 * noise
    return x, y, np.log(np.mean([stats.norm.pdf(y, 10 * signal + s, 4) for s in (-20, 20)], 0))


@cache
def fitted(kind):
    return regressor().fit(*table(kind)[:2])


@pytest.mark.parametrize("kind", EACH_KIND)
def test_the_default_finds_the_kind_and_nearly_the_true_density(kind):
    model, (x, y, truth) = fitted(kind), table(kind, 4000, seed=1)
    assert (type(model.likelihood_), model.positive_) == (KINDS[kind], kind == "skewed")
    assert -0.08 < np.mean(model.log_predictive_density(x, y) - truth) < 0.01
    assert ps.diagnose(model, x, y).measures["calibration"] == pytest.approx(0, abs=0.03)
    assert model.relevance()["selected"].tolist() == [True, False]


@pytest.mark.parametrize("kind", EACH_KIND)
def test_moments_quantiles_and_draws_describe_one_distribution(kind):
    model, x = fitted(kind), np.array([[-1.2, 0.0], [0.0, 0.0], [1.3, 0.0]])
    quantiles = model.predict_quantiles(x, (np.arange(2000) + 0.5) / 2000)
    mean, parts = model.predict(x), model.predict_uncertainty(x)
    np.testing.assert_allclose(quantiles.mean(axis=1), mean, atol=0.01 * parts["total_std"].max())
    np.testing.assert_allclose(quantiles.std(axis=1), parts["total_std"], rtol=0.03)
    functions = model.sample_functions(x, 800)
    np.testing.assert_allclose(functions.mean(axis=0), mean, atol=0.02 * parts["total_std"].max())
    np.testing.assert_allclose(functions.std(axis=0), parts["epistemic_std"], rtol=0.2)


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize(("kind", "low", "high"), [("counts", 0, np.inf), ("piled", 0.1, 100)])
def test_nothing_leaves_the_possible_range(kind, low, high):
    model, x = fitted(kind), np.linspace([-50, 0], [50, 0], 201)
    ends = model.predict_interval(x, 0.999)
    values = np.r_[model.predict(x), ends.ravel(), model.sample_functions(x, 20).ravel()]
    assert low == values.min() and values.max() <= high
    assert kind != "counts" or np.all(ends % 1 == 0)


@pytest.mark.parametrize("kind", EACH_KIND)
def test_under_a_chosen_likelihood_any_finite_target_has_a_score(kind):
    y = np.array([-1e30, -3.0, 0.0, 2.5, 1e30])
    scores = fitted(kind).log_predictive_density(np.zeros((5, 2)), y)
    assert np.isfinite(scores).all() and scores[0] < scores[1]
    assert np.isfinite(fitted(kind).score(np.zeros((5, 2)), y))


@pytest.mark.parametrize("kind", slow_except(KINDS, "skewed"))
def test_it_is_saved_and_exported_in_the_target_s_units(kind, tmp_path):
    model, (x, y, _) = fitted(kind), table(kind)
    model.save(tmp_path / "model.zip")
    loaded = ps.load(tmp_path / "model.zip")
    assert loaded.likelihood_ == model.likelihood_
    assert np.array_equal(loaded.predict_interval(x[:9]), model.predict_interval(x[:9]))
    export = loaded.to_arviz(x, y, draws=200)
    np.testing.assert_allclose(export.observed_data["y"], y, atol=1e-5 * y.max())
    for draws in (export.posterior["mean"], export.posterior_predictive["y"]):
        assert np.std(draws.mean(("chain", "draw")) - model.predict(x)) < 0.1 * y.std()
    assert export.posterior["noise_scale"].shape == (1, 200, len(y))


@SLOW
@pytest.mark.parametrize("kind", KINDS)
def test_pruning_keeps_the_kind(kind):
    x, y, _ = table(kind, seed=1)
    scores = [m.log_predictive_density(x, y).mean() for m in (fitted(kind), ps.prune(fitted(kind)))]
    assert scores[1] == pytest.approx(scores[0], abs=0.05)


@SLOW
@pytest.mark.parametrize(
    "settings", [{"members": 1}, {"inference": "mcmc", "hidden": (4,), "steps": 100}]
)
@pytest.mark.parametrize(
    ("kind", "name"), [("counts", "negative-binomial"), ("piled", "censored"), ("modes", "mixture")]
)
def test_one_network_takes_each_likelihood_by_name(kind, name, settings):
    model = regressor(**{"likelihood": name, "steps": 3000, **settings}).fit(*table(kind, 600)[:2])
    x, y, truth = table(kind, 1000, seed=1)
    assert -0.15 < np.mean(model.log_predictive_density(x, y) - truth) < 0.02
    lower, upper = model.predict_interval(x).T
    assert 0.87 < np.mean((lower <= y) & (y <= upper)) < 0.99
    assert model.relevance()["relevance"].iloc[0] == pytest.approx(
        model.predict(x).std() / y.std(), abs=0.25
    )
    likelihoods = model.to_arviz(draws=50).log_likelihood["y"].mean()
    assert likelihoods == pytest.approx(table(kind, 600)[2].mean(), abs=0.25)


@SLOW
def test_on_tied_targets_no_component_is_narrower_than_half_the_gap():
    x, y, _ = table("modes")
    model = regressor(likelihood="mixture").fit(x, 40 * np.sign(y - 10 * x[:, 0]) + 40)
    peak = stats.norm.logpdf(0, scale=40)
    assert model.likelihood_.smallest_scale == pytest.approx(40)
    assert model.log_predictive_density(x, np.zeros(len(x))).max() <= peak


@SLOW
def test_whole_numbers_with_less_noise_than_counts_have_are_not_taken_for_counts():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1000, 2))
    y = np.round(
        300 * x[:, 0] ** 2 * (1 + np.sin(9 * x[:, 1]) ** 2) + 20 * x[:, 1] + rng.uniform(0, 2, 1000)
    )
    assert y.min() <= 2
    model = ps.ShrinkageRegressor(random_state=0).fit(x, y)
    assert isinstance(model.likelihood_, ps.GaussianLikelihood)


@SLOW
def test_continuous_keeps_to_densities():
    model = regressor(likelihood="continuous").fit(*table("counts")[:2])
    assert isinstance(model.likelihood_, ps.GaussianLikelihood | ps.MixtureLikelihood)


@pytest.mark.parametrize(
    ("settings", "value", "message"),
    [
        ({"likelihood": "negative-binomial"}, 2.5, "2.5 in row c. A count is a whole"),
        ({"likelihood": ps.CensoredLikelihood(0, 5)}, 6, r"6.0 in row c. .* allows 0 to 5"),
        ({"likelihood": "censored"}, 3, "piles up on neither"),
        ({"likelihood": "mixture", "positive": True}, 3, "Keep one"),
        ({"likelihood": "poisson"}, 3, "one of gaussian"),
    ],
)
def test_refusals(settings, value, message):
    y = pd.Series([1.0, 2, value, 4], list("abcd"))
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit(np.eye(4), y)


def test_a_given_likelihood_refuses_to_score_what_it_cannot_produce():
    model = regressor(likelihood="negative-binomial", members=2).fit(*table("counts")[:2])
    with pytest.raises(ValueError, match=r"-1 in row 1"):
        model.log_predictive_density(np.zeros((2, 2)), [1, -1])
    with pytest.raises(ValueError, match="takes one target"):
        model.fit(np.eye(4), np.ones((4, 2)))


def test_quantiles_of_mixed_counts_are_those_of_their_summed_masses():
    means, spreads = np.array([0.2, 3.0, 40.0]), np.array([0.3, 1.0, 5.0])
    rates = StudentTMixture(*(a[:, None, None] for a in (means, spreads)), None, None, None)
    r = (means / spreads) ** 2
    cdf = stats.nbinom.cdf(np.arange(200)[:, None], r, r / (r + means)).mean(axis=1)
    for level in (0.05, 0.4, 0.66, 0.7, 0.99):
        assert NegativeBinomialMixture(rates).quantiles(
            np.array([level])
        ).item() == np.searchsorted(cdf, level)


def test_piles_and_gaps():
    smooth = np.random.default_rng(0).normal(size=500)
    assert (piled_bounds(smooth), gap_between_ties(smooth)) == ((None, None), 0)
    assert (piled_bounds(smooth.round()), gap_between_ties(smooth.round())) == ((None, None), 1)
    assert piled_bounds(smooth.clip(max=1)) == (None, 1)
