"""The likelihood of a target that piles up on a bound."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtr
from jax.scipy.stats import norm
from numpyro.distributions import constraints

from ppl_shrinkage.model.likelihoods.base import WithSpread
from ppl_shrinkage.model.likelihoods.location_scale import (
    LearnedNoise,
    ObservationNoise,
    check_noise,
)
from ppl_shrinkage.model.likelihoods.numbers import (
    MEAN,
    NOISE_SCALE,
    SMALLEST_NOISE,
    NumberLikelihood,
    recorded,
)
from ppl_shrinkage.support.checks import is_number

LOCATION = "location"
# In standard deviations: no probability is left beyond.
_FAR = 30.0


@dataclass(frozen=True)
class CensoredLikelihood(NumberLikelihood):
    """y = clip(output + Gaussian noise, low, high): the Tobit model (Tobin, 1958).

    A target on a bound has a probability, and one between them a density. It records the output as
    `location`, the noise's standard deviation as `noise_scale`, and the mean of y as `mean`.

    Args:
        low: The lower bound, or None.
        high: The upper bound, or None.
        noise: As for `GaussianLikelihood`.
    """

    low: float | None = 0.0
    high: float | None = None
    noise: ObservationNoise = field(default_factory=LearnedNoise)
    parameter_sites: ClassVar[tuple[str, ...]] = (LOCATION, NOISE_SCALE)

    def __post_init__(self) -> None:
        check_noise(self.noise)
        given = [bound for bound in (self.low, self.high) if bound is not None]
        if not (given and all(map(is_number, given)) and self.bounds[0] < self.bounds[1]):
            raise ValueError(
                "CensoredLikelihood needs a finite low, a finite high, or both with low below "
                f"high, but has low={self.low!r} and high={self.high!r}. Use None for no bound."
            )

    @property
    def bounds(self) -> tuple[float, float]:
        low, high = self.low, self.high
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    @property
    def predicts_noise(self) -> bool:
        return self.noise.outputs_per_target > 1

    def outputs(self, targets: int) -> int:
        return targets * self.noise.outputs_per_target

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        location, scale = map(recorded, self.parameter_sites, self.noise.split(outputs, targets))
        clipped = _ClippedNormal(location, scale, *self.bounds)
        numpyro.deterministic(MEAN, clipped.mean)
        return clipped.to_event(location.ndim - 1)


class _ClippedNormal(WithSpread):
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
        z = (value - self.location) / self.noise
        is_low, is_high = value == self.low, value == self.high
        on_a_bound = log_ndtr(jnp.where(is_low, z, -z))
        found = jnp.where(is_low | is_high, on_a_bound, norm.logpdf(z) - jnp.log(self.noise))
        return jnp.where((value >= self.low) & (value <= self.high), found, -jnp.inf)


def clipped_moments(
    location: Any, scale: Any, low: float, high: float, xp: Any = jnp, cdf: Any = ndtr
) -> tuple[Any, Any, Any]:
    """A clipped Gaussian's mean, its variance, and the probability between the bounds.

    With NumPy as `xp` and SciPy's normal `cdf`, it keeps double precision.
    """
    # An infinite bound would make the gradient NaN.
    a, b = (
        xp.clip((bound - location) / scale, -_FAR, _FAR)
        if math.isfinite(bound)
        else xp.full_like(location, math.copysign(_FAR, bound))
        for bound in (low, high)
    )
    under, over = cdf(a), cdf(-b)
    at_a, at_b = (xp.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) for z in (a, b))
    inside, first = 1 - under - over, a * under + b * over + at_a - at_b
    second = a**2 * under + b**2 * over + inside + a * at_a - b * at_b
    mean = xp.clip(location + scale * first, low, high)
    return mean, scale**2 * xp.maximum(second - first**2, 0), inside
