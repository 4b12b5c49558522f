import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl_shrinkage as ps
from ppl_shrinkage.model.likelihoods.distributions import HurdleGamma
from ppl_shrinkage.predict.distributions import StudentTMixture
from ppl_shrinkage.predict.hurdle import HurdleMixture

Y = np.array([0.0, 0.02, 1.5, 3.1, 40.0])


def log_density(y, chance, size, shape):
    above = np.log(chance) + stats.gamma.logpdf(np.where(y > 0, y, 1), shape, scale=size / shape)
    return np.where(y > 0, above, np.log1p(-chance))


@pytest.mark.parametrize("shape", [0.3, 4.0, 500.0])
def test_the_distribution_is_a_mass_at_0_and_a_gamma(shape):
    hurdle = HurdleGamma(jnp.log(3.0), jnp.array(shape), jnp.array(special.logit(0.3)))
    np.testing.assert_allclose(hurdle.log_prob(Y), log_density(Y, 0.3, 3, shape), rtol=2e-5)
    draws = np.asarray(hurdle.sample(jax.random.key(0), (100_000,)))
    np.testing.assert_allclose([draws.mean(), draws.var()], [hurdle.mean, hurdle.variance], 0.07)


def test_a_mixture_s_density_quantiles_and_moments_agree():
    chances, sizes, shapes = np.array([[0.3, 0.8], [3.0, 10.0], [0.5, 6.0]])[..., None, None]
    latent = StudentTMixture(sizes, sizes / shapes**0.5, None, sizes.var(axis=0), None)
    mixture = HurdleMixture(latent, chances)
    each = np.exp(log_density(Y[:, None], chances, sizes, shapes)).mean(axis=0)[:, 0]
    np.testing.assert_allclose([np.exp(mixture.log_density(np.array([[y]])))[0] for y in Y], each)
    quantiles = mixture.quantiles((np.arange(20_000) + 0.5) / 20_000).ravel()
    assert np.mean(quantiles < 1e-9) == pytest.approx(0.45, abs=0.001)
    variance = mixture.epistemic_variance + mixture.aleatoric_variance
    assert (quantiles.mean(), quantiles.var()) == pytest.approx(
        (mixture.mean.item(), variance.item()), rel=0.005
    )


@pytest.mark.slow
@pytest.mark.parametrize("fit", [ps.fit_svi, ps.fit_laplace])
def test_a_network_finds_the_chance_and_the_size(fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2)).astype(np.float32)
    chance, size = special.expit(x[:, 0]), np.exp(0.5 * x[:, 1])
    y = (rng.uniform(size=2000) < chance) * rng.gamma(2, size / 2)
    found = fit(ps.Network(hidden=(), likelihood=ps.HurdleLikelihood()), x, y, key=0).predict(
        x, key=0
    )
    assert np.std(found["probability"].mean(axis=0) - chance) < 0.03
    assert np.std(found["size"].mean(axis=0) / size) < 0.08
