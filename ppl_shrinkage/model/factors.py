"""The variational distribution of one array of latent values: a Gaussian, or a point.

Only this module knows which parameters a factor has, and what they are called. It computes on
NumPy's arrays as on JAX's, and loads without JAX.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ppl_shrinkage.model.priors.parametrizations import Scale
from ppl_shrinkage.runtime.randomness import RandomStream, Shape
from ppl_shrinkage.support.arrays import namespace
from ppl_shrinkage.support.checks import check_instance, check_positive
from ppl_shrinkage.support.lazy import Array, dist, jnp

Params = dict[str, Array]

#: The log std of a factor that is as good as a point, yet has a density.
NO_SPREAD = -40.0
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# Without it, log α would have a NaN gradient at a mean of 0.
_TINY_SQUARE = 1e-24
_TYPICAL_FIRST_MEAN = 0.1


@dataclass(frozen=True)
class Gaussian:
    """A mean-field normal."""

    mean: Array
    log_std: Array

    @property
    def std(self) -> Array:
        return namespace(self.log_std).exp(self.log_std)

    @property
    def log_alpha(self) -> Array:
        """log(σ² / μ²)."""
        return 2 * self.log_std - namespace(self.mean).log(self.mean**2 + _TINY_SQUARE)

    @property
    def variance(self) -> Array:
        return self.std**2

    @property
    def second_moment(self) -> Array:
        return self.mean**2 + self.variance

    def params(self, site: str) -> dict[str, Any]:
        """The parameters from which `factor_of` builds this distribution again."""
        return {mean_name(site): self.mean, f"{site}.log_std": self.log_std}

    def switched_off(self, where: np.ndarray | bool) -> Gaussian:
        """Give the chosen entries a mean of exactly 0 and no spread."""
        xp = namespace(self.mean)
        return Gaussian(xp.where(where, 0.0, self.mean), xp.where(where, NO_SPREAD, self.log_std))

    def plus_product(self, inputs: np.ndarray, weights: Factor) -> Gaussian:
        """Add `inputs @ weights`, which is independent of this."""
        xp, dtype = namespace(self.mean), self.mean.dtype
        mean = inputs @ np.asarray(weights.mean)
        variance = inputs**2 @ np.asarray(weights.variance, float)
        log_std = 0.5 * xp.log(xp.exp(2.0 * self.log_std.astype(float)) + variance)
        return Gaussian((self.mean + mean).astype(dtype), log_std.astype(dtype))

    def perturbation(self, stream: RandomStream) -> Array:
        return self.std * stream.normal(self.mean.shape)

    def sample(self, stream: RandomStream) -> Array:
        return self.mean + self.perturbation(stream)

    def sample_and_log_density(self, stream: RandomStream) -> tuple[Array, Array]:
        """`sample(stream)` and its elementwise log q, with no cancellation where std ≪ mean."""
        standard = stream.normal(self.mean.shape)
        return self.mean + self.std * standard, -0.5 * standard**2 - self.log_std - _HALF_LOG_TWO_PI

    def kl(self, prior_variance: Scale) -> Array:
        """KL[self ‖ N(0, prior_variance)], summed over the weights."""
        entropy = self.log_std.sum() + self.mean.size * (0.5 + _HALF_LOG_TWO_PI)
        return _cross_entropy(self.second_moment, prior_variance) - entropy

    def sampled_kl(self, prior: dist.Distribution, stream: RandomStream) -> Array:
        """log q - log p at `sample(stream)`."""
        value, log_density = self.sample_and_log_density(stream)
        return jnp.sum(log_density - prior.log_prob(value))

    def divided_by(self, divisor: Scale) -> dist.Distribution:
        return dist.Normal(self.mean / divisor, self.std / divisor).to_event()


@dataclass(frozen=True)
class MultiplicativeGaussian(Gaussian):
    """The same normal, with σ = |μ| √α following from the learned μ and log α."""

    learned_log_alpha: Array

    @classmethod
    def of(cls, mean: Array, log_alpha: Array) -> MultiplicativeGaussian:
        log_square = namespace(mean).log(mean**2 + _TINY_SQUARE)
        return cls(mean, 0.5 * (log_alpha + log_square), log_alpha)

    @property
    def log_alpha(self) -> Array:
        return self.learned_log_alpha


@dataclass(frozen=True)
class Correlated(Gaussian):
    """One array's share of a Gaussian over several. `log_std` gives its marginal spread.

    Attributes:
        deviations: Draws less the mean, along a leading axis. The other arrays' go with them.
    """

    deviations: Array

    def params(self, site: str) -> dict[str, Any]:
        return super().params(site) | {f"{site}.deviations": self.deviations}

    def switched_off(self, where: np.ndarray | bool) -> Correlated:
        marginal = super().switched_off(where)
        deviations = namespace(self.deviations).where(where, 0.0, self.deviations)
        return Correlated(marginal.mean, marginal.log_std, deviations)

    def plus_product(self, inputs: np.ndarray, weights: Factor) -> Correlated:
        """Add `inputs @ weights`, for weights of the same Gaussian."""
        inputs = inputs.astype(self.mean.dtype)
        deviations = self.deviations + inputs @ cast(Correlated, weights).deviations
        log_std = 0.5 * np.log(np.mean(deviations**2, axis=0) + _TINY_SQUARE)
        return Correlated(self.mean + inputs @ weights.mean, log_std, deviations)

    def perturbation(self, stream: RandomStream) -> Array:
        """Mix the stored draws. Give every array the same stream, and they stay correlated."""
        count = len(self.deviations)
        return namespace(self.deviations).tensordot(
            stream.normal((count,)) / math.sqrt(count), self.deviations, 1
        )


class Point(NamedTuple):
    """A point estimate. Its "KL" is its negative log prior."""

    mean: Array

    @property
    def variance(self) -> Array:
        return namespace(self.mean).zeros_like(self.mean)

    @property
    def second_moment(self) -> Array:
        return self.mean**2

    def params(self, site: str) -> dict[str, Any]:
        return {mean_name(site): self.mean}

    def switched_off(self, where: np.ndarray | bool) -> Point:
        return Point(namespace(self.mean).where(where, 0.0, self.mean))

    def plus_product(self, inputs: np.ndarray, weights: Factor) -> Point:
        """Add the mean of `inputs @ weights`. A point has no variance to add to."""
        return Point((self.mean + inputs @ np.asarray(weights.mean)).astype(self.mean.dtype))

    def sample(self, stream: RandomStream) -> Array:
        return self.mean

    def kl(self, prior_variance: Scale) -> Array:
        return _cross_entropy(self.mean**2, prior_variance)

    def sampled_kl(self, prior: dist.Distribution, stream: RandomStream) -> Array:
        return -prior.log_prob(self.mean).sum()

    def divided_by(self, divisor: Scale) -> dist.Distribution:
        return dist.Delta(self.mean / divisor, event_dim=self.mean.ndim)


Factor = Gaussian | Point


@dataclass(frozen=True)
class Family:
    """An `EMGuide`'s options, and the naming of its parameters."""

    init_std: float
    point_estimates: bool
    refine_scales: bool
    collapse: str | None = None

    def __post_init__(self) -> None:
        check_positive("init_std", self.init_std)
        check_instance("point_estimates", self.point_estimates, bool, "True or False")
        check_instance("refine_scales", self.refine_scales, bool, "True or False")
        if self.point_estimates and self.refine_scales:
            raise ValueError("Point estimates learn no scales to refine. Drop refine_scales.")
        if self.collapse is not None:
            check_instance("collapse", self.collapse, str, 'the name of a layer, such as "output"')
            if self.point_estimates:
                raise ValueError("Point estimates have no bound to tighten. Drop collapse.")

    def initial_params(self, site: str, mean: Array, multiplicative: bool = False) -> Params:
        if self.point_estimates:
            return {mean_name(site): mean}
        if multiplicative:
            log_alpha = jnp.full(mean.shape, 2 * math.log(self.init_std / _TYPICAL_FIRST_MEAN))
            return {mean_name(site): mean, f"{site}.log_alpha": log_alpha}
        log_std = jnp.full(mean.shape, math.log(self.init_std), float)
        return {mean_name(site): mean, f"{site}.log_std": log_std}

    def factor(self, params: Mapping[str, Array], site: str, shape: Shape) -> Factor:
        spread = "log_alpha" if f"{site}.log_alpha" in params else "log_std"
        names = [mean_name(site)] + [f"{site}.{spread}"] * (not self.point_estimates)
        return factor_of({name: fitted(params, name, shape) for name in names}, site)


def mean_name(site: str) -> str:
    """The name of the parameter that holds a site's mean, which every kind of factor has."""
    return f"{site}.mean"


def refinement_name(layer: str, group: str) -> str:
    """The name of the parameter that moves a group's log variance away from its M-step."""
    return f"{layer}_{group}.log_refinement"


def draws_name(site: str) -> str:
    """The name of the parameter that holds the stored draws of a site that was integrated out."""
    return f"{site}.draws"


def variance_name(group: str) -> str:
    """The name of the parameter that holds the variance of `{layer}_{group}`, where one is kept."""
    return f"{group}.variance"


def group_variances(params: Mapping[str, Any]) -> dict[str, Any]:
    """The variances among the parameters, by `{layer}_{group}`."""
    return {site_of(k): v for k, v in params.items() if k == variance_name(site_of(k))}


def stored_draws(params: Mapping[str, Any]) -> dict[str, Any]:
    """The stored draws among the parameters, by site."""
    return {site_of(k): v for k, v in params.items() if k == draws_name(site_of(k))}


def means_among(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name == mean_name(site_of(name))}


def site_of(parameter: str) -> str:
    """The site that a factor's parameter describes."""
    return parameter.rpartition(".")[0]


def factors_of(params: Mapping[str, Any]) -> dict[str, Factor]:
    """The factor of each site that has one among the parameters."""
    return {site: factor_of(params, site) for site in map(site_of, means_among(params))}


def factor_of(params: Mapping[str, Any], site: str) -> Factor:
    mean = params[mean_name(site)]
    if f"{site}.deviations" in params:
        return Correlated(mean, params[f"{site}.log_std"], params[f"{site}.deviations"])
    if f"{site}.log_alpha" in params:
        return MultiplicativeGaussian.of(mean, params[f"{site}.log_alpha"])
    return Gaussian(mean, params[f"{site}.log_std"]) if f"{site}.log_std" in params else Point(mean)


def at_centres(params: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Make the factors so narrow that every draw is the mean."""
    narrowest = {"log_std": NO_SPREAD, "log_alpha": NO_SPREAD, "deviations": 0.0}
    kinds = {name: name.rpartition(".")[2] for name in params}
    return {
        name: np.full_like(value, narrowest[kinds[name]]) if kinds[name] in narrowest else value
        for name, value in params.items()
    }


def _cross_entropy(second_moments: Array, prior_variance: Scale) -> Array:
    """-E log N(w; 0, v), summed. Weights that share a v are summed first, as in the M-step."""
    variance = jnp.array(prior_variance, ndmin=second_moments.ndim)
    shared = tuple(axis for axis, size in enumerate(variance.shape) if size == 1)
    moments = second_moments.sum(axis=shared)
    variance, count = variance.squeeze(shared), math.prod(second_moments.shape[a] for a in shared)
    return (
        0.5 * jnp.sum(moments / variance + count * jnp.log(variance))
        + second_moments.size * _HALF_LOG_TWO_PI
    )


def fitted(params: Mapping[str, Any], name: str, shape: Shape) -> Array:
    """Look up a parameter, and refuse one that is absent or has another shape."""
    value = params.get(name)
    if value is None or value.shape != shape:
        state = "was not fitted" if value is None else f"was fitted with shape {value.shape}"
        raise ValueError(
            f"The parameter {name!r} needs shape {shape} here, but {state}. "
            "Use the model and guide that were fitted, on inputs with the same columns."
        )
    return value
