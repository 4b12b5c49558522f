"""The NumPyro distributions behind the likelihoods, where NumPyro's own are lacking or inexact."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln, log_ndtr
from jax.scipy.stats import norm
from numpyro.distributions import constraints

from ppl_shrinkage.model.likelihoods.clipping import clipped_moments, onto_bounds
from ppl_shrinkage.model.likelihoods.numbers import SMALLEST_NOISE, as_targets

_STIRLING_FROM = 10.0
# Past this rate, terms cancel in float32 within JAX's Poisson sampler, and the skew is negligible.
_POISSON_IS_NORMAL = 1e5
_FEWEST_EVENTS = 1e-18


class WithSpread(dist.Distribution):
    """A distribution whose mean and variance stand for it where two predictions are compared."""


class ClippedNormal(WithSpread):
    pytree_data_fields = ("location", "noise")
    pytree_aux_fields = ("low", "high")

    def __init__(self, location: Array, noise: Array, low: float, high: float) -> None:
        self.location, self.noise, self.low, self.high = location, noise, low, high
        super().__init__(location.shape)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Array:
        return clipped_moments(self.location, self.noise, self.low, self.high)[0]

    @property
    def variance(self) -> Array:
        variance = clipped_moments(self.location, self.noise, self.low, self.high)[1]
        return variance + SMALLEST_NOISE**2

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        noise = self.noise * jax.random.normal(key, self.shape(sample_shape))
        return jnp.clip(self.location + noise, self.low, self.high)

    def log_prob(self, value: Array) -> Array:
        value = onto_bounds(jnp.asarray(value), self.low, self.high)
        z = (value - self.location) / self.noise
        is_low, is_high = value == self.low, value == self.high
        on_a_bound = log_ndtr(jnp.where(is_low, z, -z))
        log_density = jnp.where(is_low | is_high, on_a_bound, norm.logpdf(z) - jnp.log(self.noise))
        return jnp.where((value >= self.low) & (value <= self.high), log_density, -jnp.inf)


class RightCensoredNormal(WithSpread):
    """A Gaussian, whose value in a censored row is known only to lie above the one given."""

    support = constraints.real
    pytree_data_fields = ("location", "noise", "is_censored")

    def __init__(self, location: Array, noise: Array, is_censored: Array) -> None:
        self.location, self.noise, self.is_censored = location, noise, is_censored
        super().__init__(location.shape)

    @property
    def mean(self) -> Array:
        return self.location

    @property
    def variance(self) -> Array:
        return self.noise**2

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.location + self.noise * jax.random.normal(key, self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        z = (value - self.location) / self.noise
        # The branch that is not taken must keep a finite gradient too.
        above = log_ndtr(-jnp.where(self.is_censored, z, 0.0))
        return jnp.where(self.is_censored, above, norm.logpdf(z) - jnp.log(self.noise))


class NegativeBinomial(WithSpread):
    """A negative binomial that, unlike NumPyro's, stays accurate in float32 at any size."""

    support = constraints.nonnegative_integer
    pytree_data_fields = ("log_mean", "concentration")

    def __init__(self, log_mean: Array, concentration: Array) -> None:
        self.log_mean, self.concentration = log_mean, concentration
        super().__init__(log_mean.shape)

    @property
    def mean(self) -> Array:
        return jnp.exp(self.log_mean)

    @property
    def variance(self) -> Array:
        return self.mean + self.mean**2 / self.concentration

    def exposed(self, exposure: Array) -> "NegativeBinomial":
        return NegativeBinomial(self.log_mean + jnp.log(exposure), self.concentration)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        gamma = jax.random.gamma(first, self.concentration, self.shape(sample_shape))
        rate = gamma / self.concentration * self.mean
        normal = jnp.round(rate + jnp.sqrt(rate) * jax.random.normal(second, rate.shape))
        poisson = jax.random.poisson(second, jnp.minimum(rate, _POISSON_IS_NORMAL))
        return jnp.where(rate > _POISSON_IS_NORMAL, normal.astype(poisson.dtype), poisson)

    def log_prob(self, value: Array) -> Array:
        """The saddle-point form (Loader, 2000), in which no large terms cancel."""
        is_count, r = (value >= 0) & (value % 1 == 0), self.concentration
        y = jnp.where(is_count & (value > 0), value, 1).astype(jnp.result_type(r))
        log_odds, log_ratio = jnp.log(r) - jnp.log(y), self.log_mean - jnp.log(y)
        deviance = r * _excess(-_log_blend(-log_odds, log_ratio))
        deviance += y * _excess(-_log_blend(log_odds, -log_ratio))
        stirling = _stirling_error(r + y) - _stirling_error(r) - _stirling_error(y)
        log_mass = stirling - deviance + (log_sigmoid(log_odds) - jnp.log(2 * jnp.pi * y)) / 2
        at_zero = -r * jax.nn.softplus(self.log_mean - jnp.log(r))
        return jnp.where(is_count, jnp.where(value == 0, at_zero, log_mass), -jnp.inf)


def _log_blend(log_odds: Array, t: Array) -> Array:
    """log(1 - p + p exp(t)) for the p of these odds, accurate where it is near 0."""
    near = jnp.log1p(jax.nn.sigmoid(log_odds) * jnp.expm1(jnp.clip(t, -2, 2)))
    far = jnp.logaddexp(log_sigmoid(-log_odds), log_sigmoid(log_odds) + t)
    return jnp.where(jnp.abs(t) < 1, near, far)


def _excess(t: Array) -> Array:
    """exp(t) - 1 - t, whose terms cancel near 0."""
    series = t**2 / 2 * (1 + t / 3 * (1 + t / 4 * (1 + t / 5 * (1 + t / 6 * (1 + t / 7)))))
    return jnp.where(jnp.abs(t) < 0.1, series, jnp.expm1(t) - t)


def _stirling_error(z: Array) -> Array:
    """log z! less Stirling's approximation of it."""
    small, large = jnp.minimum(z, 2 * _STIRLING_FROM), jnp.maximum(z, _STIRLING_FROM / 2)
    direct = gammaln(small + 1) - small * (jnp.log(small) - 1) - jnp.log(2 * jnp.pi * small) / 2
    series = (1 / 12 - (1 / 360 - (1 / large) ** 2 / 1260) * (1 / large) ** 2) / large
    return jnp.where(z < _STIRLING_FROM, direct, series)


class HurdleGamma(WithSpread):
    """0, or with the probability sigmoid(`logit`) a gamma whose mean is exp(`log_size`)."""

    support = constraints.nonnegative
    pytree_data_fields = ("log_size", "concentration", "logit")

    def __init__(self, log_size: Array, concentration: Array, logit: Array) -> None:
        self.log_size, self.concentration, self.logit = log_size, concentration, logit
        super().__init__(log_size.shape)

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(self.logit) * jnp.exp(self.log_size)

    @property
    def variance(self) -> Array:
        relative = jax.nn.sigmoid(-self.logit) + 1 / self.concentration
        return self.mean * jnp.exp(self.log_size) * relative

    def exposed(self, exposure: Array) -> "HurdleGamma":
        """As `at_exposure` in `predict/hurdle.py`, but in logarithms."""
        events = jnp.maximum(exposure * jax.nn.softplus(self.logit), _FEWEST_EVENTS)
        log_chance = jnp.log(-jnp.expm1(-events))
        log_size = self.log_size + jnp.log(exposure) + log_sigmoid(self.logit) - log_chance
        return HurdleGamma(log_size, self.concentration, events + log_chance)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        (first, second), shape = jax.random.split(key), self.shape(sample_shape)
        gamma = jax.random.gamma(first, self.concentration, shape) / self.concentration
        is_positive = jax.random.bernoulli(second, jax.nn.sigmoid(self.logit), shape)
        return is_positive * gamma * jnp.exp(self.log_size)

    def log_prob(self, value: Array) -> Array:
        r, log_value = self.concentration, jnp.log(jnp.where(value > 0, value, 1.0))
        log_ratio = log_value - self.log_size
        # r log r - r - log Γ(r), whose terms cancel for a large r.
        small, large = jnp.minimum(r, 2 * _STIRLING_FROM), jnp.maximum(r, _STIRLING_FROM / 2)
        constant = jnp.where(
            r < _STIRLING_FROM,
            small * jnp.log(small) - small - gammaln(small),
            jnp.log(large / (2 * jnp.pi)) / 2 - _stirling_error(large),
        )
        of_size = constant + r * (log_ratio - jnp.expm1(log_ratio)) - log_value
        of_zero = jnp.where(value == 0, jax.nn.log_sigmoid(-self.logit), -jnp.inf)
        return jnp.where(value > 0, jax.nn.log_sigmoid(self.logit) + of_size, of_zero)


class NormalMixture(WithSpread):
    """`means` and `scales` have shape (rows, components, targets)."""

    pytree_data_fields = ("log_weights", "means", "scales")

    def __init__(self, log_weights: Array, means: Array, scales: Array) -> None:
        self.log_weights, self.means, self.scales = log_weights, means, scales
        super().__init__(means.shape[:1], as_targets(means).shape[2:])

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    @property
    def mean(self) -> Array:
        return as_targets(self._average(self.means))

    @property
    def variance(self) -> Array:
        apart = self.means - self._average(self.means)[:, None]
        return as_targets(self._average(self.scales**2 + apart**2))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        chosen = jax.random.categorical(
            first, self.log_weights, shape=sample_shape + self.batch_shape
        )
        each = self.means + self.scales * jax.random.normal(second, sample_shape + self.means.shape)
        return as_targets(jnp.take_along_axis(each, chosen[..., None, None], axis=-2)[..., 0, :])

    def log_prob(self, value: Array) -> Array:
        value = jnp.expand_dims(value, -2 if self.event_dim else (-2, -1))
        each = norm.logpdf(value, self.means, self.scales).sum(axis=-1)
        return jax.nn.logsumexp(self.log_weights + each, axis=-1)

    def _average(self, values: Array) -> Array:
        return jnp.sum(jnp.exp(self.log_weights)[..., None] * values, axis=1)


# Whatever NumPyro's validation is set to, these give a label that is no class zero probability.
# Otherwise -1 would index from the end, and 2 would reward an ever larger logit.
class Bernoulli(dist.BernoulliLogits):
    def log_prob(self, value: Array) -> Array:
        log_density = -jax.nn.softplus(jnp.where(value == 1, -self.logits, self.logits))
        return jnp.where((value == 0) | (value == 1), log_density, -jnp.inf)


class Categorical(dist.CategoricalLogits):
    def log_prob(self, value: Array) -> Array:
        is_label = jnp.asarray(value)[..., None] == jnp.arange(self.logits.shape[-1])
        log_density = jnp.where(is_label, jax.nn.log_softmax(self.logits), 0.0).sum(axis=-1)
        return jnp.where(is_label.any(axis=-1), log_density, -jnp.inf)
