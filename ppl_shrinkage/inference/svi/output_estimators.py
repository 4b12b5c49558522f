"""Ways to draw a layer's output under Gaussian weights.

All give each entry the same mean and variance. The per-row ones decorrelate observations, which
lowers the gradient's variance. They are unbiased only where each observation's likelihood reads
one row of the layer's output: not after pooling, attention or normalisation across rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.inference.svi.factors import Factor, Gaussian
from ppl_shrinkage.model.layers.dense import WEIGHT, affine
from ppl_shrinkage.support.randomness import RandomStream

# Without it, an all-zero input row would take the gradient of √0.
_TINY_VARIANCE = 1e-16


class OutputEstimator(ABC):
    @abstractmethod
    def draw(self, inputs: Array, factors: Mapping[str, Factor], stream: RandomStream) -> Array:
        """One draw of `inputs @ weight + bias`. `factors` holds the weight, then any bias."""


@dataclass(frozen=True)
class WeightSampling(OutputEstimator):
    """One draw of the weights for the whole batch. It is right for any program."""

    def draw(self, inputs: Array, factors: Mapping[str, Factor], stream: RandomStream) -> Array:
        return affine(inputs, *(factor.sample(stream[part]) for part, factor in factors.items()))


@dataclass(frozen=True)
class LocalReparametrization(OutputEstimator):
    """Draw each output entry from its own Gaussian (Kingma, Salimans and Welling, 2015)."""

    def draw(self, inputs: Array, factors: Mapping[str, Factor], stream: RandomStream) -> Array:
        if inputs.ndim > 2:
            raise ValueError(
                f"A layer has inputs of shape {inputs.shape}, so each observation uses its weights "
                "several times, and LocalReparametrization would draw them afresh each time. "
                "Use Flipout() or WeightSampling()."
            )
        mean = affine(inputs, *(factor.mean for factor in factors.values()))
        variance = affine(inputs**2, *(factor.variance for factor in _gaussian(factors).values()))
        return mean + jnp.sqrt(variance + _TINY_VARIANCE) * stream["output"].normal(mean.shape)


@dataclass(frozen=True)
class Flipout(OutputEstimator):
    """Share one perturbation, with random signs for each observation (Wen et al., 2018)."""

    def draw(self, inputs: Array, factors: Mapping[str, Factor], stream: RandomStream) -> Array:
        features, width = factors[WEIGHT].mean.shape
        signs_in = stream["signs in"].signs(per_observation(inputs, features))
        signs_out = stream["signs out"].signs(per_observation(inputs, width))
        mean = affine(inputs, *(factor.mean for factor in factors.values()))
        changes = (f.perturbation(stream[part]) for part, f in _gaussian(factors).items())
        return mean + affine(inputs * signs_in, *changes) * signs_out


def _gaussian(factors: Mapping[str, Factor]) -> Mapping[str, Gaussian]:
    """Only `ShrinkageELBO` takes an estimator, and it refuses point estimates."""
    return cast(Mapping[str, Gaussian], factors)


def per_observation(inputs: Array, size: int) -> tuple[int, ...]:
    """The shape of `size` numbers for each observation that broadcast against `inputs`."""
    return (*inputs.shape[:-1][:1], *[1] * (inputs.ndim - 2), size)
