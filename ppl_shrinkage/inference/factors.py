"""The variational distribution of one array of latent values: a Gaussian, or a point."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.model.parametrizations import Scale
from ppl_shrinkage.support.checks import check_instance, check_positive
from ppl_shrinkage.support.randomness import RandomStream, Shape

Params = dict[str, Array]

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(NamedTuple):
    """A mean-field normal."""

    mean: Array
    log_std: Array

    @property
    def std(self) -> Array:
        return jnp.exp(self.log_std)

    @property
    def variance(self) -> Array:
        return self.std**2

    @property
    def second_moment(self) -> Array:
        return self.mean**2 + self.variance

    def perturbation(self, stream: RandomStream) -> Array:
        return self.std * stream.normal(self.mean.shape)

    def sample(self, stream: RandomStream) -> Array:
        return self.mean + self.perturbation(stream)

    def log_density_of_sample(self, stream: RandomStream) -> Array:
        """Elementwise log q of `sample(stream)`, with no cancellation where std ≪ mean."""
        return -0.5 * stream.normal(self.mean.shape) ** 2 - self.log_std - _HALF_LOG_TWO_PI

    def kl(self, prior_std: Scale) -> Array:
        """KL[self ‖ N(0, prior_std²)], summed over the weights."""
        ratio = self.second_moment * (1 / prior_std**2)
        return jnp.sum(jnp.log(prior_std) - self.log_std + 0.5 * (ratio - 1))

    def sampled_kl(self, prior_std: Scale, stream: RandomStream) -> Array:
        """log q - log p at `sample(stream)`."""
        return self.log_density_of_sample(stream).sum() + Point(self.sample(stream)).kl(prior_std)

    def divided_by(self, divisor: Scale) -> dist.Distribution:
        return dist.Normal(self.mean / divisor, self.std / divisor).to_event()


class Point(NamedTuple):
    """A point estimate. Its "KL" is its negative log prior."""

    mean: Array

    def sample(self, stream: RandomStream) -> Array:
        return self.mean

    def kl(self, prior_std: Scale) -> Array:
        return jnp.sum(self.mean**2 * (0.5 / prior_std**2) + jnp.log(prior_std) + _HALF_LOG_TWO_PI)

    def sampled_kl(self, prior_std: Scale, stream: RandomStream) -> Array:
        return self.kl(prior_std)

    def divided_by(self, divisor: Scale) -> dist.Distribution:
        return dist.Delta(self.mean / divisor, event_dim=self.mean.ndim)


Factor = Gaussian | Point


@dataclass(frozen=True)
class Family:
    """An `EMGuide`'s options, and the naming of its parameters."""

    init_std: float
    point_estimates: bool
    refine_scales: bool

    def __post_init__(self) -> None:
        check_positive("init_std", self.init_std)
        check_instance("point_estimates", self.point_estimates, bool, "True or False")
        check_instance("refine_scales", self.refine_scales, bool, "True or False")
        if self.point_estimates and self.refine_scales:
            raise ValueError("Point estimates learn no scales to refine. Drop refine_scales.")

    def initial_params(self, site: str, mean: Array) -> Params:
        if self.point_estimates:
            return {f"{site}.mean": mean}
        log_std = jnp.full(mean.shape, math.log(self.init_std), float)
        return {f"{site}.mean": mean, f"{site}.log_std": log_std}

    def factor(self, params: Mapping[str, Array], site: str, shape: Shape) -> Factor:
        mean = fitted(params, f"{site}.mean", shape)
        if self.point_estimates:
            return Point(mean)
        return Gaussian(mean, fitted(params, f"{site}.log_std", shape))


def fitted(params: Mapping[str, Array], name: str, shape: Shape) -> Array:
    value = params.get(name)
    if value is None or value.shape != shape:
        found = "was not fitted" if value is None else f"was fitted with shape {value.shape}"
        raise ValueError(
            f"The parameter {name!r} needs shape {shape} here, but {found}. "
            "Use the model and guide that were fitted, on inputs with the same columns."
        )
    return value
