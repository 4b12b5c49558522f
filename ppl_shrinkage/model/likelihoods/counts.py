"""The likelihood of counts."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from ppl_shrinkage.model.likelihoods.base import WithSpread
from ppl_shrinkage.model.likelihoods.location_scale import (
    LearnedNoise,
    ObservationNoise,
    check_noise,
)
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE, NumberLikelihood, as_targets
from ppl_shrinkage.support.checks import check_positive

_STIRLING_FROM, _FAR_BELOW = 20.0, -40.0


@dataclass(frozen=True)
class NegativeBinomialLikelihood(NumberLikelihood):
    """Counts: Poisson, at a rate that is gamma with mean μ and standard deviation s μ.

    So the variance is μ + (s μ)², with μ = `typical` × exp(output). It records μ as `mean`, and
    s μ as `noise_scale`.

    Args:
        noise: It sets s, which is relative: `FixedNoise(0.5)` lets the rate vary by half.
        typical: The mean at an output of 0. For large counts, give about their mean.
        linear_from: Past about this L, μ grows only linearly: L log(1 + μ / L) takes its place.
            Otherwise a network's small error on an unusual row can make a huge prediction.
    """

    noise: ObservationNoise = field(default_factory=LearnedNoise)
    typical: float = 1.0
    linear_from: float | None = None
    parameter_sites: ClassVar[tuple[str, ...]] = (MEAN, NOISE_SCALE)

    def __post_init__(self) -> None:
        check_noise(self.noise)
        check_positive("NegativeBinomialLikelihood's typical", self.typical)
        if self.linear_from is not None:
            check_positive("NegativeBinomialLikelihood's linear_from", self.linear_from)

    def outputs(self, targets: int) -> int:
        return targets * self.noise.outputs_per_target

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        output, spread = map(as_targets, self.noise.split(outputs, targets))
        log_mean = output + math.log(self.typical)
        if self.linear_from is not None:
            log_mean = math.log(self.linear_from) + _log_softplus(
                log_mean - math.log(self.linear_from)
            )
        counts = _NegativeBinomial(log_mean, spread**-2)
        numpyro.deterministic(MEAN, counts.mean)
        numpyro.deterministic(NOISE_SCALE, spread * counts.mean)
        return counts.to_event(log_mean.ndim - 1)


class _NegativeBinomial(WithSpread):
    """Unlike NumPyro's, it stays accurate in float32 as it nears the Poisson."""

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

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        gamma = jax.random.gamma(first, self.concentration, self.shape(sample_shape))
        return jax.random.poisson(second, gamma / self.concentration * self.mean)

    def log_prob(self, value: Array) -> Array:
        is_count, r = (value >= 0) & (value % 1 == 0), self.concentration
        y = jnp.where(is_count, value, 0).astype(r.dtype)
        tail = (r + y) * jax.nn.softplus(self.log_mean - jnp.log(r))
        log_mass = _log_rising_over_power(r, y) - gammaln(y + 1) + y * self.log_mean - tail
        return jnp.where(is_count, log_mass, -jnp.inf)


def _log_softplus(z: Array) -> Array:
    """Far below 0 the softplus underflows, and is exp(z)."""
    return jnp.where(z < _FAR_BELOW, z, jnp.log(jax.nn.softplus(jnp.maximum(z, _FAR_BELOW - 1))))


def _log_rising_over_power(r: Array, y: Array) -> Array:
    """log Γ(r + y) - log Γ(r) - y log r. For a large r its terms cancel, so Stirling's serves."""
    small, large = jnp.minimum(r, 2 * _STIRLING_FROM), jnp.maximum(r, _STIRLING_FROM / 2)
    direct = gammaln(small + y) - gammaln(small) - y * jnp.log(small)
    correction = _stirling_error(large + y) - _stirling_error(large)
    series = (large + y - 0.5) * jnp.log1p(y / large) - y + correction
    return jnp.where(r < _STIRLING_FROM, direct, series)


def _stirling_error(z: Array) -> Array:
    return (1 / 12 - (1 / z) ** 2 / 360) / z
