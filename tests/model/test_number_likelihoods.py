import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from scipy import integrate, optimize, special, stats

import ppl_shrinkage as ps
from ppl_shrinkage.model.likelihoods.distributions import NegativeBinomial
from ppl_shrinkage.predict.distributions import LARGEST_COUNT

OUTPUTS = np.array([[-2.0], [0.3], [2.5]])
SLOW = pytest.mark.slow


@pytest.mark.parametrize("spread", [3.0, 0.5, 0.22, 0.2, 1e-2, 1e-5])
def test_counts_have_scipy_s_masses_all_the_way_to_the_poisson(spread, precision):
    found = ps.NegativeBinomialLikelihood(ps.FixedNoise(spread), typical=2).predictive(OUTPUTS, 1)
    mean, r, y = 2 * np.exp(OUTPUTS[:, 0]), spread**-2, np.array([0, 1, 7, 40])[:, None]
    wanted = stats.nbinom(r, r / (r + mean)) if r < 1e9 else stats.poisson(mean)
    np.testing.assert_allclose(found.log_prob(y), wanted.logpmf(y), rtol=10 * precision)
    np.testing.assert_allclose(found.variance, wanted.var(), rtol=1e-4)


@pytest.mark.parametrize("spread", [2.0, 0.1, 1e-2, 1e-4, 1e-7])
def test_masses_and_slopes_stay_accurate_in_float32_up_to_the_largest_count(spread):
    log_mean = np.log(np.float32([[30], [3e4], [1e6], [0.99 * LARGEST_COUNT]])) * np.ones(4, "f")
    mean, r = np.exp(log_mean.astype(float)), np.float32(spread**-2).item()
    std = np.sqrt(mean + mean**2 / r)
    y = np.round(mean + [-2, 0, 0.5, 3] * std).clip(0, LARGEST_COUNT)
    wanted = (stats.nbinom(r, r / (r + mean)) if r < 1e9 else stats.poisson(mean)).logpmf(y)
    found, slopes = count_masses_and_slopes(log_mean, r, y)
    # Rounding a logarithm of the count to float32 moves it by this many standard deviations.
    rounding = 2e-6 * mean / std
    assert np.all(np.abs(found - wanted) < 5e-5 + 3 * rounding)
    assert np.all(np.abs(slopes * std / mean - (y - mean) / std) < 5e-5 + rounding)


@jax.jit
def count_masses_and_slopes(log_mean, concentration, y):
    def log_mass(log_mean):
        return NegativeBinomial(log_mean, concentration).log_prob(y)

    return jax.jvp(log_mass, [log_mean], [jnp.ones_like(log_mean)])


def test_draws_of_the_largest_counts_have_the_poisson_s_variance():
    counts = NegativeBinomial(jnp.log(jnp.array([3e4, 1.6e7])), jnp.float32(1e12))
    draws = np.asarray(counts.sample(jax.random.key(0), (40_000,)), float)
    np.testing.assert_allclose(draws.var(axis=0), counts.variance, rtol=0.03)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_target_that_was_once_float32_is_still_on_its_bound(kind, precision):
    found = ps.CensoredLikelihood(0.1, 0.3, ps.FixedNoise(0.8)).predictive(OUTPUTS, 1)
    hidden = stats.norm(OUTPUTS[:, 0], 0.8)
    for bound, wanted in ((0.1, hidden.logcdf), (0.3, hidden.logsf)):
        y = np.full(3, bound, np.float32).astype(kind)
        np.testing.assert_allclose(found.log_prob(y), wanted(bound), 1e-4, 1e-6)


def test_a_count_s_mean_turns_from_exponential_to_linear():
    likelihood = ps.NegativeBinomialLikelihood(ps.FixedNoise(1.0), linear_from=10)
    means = likelihood.predictive(np.array([[-60.0], [-5.0], [100.0], [101.0]]), 1).mean
    np.testing.assert_allclose([*means[:2], means[3] - means[2]], [*np.exp([-60, -5]), 10], 1e-3)


@pytest.mark.parametrize(("low", "high"), [(0, None), (None, 1.0), (-0.5, 1.0)])
def test_censored_moments_and_masses_match_quadrature(low, high):
    likelihood = ps.CensoredLikelihood(low, high, ps.FixedNoise(0.8))
    found, hidden = likelihood.predictive(OUTPUTS, 1), stats.norm(OUTPUTS[:, 0], 0.8)
    grid = np.linspace(-12, 12, 200_001)[:, None]
    first, second = (
        integrate.trapezoid(grid.clip(low, high) ** power * hidden.pdf(grid), grid, axis=0)
        for power in (1, 2)
    )
    np.testing.assert_allclose([found.mean, found.variance], [first, second - first**2], atol=1e-5)
    for y, wanted in ((low, hidden.logcdf), (0.5, hidden.logpdf), (high, hidden.logsf)):
        if y is not None:
            np.testing.assert_allclose(found.log_prob(np.full(3, y)), wanted(y), 1e-4, 1e-6)


@pytest.mark.parametrize("targets", [1, 2])
def test_the_mixture_s_density_is_the_sum_of_its_components(targets):
    rng, likelihood = np.random.default_rng(0), ps.MixtureLikelihood(2, smallest_scale=0.3)
    outputs, y = rng.normal(size=(5, 2, 1 + 2 * targets)), rng.normal(size=(5, targets))
    means, raw = np.split(outputs[..., 1:], 2, axis=-1)
    each = stats.norm.pdf(y[:, None], means, np.logaddexp(0, raw) + 0.3).prod(axis=-1)
    found = likelihood.predictive(outputs.reshape(5, -1), targets).log_prob(y.squeeze())
    wanted = np.log(np.sum(special.softmax(outputs[..., 0], axis=1) * each, axis=1))
    np.testing.assert_allclose(found, wanted, rtol=1e-3)


@pytest.mark.parametrize("targets", [1, pytest.param(2, marks=SLOW)])
@pytest.mark.parametrize(
    "likelihood",
    [
        ps.NegativeBinomialLikelihood(ps.InputDependentNoise()),
        ps.CensoredLikelihood(-0.5, 1, ps.InputDependentNoise()),
        ps.MixtureLikelihood(),
    ],
)
def test_draws_have_the_stated_moments(likelihood, targets):
    outputs = 0.7 * np.random.default_rng(0).normal(size=(3, likelihood.outputs(targets)))
    found = likelihood.predictive(outputs, targets)
    draws = np.asarray(found.sample(jax.random.key(0), (60_000,)))
    np.testing.assert_allclose(draws.mean(axis=0), found.mean, atol=0.03)
    np.testing.assert_allclose(draws.var(axis=0), found.variance, rtol=0.06)


def own_program(likelihood):
    def model(x, y=None):
        outputs = ps.dense("line", x, likelihood.outputs(1), prior=ps.FixedScale())
        predictive = likelihood.predictive(outputs, 1)
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", predictive, obs=y)

    return model


@SLOW
def test_a_user_s_program_finds_scipy_s_maximum_likelihood_for_counts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = rng.poisson(np.exp(x) * rng.gamma(4, 1 / 4, len(x)))

    def misfit(point):
        slope, noise, bias = point
        return -stats.nbinom.logpmf(
            y, noise**-2, 1 / (1 + np.exp(slope * x + bias) * noise**2)
        ).sum()

    fit = ps.fit_svi(own_program(ps.NegativeBinomialLikelihood()), x[:, None], y, key=0)
    found = [fit.sample(key=0)[name].mean() for name in ("line_weight", "noise", "line_bias")]
    np.testing.assert_allclose(found, optimize.minimize(misfit, [1, 0.5, 0]).x, atol=0.02)


@pytest.mark.parametrize("fit", [ps.fit_svi, pytest.param(ps.fit_mcmc, marks=SLOW)])
@pytest.mark.parametrize(
    ("likelihood", "value"), [(ps.NegativeBinomialLikelihood(), 1.5), (ps.CensoredLikelihood(), -1)]
)
def test_an_impossible_target_is_named_by_its_row(likelihood, value, fit):
    x, y = np.zeros((9, 1)), np.where(np.arange(9) == 6, value, 2.0)
    with pytest.raises((ps.DivergenceError, ValueError), match=rf"has {value}\S* in row 6"):
        fit(ps.Network(hidden=(), likelihood=likelihood), x, y, key=0)


@pytest.mark.parametrize("bounds", [(None, None), (1, 1), (0, np.inf), ("0", None)])
def test_bounds_must_be_finite_and_in_order(bounds):
    with pytest.raises(ValueError, match="needs a finite low"):
        ps.CensoredLikelihood(*bounds)


def test_the_divergence_of_mixtures_sees_shapes_of_equal_moments_and_bounds_the_kl():
    def numbers(weights, means, scales):
        return np.r_[0, 1, weights, means, scales][None, None]

    def density(y, weights, means, scales):
        return np.dot(weights, stats.norm.pdf(y, means, scales))

    def kl(*pair):
        return integrate.quad(lambda y: special.rel_entr(*(density(y, *p) for p in pair)), -9, 9)[0]

    divergence = ps.MixtureLikelihood(2).divergence
    modes, bell = ([0.5, 0.5], [-0.96, 0.96], [0.28, 0.28]), ([0.5, 0.5], [0, 0], [1, 1])
    assert divergence(numbers(*modes), numbers(*bell)).item() > kl(modes, bell) > 0.3
    # Where the components do not overlap, the bound is tight.
    apart, moved = ([0.5, 0.5], [-4, 4], [0.5, 0.5]), ([0.3, 0.7], [-4.2, 4], [0.5, 0.8])
    assert divergence(numbers(*apart), numbers(*moved)) == pytest.approx(kl(apart, moved), 1e-4)
