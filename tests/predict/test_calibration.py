import numpy as np
import pytest
from scipy import stats

from ppl_shrinkage import GaussianLikelihood, MixtureLikelihood
from ppl_shrinkage.predict.calibration.base import OutOfFold
from ppl_shrinkage.predict.calibration.mixture import ComponentCalibration, Components
from ppl_shrinkage.predict.calibration.variance import Moments, VarianceCalibration
from ppl_shrinkage.predict.distributions import StudentTMixture
from ppl_shrinkage.predict.targets.numbers import MixtureTarget, NumberTarget

NUMBERS = NumberTarget(["y"], GaussianLikelihood(), None)


def left_out(moments, y, between=0.0):
    return OutOfFold(moments, y, np.ones(len(y)), np.full_like(y, between))


def test_it_recovers_the_scale_and_the_tail_that_made_the_errors():
    rng = np.random.default_rng(0)
    noise_variance = rng.lognormal(size=(20_000, 1))
    zeros = np.zeros_like(noise_variance)
    truth = stats.t(df=5, scale=3 * np.sqrt(noise_variance))
    moments = Moments(zeros, noise_variance, zeros, zeros, zeros)
    calibration = VarianceCalibration.fit(left_out(moments, truth.rvs(random_state=rng)), NUMBERS)
    np.testing.assert_allclose(calibration.df, 5, rtol=0.15)
    ratios = calibration.around(moments).quantiles(np.array([0.95])) / truth.ppf(0.95)
    np.testing.assert_allclose(np.quantile(ratios, [0.1, 0.9]), 1, atol=0.04)


def test_an_ensemble_s_intervals_are_those_of_its_mean_and_not_of_one_member():
    rng = np.random.default_rng(0)
    y, members = rng.normal(size=(20_000, 1)), 0.7 * rng.normal(size=(8, 20_000, 1))
    ones, zeros = np.ones_like(y), np.zeros_like(y)
    rows = left_out(Moments(members[0], ones, zeros, zeros, zeros), y, between=0.7**2 * 7 / 8)
    single = VarianceCalibration.fit(rows, NUMBERS)

    def coverage(calibration):
        below = calibration.around(
            Moments(members.mean(0), ones, zeros, members.var(0), zeros)
        ).pit(y)
        return np.mean(np.abs(below - 0.5) < 0.45)

    assert coverage(single) > 0.96
    assert 0.895 < coverage(single.for_ensemble(rows, NUMBERS)) < 0.925


def test_the_weight_variance_is_stretched_to_fit_the_errors():
    rng = np.random.default_rng(0)
    variance = rng.lognormal(sigma=2, size=(4000, 1))
    y, ones = rng.normal(scale=np.sqrt(1 + 9 * variance)), np.ones_like(variance)
    rows = left_out(Moments(0 * ones, ones, variance, 0 * ones, 0 * ones), y)
    fields = ones, 0 * ones, ones, variance, 0 * ones
    parts = Components(*(values[..., None] for values in fields))
    for fit in (
        VarianceCalibration.fit(rows, NUMBERS),
        ComponentCalibration.fit(
            rows._replace(summary=parts), MixtureTarget(["y"], MixtureLikelihood(), None)
        ),
    ):
        assert fit.weight_factor == pytest.approx(9, rel=0.15)


def calibrated_stds(y, mean, noise_variance, between=0.0):
    zeros = np.zeros_like(y)
    moments = Moments(mean, noise_variance, zeros, zeros, zeros)
    rows = left_out(moments, y, between**2)
    predictive = VarianceCalibration.fit(rows, NUMBERS).for_ensemble(rows, NUMBERS).around(moments)
    return np.sqrt(predictive.aleatoric_variance + predictive.epistemic_variance)


@pytest.mark.parametrize("step", [1.0, 0.01])
def test_a_rounded_target_gets_no_spikes_on_its_steps(step):
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, 6, size=(4000, 1))
    y = np.round(truth + 0.5 * rng.normal(size=truth.shape))
    # A fifth of the rows are memorised, as duplicates would be.
    is_memorised = rng.uniform(size=truth.shape) < 0.2
    mean, variance = np.where(is_memorised, y, truth), np.where(is_memorised, 1e-4, 0.33)
    stds = calibrated_stds(step * y, step * mean, step**2 * variance, between=0.3 * step) / step
    assert stats.uniform.std() <= stds.min() < 0.32


def test_exact_levels_that_are_predicted_well_keep_narrow_intervals():
    rng = np.random.default_rng(0)
    y = rng.integers(50, size=(4000, 1)).astype(float)
    stds = calibrated_stds(y, y + 0.05 * rng.normal(size=y.shape), np.ones_like(y))
    np.testing.assert_allclose(stds, 0.05, rtol=0.1)


@pytest.mark.parametrize("df", [2.5, 40.0, np.inf])
def test_the_density_is_scipy_s_far_into_the_tails(df):
    y, scale = np.array([[-1e6], [0.3], [40.0]]), np.full((1, 3, 1), 0.2)
    found = StudentTMixture(np.ones((1, 3, 1)), scale, np.array([df]), None, None).log_density(y)
    np.testing.assert_allclose(found, stats.t.logpdf(y[:, 0], df, 1, 0.2), rtol=1e-10)
