"""The Fisher information of each distribution that `fit_laplace` can observe.

Each is written in parameters on the whole real line, in which the information is diagonal.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtr, polygamma
from jax.scipy.stats import norm

from ppl_shrinkage.model.likelihoods import distributions as ours

#: The mean, or its logarithm or logit; for classes, the log probabilities.
LOCATION = "location"
#: The logarithm of a noise's scale or concentration. It has the location's shape.
SPREAD = "spread"
#: The log probabilities of a mixture's components, or a hurdle's log odds.
SHARES = "shares"
#: The log degrees of freedom. We give it no information, so no weight may move it.
TAILS = "tails"

# In standard deviations: a bound that lies farther off censors nothing.
_FAR = 8.0
_SERIES_FROM = 10.0


class Family(NamedTuple):
    """A distribution as a function of its parameters. Both functions take them by keyword."""

    parameters: dict[str, Array]
    distribution: Callable[..., dist.Distribution]
    #: The information that one observation holds about each parameter.
    information: Callable[..., dict[str, Array | float]]


def family_of(distribution: dist.Distribution) -> Family | None:
    """Give None for an unknown class. That includes a subclass, which may have another density."""
    describe = _FAMILIES.get(type(distribution))
    return describe and describe(distribution)


def _normal(given: Any) -> Family:
    return Family(
        {LOCATION: given.loc, SPREAD: _log(given.scale)},
        lambda location, spread: type(given)(location, jnp.exp(spread)),
        lambda location, spread: {LOCATION: jnp.exp(-2 * spread), SPREAD: 2.0},
    )


def _student_t(given: Any) -> Family:
    def information(location: Array, spread: Array, tails: Array) -> dict[str, Array | float]:
        df = jnp.exp(tails)
        return {LOCATION: (df + 1) / (df + 3) * jnp.exp(-2 * spread), SPREAD: 2 * df / (df + 3)}

    return Family(
        {LOCATION: given.loc, SPREAD: _log(given.scale), TAILS: _log(given.df)},
        lambda location, spread, tails: dist.StudentT(jnp.exp(tails), location, jnp.exp(spread)),
        information,
    )


def _bernoulli(given: Any) -> Family:
    return Family(
        {LOCATION: given.logits},
        lambda location: ours.Bernoulli(location),
        lambda location: {LOCATION: jax.nn.sigmoid(location) * jax.nn.sigmoid(-location)},
    )


def _binomial(given: Any) -> Family:
    trials = given.total_count
    return Family(
        {LOCATION: given.logits},
        lambda location: dist.BinomialLogits(location, trials),
        lambda location: {LOCATION: trials * jax.nn.sigmoid(location) * jax.nn.sigmoid(-location)},
    )


def _categorical(given: Any) -> Family:
    """The information is Σ p (d log p)², which is diagonal in the normalised log probabilities."""
    return Family(
        {LOCATION: jax.nn.log_softmax(given.logits)},
        lambda location: ours.Categorical(location),
        lambda location: {LOCATION: jnp.exp(location)},
    )


def _poisson(given: Any) -> Family:
    return Family(
        {LOCATION: _log(given.rate)},
        lambda location: dist.Poisson(jnp.exp(location)),
        lambda location: {LOCATION: jnp.exp(location)},
    )


def _exponential(given: Any) -> Family:
    return Family(
        {LOCATION: -_log(given.rate)},
        lambda location: dist.Exponential(jnp.exp(-location)),
        lambda location: {LOCATION: 1.0},
    )


def _gamma(given: Any) -> Family:
    return Family(
        {LOCATION: _log(given.mean), SPREAD: _log(given.concentration)},
        lambda location, spread: dist.Gamma(jnp.exp(spread), jnp.exp(spread - location)),
        lambda location, spread: {LOCATION: jnp.exp(spread), SPREAD: _about_concentration(spread)},
    )


def _negative_binomial(given: Any) -> Family:
    """The information about the concentration has no closed form.

    We take the gamma's, times the square of the gamma's share of the variance. That is right in
    the limit of large counts, and in that of a large concentration.
    """
    is_ours = isinstance(given, ours.NegativeBinomial)

    def distribution(location: Array, spread: Array) -> dist.Distribution:
        if is_ours:
            return ours.NegativeBinomial(location, jnp.exp(spread))
        return dist.NegativeBinomial2(jnp.exp(location), jnp.exp(spread))

    def information(location: Array, spread: Array) -> dict[str, Array | float]:
        share = jax.nn.sigmoid(location - spread)
        return {LOCATION: jnp.exp(spread) * share, SPREAD: _about_concentration(spread) * share**2}

    log_mean = given.log_mean if is_ours else _log(given.mean)
    parameters = {LOCATION: log_mean, SPREAD: _log(given.concentration)}
    return Family(parameters, distribution, information)


def _clipped_normal(given: Any) -> Family:
    """Censoring also couples the location with the scale. That term is left out."""

    def information(location: Array, spread: Array) -> dict[str, Array | float]:
        about_location, about_spread = jnp.ones(()), jnp.full((), 2.0)
        for bound, side in ((given.low, 1), (given.high, -1)):
            if math.isfinite(bound):
                # The tail beyond the bound gives up its densities' information, for its mass's.
                z = jnp.clip(side * (bound - location) * jnp.exp(-spread), -_FAR, _FAR)
                of_mass = jnp.exp(2 * norm.logpdf(z) - log_ndtr(z))
                about_location += of_mass - ndtr(z) + z * norm.pdf(z)
                about_spread += z**2 * of_mass - 2 * ndtr(z) + (z**3 + z) * norm.pdf(z)
        return {LOCATION: about_location * jnp.exp(-2 * spread), SPREAD: about_spread}

    def distribution(location: Array, spread: Array) -> dist.Distribution:
        return ours.ClippedNormal(location, jnp.exp(spread), given.low, given.high)

    return Family({LOCATION: given.location, SPREAD: _log(given.noise)}, distribution, information)


def _hurdle_gamma(given: Any) -> Family:
    def distribution(location: Array, spread: Array, shares: Array) -> dist.Distribution:
        return ours.HurdleGamma(location, jnp.exp(spread), shares)

    def information(location: Array, spread: Array, shares: Array) -> dict[str, Array | float]:
        chance = jax.nn.sigmoid(shares)
        return {
            LOCATION: chance * jnp.exp(spread),
            SPREAD: chance * _about_concentration(spread),
            SHARES: chance * jax.nn.sigmoid(-shares),
        }

    parameters = {LOCATION: given.log_size, SPREAD: _log(given.concentration), SHARES: given.logit}
    return Family(parameters, distribution, information)


def _normal_mixture(given: Any) -> Family:
    """It has no closed form. This is the information if each row's component were known too."""

    def distribution(location: Array, spread: Array, shares: Array) -> dist.Distribution:
        return ours.NormalMixture(jax.nn.log_softmax(shares), location, jnp.exp(spread))

    def information(location: Array, spread: Array, shares: Array) -> dict[str, Array | float]:
        share = jnp.exp(shares)[..., None]
        return {LOCATION: share * jnp.exp(-2 * spread), SPREAD: 2 * share, SHARES: share[..., 0]}

    parameters = {LOCATION: given.means, SPREAD: _log(given.scales), SHARES: given.log_weights}
    return Family(parameters, distribution, information)


def _about_concentration(log_concentration: Array) -> Array:
    """A gamma's information about log α is α² ψ'(α) − α, whose terms cancel for a large α."""
    alpha = jnp.exp(log_concentration)
    small = jnp.minimum(alpha, _SERIES_FROM)
    direct = small**2 * polygamma(1, small) - small
    return jnp.where(alpha < _SERIES_FROM, direct, 0.5 + 1 / (6 * alpha))


def _log(positive: Array | float) -> Array:
    """A rate may be exactly 0, as at an exposure of 0, and must still have a derivative."""
    return jnp.log(jnp.maximum(jnp.asarray(positive, float), 1e-30))


_CLASSES: dict[Callable[[Any], Family], tuple[type, ...]] = {
    _normal: (dist.Normal, dist.LogNormal),
    _student_t: (dist.StudentT,),
    _bernoulli: (dist.BernoulliLogits, dist.BernoulliProbs, ours.Bernoulli),
    _binomial: (dist.BinomialLogits, dist.BinomialProbs),
    _categorical: (
        dist.CategoricalLogits,
        dist.CategoricalProbs,
        dist.OrderedLogistic,
        ours.Categorical,
    ),
    _poisson: (dist.Poisson,),
    _exponential: (dist.Exponential,),
    _gamma: (dist.Gamma,),
    _negative_binomial: (
        dist.GammaPoisson,
        dist.NegativeBinomial2,
        dist.NegativeBinomialLogits,
        dist.NegativeBinomialProbs,
        ours.NegativeBinomial,
    ),
    _clipped_normal: (ours.ClippedNormal,),
    _hurdle_gamma: (ours.HurdleGamma,),
    _normal_mixture: (ours.NormalMixture,),
}
_FAMILIES = {cls: describe for describe, classes in _CLASSES.items() for cls in classes}
KNOWN = (
    "Normal, LogNormal, StudentT, Bernoulli, Binomial, Categorical, OrderedLogistic, Poisson, "
    "NegativeBinomial, Gamma, Exponential and this package's likelihoods"
)
