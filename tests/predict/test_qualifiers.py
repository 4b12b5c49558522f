"""The arithmetic of exposure, censoring and `predict_cdf`, against SciPy and against counting."""

import numpy as np
import pytest
from numpyro import handlers
from scipy import optimize, stats

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.survival import censored_ridge, concordance
from ppl_shrinkage.estimators.recipe.qualified_network import CensoredNetwork, ExposedNetwork
from ppl_shrinkage.predict.distributions import NegativeBinomialMixture, StudentTMixture
from ppl_shrinkage.predict.hurdle import HurdleMixture
from ppl_shrinkage.predict.qualifiers import Qualifiers
from tests import handmade

X, Y = handmade.mixed_table()
EXPOSURE, VALUES = np.array([0.01, 0.5, 1.0, 40.0]), np.array([0.0, 2.0, 1.0, 30.0])
IS_CENSORED = np.array([True, False, True, True])


def counts_by_scipy(mean, spread):
    return stats.nbinom.logpmf(VALUES, spread**-2, 1 / (1 + EXPOSURE * mean * spread**2))


def amounts_by_scipy(size, spread, chance):
    none = stats.poisson.pmf(0, -EXPOSURE * np.log(1 - chance))
    size = EXPOSURE * chance * size / (1 - none)
    above = np.log1p(-none) + stats.gamma.logpdf(VALUES, spread**-2, scale=size * spread**2)
    return np.where(VALUES > 0, above, np.log(none))


def times_by_scipy(distribution):
    return np.where(IS_CENSORED, distribution.logsf(VALUES), distribution.logpdf(VALUES))


def test_the_predictives_have_scipy_s_densities():
    latent = StudentTMixture.gaussian(np.full((4, 1), 1.5), 0.6**2)
    heavy = StudentTMixture(latent.location, latent.scale, np.array([4.0]), 0, 0)
    exposed, censored = Qualifiers(EXPOSURE), Qualifiers(is_censored=IS_CENSORED)
    for qualifiers, distribution, expected in [
        (exposed, NegativeBinomialMixture(latent), counts_by_scipy(1.5, 0.4)),
        (exposed, HurdleMixture(latent, np.full((1, 4, 1), 0.3)), amounts_by_scipy(1.5, 0.4, 0.3)),
        (censored, latent, times_by_scipy(stats.norm(1.5, 0.6))),
        (censored, heavy, times_by_scipy(stats.t(4, 1.5, 0.6))),
    ]:
        found = qualifiers.log_density(qualifiers.exposed(distribution), VALUES[:, None])
        np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.slow
def test_gradient_steps_see_scipy_s_densities():
    noise, log_mean, logit = ps.FixedNoise(0.4), np.log(1.5), np.log(0.3 / 0.7)
    for kind, likelihood, bias, expected in [
        (ExposedNetwork, ps.NegativeBinomialLikelihood, [log_mean], counts_by_scipy(1.5, 0.4)),
        (ExposedNetwork, ps.HurdleLikelihood, [log_mean, logit], amounts_by_scipy(1.5, 0.4, 0.3)),
        (CensoredNetwork, ps.GaussianLikelihood, [1.5], times_by_scipy(stats.norm(1.5, 0.4))),
    ]:
        network = kind(hidden=(), likelihood=likelihood(noise))
        model = handlers.seed(handlers.substitute(network, {"output_bias": np.array(bias)}), 0)
        qualifier = EXPOSURE if kind is ExposedNetwork else IS_CENSORED
        site = handlers.trace(model).get_trace(np.zeros((4, 1)), VALUES, qualifier)["y"]
        np.testing.assert_allclose(site["fn"].log_prob(site["value"]), expected, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (Y, {}),
        (Y, {"positive": True}),
        (Y, {"likelihood": "student-t"}),
        (Y, {"likelihood": "mixture"}),
        (Y.round(), {"likelihood": "negative-binomial"}),
        (Y.round(), {"likelihood": "hurdle"}),
        (Y.clip(0.7, 2.1), {"likelihood": ps.CensoredLikelihood(0.7, 2.1)}),
    ],
)
def test_the_cdf_is_the_share_of_the_draws(y, settings):
    model = handmade.regressor(X, y, **settings)
    values = np.array([-np.inf, -1, 0, 0.5, 0.7, 1, 1.9, 2.1, 5, np.inf])
    fitted = model.table_fit_.model
    ((_, predictive),) = fitted.blocks(X[:3])
    draws = fitted.target.decode(predictive.encoded.sample(20_000, np.random.default_rng(0)))
    draws = fitted.target.within_limits(draws)
    np.testing.assert_allclose(
        model.predict_cdf(X[:3], values), np.mean(draws <= values, 0), 0, 0.015
    )


def test_the_cdf_of_several_targets_inverts_their_quantiles():
    model = handmade.regressor(X, np.column_stack([Y - 1, -10 * Y]))
    quantiles = model.predict_quantiles(X[:1], [0.2])[0, :, 0]
    np.testing.assert_allclose(np.diag(model.predict_cdf(X[:1], quantiles)[0]), 0.2, 1e-6)
    with pytest.raises(ValueError, match="values must be"):
        model.predict_cdf(X, [1, np.nan])


def test_concordance_counts_the_pairs():
    rng = np.random.default_rng(0)
    times, predicted, weights = rng.integers(1, 12, size=(3, 200)).astype(float)
    is_censored = rng.uniform(size=200) < 0.4
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & is_censored)
    pairs = outlasts * ~is_censored[:, None] * weights * weights[:, None]
    expected = np.average((1 + np.sign(predicted - predicted[:, None])) / 2, weights=pairs)
    assert concordance(times, is_censored, predicted, weights) == pytest.approx(expected)
    assert np.isnan(concordance(times, np.ones(200, bool), predicted))


def test_the_censored_line_is_at_its_mode():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 1))
    y = (x[:, 0] + 0.5 * rng.normal(size=80)).clip(max=0.2)

    def cost(point):
        line = stats.norm(point[0] * x[:, 0] + point[1], np.exp(point[2]))
        log_prior = stats.norm.logpdf(point[0], scale=0.5)
        return -np.where(y == 0.2, line.logsf(y), line.logpdf(y)).sum() - log_prior

    slope, bias, log_std = optimize.minimize(cost, [1, 0, 0]).x
    found = censored_ridge(x, y, y == 0.2, np.array([[0.0], [1.0]]))
    np.testing.assert_allclose(found, [[bias, bias + slope], [np.exp(log_std)] * 2], atol=1e-3)
