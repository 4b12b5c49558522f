"""A logarithm and a censored number get heavy tails from three Gaussians."""

import numpy as np
import pytest
from scipy import integrate, stats

import ppl_shrinkage as ps
from ppl_shrinkage.predict.distributions import StudentTMixture
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.bounded import CensoredTarget
from ppl_shrinkage.predict.targets.positive import PositiveTarget

TRAINING = Observations.of(np.geomspace(1, 9, 50)[:, None])


def student_t(df):
    """Its variance is 0.5, of which a fifth is epistemic."""
    ones = np.ones((1, 1, 1))
    scale = np.sqrt(0.5 * (1 - 2 / df))
    return StudentTMixture(0.3 * ones, scale * ones, np.array([df]), 0.1 * ones[0], 0.4 * ones[0])


@pytest.mark.parametrize("df", [5.0, 12.0])
def test_three_gaussians_keep_a_student_t_s_variance_and_follow_its_quantiles(df):
    latent, levels = student_t(df), np.array([0.01, 0.05, 0.3, 0.7, 0.95, 0.99])
    parts = latent.without_tails().with_tails_of(latent.df)
    assert parts.average(parts.scale**2).item() == pytest.approx(0.5)
    exact = stats.t.ppf(levels, df, scale=latent.scale.item())
    np.testing.assert_allclose(parts.quantiles(levels).ravel() - 0.3, exact, rtol=0.05)


@pytest.mark.parametrize(
    "target",
    [
        PositiveTarget.of(["y"], ps.GaussianLikelihood(), TRAINING),
        CensoredTarget.of(["y"], ps.CensoredLikelihood(1, 9), TRAINING),
    ],
    ids=["logarithm", "censored"],
)
def test_the_mean_and_variance_are_those_of_the_distribution_function(target):
    predictive, values = target.predictive(student_t(3.0)), np.geomspace(1e-4, 1e4, 4000)
    above = 1 - predictive.at_most(values).ravel()
    mean, square = (integrate.trapezoid(f * above, values) for f in (1, 2 * values))
    assert predictive.mean.item() == pytest.approx(mean, rel=3e-3)
    assert np.sum(predictive.stds**2) == pytest.approx(square - mean**2, rel=0.01)


def test_a_logarithm_s_tails_change_neither_its_mean_nor_the_uncertainty_of_that():
    target = PositiveTarget.of(["y"], ps.GaussianLikelihood(), TRAINING)
    heavy, light = (target.predictive(student_t(df)) for df in (3.0, np.inf))
    np.testing.assert_allclose([heavy.mean, heavy.stds[0]], [light.mean, light.stds[0]])


def test_intervals_of_two_skewed_targets_with_heavy_tails_hold_at_every_level():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5000, 1))
    # Evenly spaced quantiles keep the luck of the training rows out of the coverage.
    noise = stats.t.ppf((np.arange(500)[:, None] + 0.5) / 500, [3, 3])
    noise = np.concatenate([rng.permuted(noise, axis=0) for _ in range(10)])
    y = np.exp([1, 0.2] * (x + 0.2 * noise))
    model = ps.ShrinkageRegressor(positive=True, inference="laplace", members=4, random_state=0)
    model.fit(x[:500], y[:500])
    for level in (0.4, 0.9):
        lower, upper = np.moveaxis(model.predict_interval(x[500:], coverage=level), -1, 0)
        covered = np.mean((lower <= y[500:]) & (y[500:] <= upper), axis=0)
        np.testing.assert_allclose(covered, level, atol=0.04)
