import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ppl_shrinkage.predict.distributions import NegativeBinomialMixture, StudentTMixture

LEVELS = np.array([1e-4, 0.05, 0.5, 0.7, 0.999])


@given(
    seed=st.integers(0, 999),
    df=st.sampled_from([2.5, 30.0, np.inf]),
    apart=st.sampled_from([0, 0.1, 100]),
)
def test_a_mixture_s_quantiles_invert_scipy_s_distribution_function(seed, df, apart):
    rng = np.random.default_rng(seed)
    location, scale = apart * rng.normal(size=(6, 9, 1)), rng.lognormal(0, 2, (6, 9, 1))
    weights = rng.dirichlet(np.full(6, 0.5), 9).T[..., None]
    quantiles = StudentTMixture(location, scale, np.array([df]), None, None, weights).quantiles(
        LEVELS
    )
    below = np.sum(weights * stats.t.cdf(quantiles[:, None], df, location, scale), axis=1)
    np.testing.assert_allclose(below[..., 0], np.tile(LEVELS[:, None], 9), atol=1e-8)


@pytest.mark.parametrize("mean", [1e-3, 0.7, 40.0, 3e6])
@pytest.mark.parametrize("spread", [1e-3, 0.3, 3.0])
def test_a_count_s_quantiles_are_scipy_s(mean, spread):
    rates = StudentTMixture(*np.reshape([mean, spread * mean], (2, 1, 1, 1)), None, None, None)
    wanted = stats.nbinom.ppf(LEVELS, spread**-2, 1 / (1 + mean * spread**2))
    np.testing.assert_array_equal(NegativeBinomialMixture(rates).quantiles(LEVELS).ravel(), wanted)
