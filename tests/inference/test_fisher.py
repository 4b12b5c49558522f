"""Each distribution's Fisher information, against the mean square of its score."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from ppl_shrinkage.inference.laplace.fisher import LOCATION, SHARES, SPREAD, family_of
from ppl_shrinkage.model.likelihoods import distributions as ours

COUNTS, STEP = np.arange(3000.0), 0.01
LINE, POSITIVE = np.arange(-60, 60, STEP) + STEP / 2, np.arange(0, 60, STEP) + STEP / 2
BETWEEN = np.r_[0.0, 2.0, POSITIVE[POSITIVE < 2]]
# Each has the values to sum over, and the width that each stands for.
CASES = {
    "normal": (lambda: dist.Normal(0.3, 0.7), LINE, STEP),
    "log-normal": (lambda: dist.LogNormal(0.3, 0.4), POSITIVE, STEP),
    "Student-t": (lambda: dist.StudentT(4.0, 0.3, 0.7), LINE, STEP),
    "Bernoulli": (lambda: dist.Bernoulli(0.2), np.arange(2), 1),
    "binomial": (lambda: dist.Binomial(7, 0.2), np.arange(8), 1),
    "Poisson": (lambda: dist.Poisson(3.0), COUNTS[:60], 1),
    "exponential": (lambda: dist.Exponential(0.5), POSITIVE, STEP),
    "gamma": (lambda: dist.Gamma(3.0, 2.0), POSITIVE, STEP),
    "narrow gamma": (lambda: dist.Gamma(30.0, 2.0), POSITIVE, STEP),
    "negative binomial": (lambda: dist.NegativeBinomial2(200.0, 3.0), COUNTS, 1),
    "our counts": (lambda: ours.NegativeBinomial(jnp.log(20.0), jnp.array(40.0)), COUNTS[:200], 1),
    "censored": (
        lambda: ours.ClippedNormal(jnp.array(0.3), jnp.array(0.9), 0.0, 2.0),
        BETWEEN,
        np.r_[1, 1, [STEP] * (len(BETWEEN) - 2)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_information_is_the_mean_square_of_the_score(name):
    make, values, widths = CASES[name]

    @jax.jit
    def compute():
        family = family_of(given := make())
        parameters = jax.tree.map(jnp.asarray, family.parameters)

        def log_density(parameters):
            return family.distribution(**parameters).log_prob(values)

        scores = jax.jacfwd(log_density)(parameters)
        return (
            given.log_prob(values),
            log_density(parameters),
            scores,
            family.information(**parameters),
        )

    given, rebuilt, scores, information = jax.device_get(compute())
    np.testing.assert_allclose(np.exp(rebuilt), np.exp(given), atol=1e-4)
    for role, found in information.items():
        is_approximate = role == SPREAD and name in ("negative binomial", "our counts")
        wanted = np.sum(np.exp(given) * widths * scores[role] ** 2)
        assert found == pytest.approx(wanted, rel=0.05 if is_approximate else 0.003)


def test_the_information_about_logits_is_the_softmax_s_covariance():
    logits = jnp.array([0.5, -1.0, 2.0])
    family = family_of(dist.Categorical(logits=logits))
    slopes = jax.jacfwd(lambda z: family_of(dist.Categorical(logits=z)).parameters[LOCATION])(
        logits
    )
    found = slopes.T * family.information(**family.parameters)[LOCATION] @ slopes
    p = jax.nn.softmax(logits)
    np.testing.assert_allclose(found, np.diag(p) - np.outer(p, p), atol=1e-6)


def test_a_mixture_s_information_is_right_where_its_components_lie_apart():
    arrays = (
        jnp.log(jnp.array([[0.3, 0.7]])),
        jnp.array([[[-9.0], [9.0]]]),
        jnp.array([[[0.5], [2.0]]]),
    )
    family = family_of(given := ours.NormalMixture(*arrays))
    scores = jax.jit(jax.jacfwd(lambda p: family.distribution(**p).log_prob(LINE)))(
        family.parameters
    )
    masses, information = (
        np.exp(given.log_prob(LINE)) * STEP,
        family.information(**family.parameters),
    )
    for role in (LOCATION, SPREAD):
        np.testing.assert_allclose(
            np.tensordot(masses, scores[role] ** 2, 1), information[role], 0.01
        )
    np.testing.assert_allclose(information[SHARES], [[0.3, 0.7]], 1e-5)
