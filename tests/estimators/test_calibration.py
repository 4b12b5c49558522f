import numpy as np
from scipy import stats

from ppl_shrinkage.estimators.calibration import Calibration, Moments
from ppl_shrinkage.estimators.predictive import Draws


def test_it_recovers_the_scale_and_the_tail_that_made_the_errors():
    rng = np.random.default_rng(0)
    noise_variance = rng.lognormal(size=(20_000, 1))
    zeros = np.zeros_like(noise_variance)
    truth = stats.t(df=5, scale=3 * np.sqrt(noise_variance))
    moments = Moments(zeros, noise_variance, zeros, zeros)
    calibration = Calibration.fit(moments, truth.rvs(random_state=rng))
    np.testing.assert_allclose(calibration.df, 5, rtol=0.15)
    ratios = calibration.predictive(moments).quantile(0.95) / truth.ppf(0.95)
    np.testing.assert_allclose(np.quantile(ratios, [0.1, 0.9]), 1, atol=0.04)


def test_a_left_out_row_gets_its_own_member_s_mean_and_only_the_others_disagreement():
    means = np.broadcast_to(np.array([0.0, 2.0, 10.0])[:, None, None, None], (3, 2, 2, 1))
    moments = Moments.left_out(Draws(means, np.ones_like(means)), member=np.array([2, 0]))
    assert moments.mean.tolist() == [[10], [0]]
    assert moments.disagreement.tolist() == [[1], [16]]
