"""The likelihood of a target whose noise is skewed, or has several modes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ppl_shrinkage.model.likelihoods.base import Latent
from ppl_shrinkage.model.likelihoods.numbers import (
    MEAN,
    NOISE_SCALE,
    SMALLEST_NOISE,
    NumberLikelihood,
    recorded,
)
from ppl_shrinkage.support.arrays import (
    log_softmax,
    namespace,
    softplus,
)
from ppl_shrinkage.support.checks import check_count, is_number
from ppl_shrinkage.support.lazy import Array, dist, jnp, numpyro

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

    def location_outputs(self, targets: int) -> np.ndarray:
        return np.arange(self.outputs(targets)).reshape(self.components, -1)[:, 1 : 1 + targets]

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        log_weights, means, scales = self._split(outputs, targets)
        weights = namespace(outputs).exp(log_weights)[..., None]
        mean = (weights * means).sum(axis=-2)
        variance = (weights * (scales**2 + (means - mean[..., None, :]) ** 2)).sum(axis=-2)
        components = {COMPONENT_WEIGHT: weights, COMPONENT_MEAN: means, COMPONENT_SCALE: scales}
        return {MEAN: mean, NOISE_SCALE: variance**0.5, **components}

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        from ppl_shrinkage.model.likelihoods.distributions import NormalMixture

        log_weights, means, scales = self._split(outputs, targets)
        numpyro.deterministic(COMPONENT_WEIGHT, jnp.exp(log_weights))
        recorded(COMPONENT_MEAN, means)
        recorded(COMPONENT_SCALE, scales)
        mixture = NormalMixture(log_weights, means, scales)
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

    def _split(self, outputs: Array, targets: int) -> tuple[Array, Array, Array]:
        """The components' log weights, their means and their scales."""
        outputs = outputs.reshape(*outputs.shape[:-1], self.components, 1 + 2 * targets)
        scales = softplus(outputs[..., 1 + targets :]) + SMALLEST_NOISE + self.smallest_scale
        return log_softmax(outputs[..., 0]), outputs[..., 1 : 1 + targets], scales

    def _components(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        count = self.components
        targets = (numbers.shape[-1] - count) // (2 + 2 * count)
        _, weights, *rest = np.split(numbers, np.cumsum([2 * targets, count, count * targets]), -1)
        return weights.clip(min=1e-30), *(part.reshape(*weights.shape, targets) for part in rest)
