"""The likelihood of a target whose noise is skewed, or has several modes."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.stats import norm
from numpyro.distributions import constraints

from ppl_shrinkage.model.likelihoods.base import WithSpread
from ppl_shrinkage.model.likelihoods.numbers import (
    MEAN,
    NOISE_SCALE,
    SMALLEST_NOISE,
    NumberLikelihood,
    as_targets,
    recorded,
)
from ppl_shrinkage.support.checks import check_count, is_number

COMPONENT_WEIGHT = "component_weight"
COMPONENT_MEAN, COMPONENT_SCALE = "component_mean", "component_scale"


@dataclass(frozen=True)
class MixtureLikelihood(NumberLikelihood):
    """y ~ Σ π_k N(m_k, s_k²), with π, m and s set by the network for each row (Bishop, 1994).

    Several targets share π. It records `component_weight`, `component_mean` and `component_scale`,
    with the components on the second axis, and the mixture's own `mean` and `noise_scale`.

    Args:
        components: Their number.
        smallest_scale: No s is below it. On tied targets a component would otherwise shrink to a
            spike, so give half the gap between neighbouring values. The estimators do that.
    """

    components: int = 3
    smallest_scale: float = 0.0
    shape_sites: ClassVar[tuple[str, ...]] = (COMPONENT_WEIGHT, COMPONENT_MEAN, COMPONENT_SCALE)
    parameter_sites: ClassVar[tuple[str, ...]] = (MEAN, NOISE_SCALE, *shape_sites)

    def __post_init__(self) -> None:
        check_count("MixtureLikelihood's components", self.components, minimum=2)
        if not (is_number(self.smallest_scale) and self.smallest_scale >= 0):
            raise ValueError(f"smallest_scale must be 0 or more, but is {self.smallest_scale!r}.")

    @property
    def predicts_noise(self) -> bool:
        return True

    def axes_of(self, site: str) -> list[str]:
        return ["component"] * site.startswith("component") + super().axes_of(site)

    def outputs(self, targets: int) -> int:
        return self.components * (1 + 2 * targets)

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        outputs = outputs.reshape(len(outputs), self.components, -1)
        log_weights, means = jax.nn.log_softmax(outputs[..., 0]), outputs[..., 1 : 1 + targets]
        scales = jax.nn.softplus(outputs[..., 1 + targets :]) + SMALLEST_NOISE + self.smallest_scale
        numpyro.deterministic(COMPONENT_WEIGHT, jnp.exp(log_weights))
        recorded(COMPONENT_MEAN, means)
        recorded(COMPONENT_SCALE, scales)
        mixture = _NormalMixture(log_weights, means, scales)
        numpyro.deterministic(MEAN, mixture.mean)
        numpyro.deterministic(NOISE_SCALE, jnp.sqrt(mixture.variance))
        return mixture

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """An upper bound, from pairing the draws and components: mixtures have no closed form."""
        (weights, means, scales), (others, other_means, other_scales) = map(
            self._components, (first, second)
        )
        ratios, shifts = (scales / other_scales) ** 2, ((means - other_means) / other_scales) ** 2
        within = 0.5 * np.sum(ratios - 1 - np.log(ratios) + shifts, axis=-1)
        return np.sum(weights * (np.log(weights / others) + within), axis=-1).mean(axis=0)

    def _components(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        count = self.components
        targets = (numbers.shape[-1] - count) // (2 + 2 * count)
        _, weights, *rest = np.split(numbers, np.cumsum([2 * targets, count, count * targets]), -1)
        return weights.clip(min=1e-30), *(own.reshape(*weights.shape, targets) for own in rest)


class _NormalMixture(WithSpread):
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
