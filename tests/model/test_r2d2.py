import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats

import ppl_shrinkage as ps

PRIOR = ps.R2D2(mean=0.3, precision=5.0, concentration=0.2)
R_SQUARED = stats.beta(1.5, 3.5)


def scales_of(prior, units):
    return prior.scale_priors()["unit"].site_distribution((units,))


def test_the_density_is_that_of_a_dirichlet_and_a_beta():
    def shares_and_r_squared(scales):
        total = np.sum(scales**2)
        return np.append(scales[:-1] ** 2 / total, total / (1 + total))

    for scales in np.exp(np.random.default_rng(0).normal(-1, 1, size=(3, 4))):
        *shares, r_squared = at = shares_and_r_squared(scales)
        jacobian = [(shares_and_r_squared(scales + step) - at) / 1e-7 for step in 1e-7 * np.eye(4)]
        exact = stats.dirichlet([0.2] * 4).logpdf(shares) + R_SQUARED.logpdf(r_squared)
        exact += np.linalg.slogdet(jacobian)[1]
        assert scales_of(PRIOR, 4).log_prob(scales) == pytest.approx(exact, abs=1e-3)


def test_prior_draws_have_that_r_squared_and_those_shares():
    def draw(key):
        sites = handlers.trace(handlers.seed(ps.weights, key)).get_trace("a", (4, 1), prior=PRIOR)
        return sites["a_unit_std"]["value"], sites["a_weight"]["value"][:, 0]

    scales, weights = jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 5000))
    variances = np.asarray(scales, float) ** 2
    total = variances.sum(axis=1)
    assert stats.kstest(total / (1 + total), R_SQUARED.cdf).pvalue > 0.01
    assert stats.kstest(variances[:, 0] / total, stats.beta(0.2, 0.6).cdf).pvalue > 0.01
    assert stats.kstest(np.ravel(weights / scales), stats.norm.cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mean": 1.0}, "mean must be below 1"),
        ({"mean": 0}, "mean must be a positive"),
        ({"precision": -1}, "precision must be a positive"),
        ({"concentration": None}, "concentration must be a positive"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        ps.R2D2(**settings)


def test_a_joint_hyperprior_is_refused_where_it_has_one_scale_to_cover():
    joint = PRIOR.scale_priors()["unit"]
    for structure in (ps.ADD, ps.ARDADD):
        with pytest.raises(ValueError, match="joint over a layer's units"):
            jax.eval_shape(lambda: handlers.seed(ps.weights, 0)("a", 3, prior=structure(joint)))  # noqa: B023
