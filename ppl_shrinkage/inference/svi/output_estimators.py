"""Ways to draw a layer's output under Gaussian weights.

All give each entry the same mean and variance. The per-row ones decorrelate observations, which
lowers the gradient's variance. They are unbiased only where each observation's likelihood reads
one row of the layer's output: not after pooling, attention or normalisation across rows.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ppl_shrinkage.model.layers.layer import Layer
from ppl_shrinkage.model.layers.lookup import per_observation
from ppl_shrinkage.model.priors.parametrizations import Scale
from ppl_shrinkage.runtime.randomness import RandomStream
from ppl_shrinkage.support.lazy import Array, jnp

# Without it, an all-zero input row would take the gradient of √0.
_TINY_VARIANCE = 1e-16


class LayerCall(NamedTuple):
    layer: Layer
    inputs: Any
    #: The factor of the weight, then that of any bias.
    factors: Mapping[str, Any]
    #: Noise on the bias, as the inputs already hold theirs.
    bias_scale: Scale = 1.0

    def affine(self, parts: Iterable[Array]) -> Array:
        return self.layer.affine(self.inputs, *parts, bias_scale=self.bias_scale)

    def mean(self) -> Array:
        return self.affine(factor.mean for factor in self.factors.values())


class OutputEstimator(ABC):
    @abstractmethod
    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        """Draw the layer's output once."""


@dataclass(frozen=True)
class WeightSampling(OutputEstimator):
    """Draw the weights once for the whole batch. It is right for any program."""

    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        return call.affine(factor.sample(stream[part]) for part, factor in call.factors.items())


@dataclass(frozen=True)
class LocalReparametrization(OutputEstimator):
    """Draw each output entry from its own Gaussian (Kingma, Salimans and Welling, 2015).

    Where one observation uses a weight several times, as in a convolution, each use gets its own
    draw. That trains well, but on another objective than the bound, and the fit is labelled so.
    """

    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        mean = call.mean()
        squared = call._replace(inputs=call.inputs**2, bias_scale=call.bias_scale**2)
        variance = squared.affine(factor.variance for factor in call.factors.values())
        return mean + jnp.sqrt(variance + _TINY_VARIANCE) * stream["output"].normal(mean.shape)


@dataclass(frozen=True)
class Flipout(OutputEstimator):
    """Share one perturbation, with random signs for each observation (Wen et al., 2018)."""

    def draw(self, call: LayerCall, stream: RandomStream) -> Array:
        mean = call.mean()
        signs_in = per_observation(call.inputs, call.layer.inputs, stream["signs in"].signs)
        signs_out = per_observation(mean, call.layer.width, stream["signs out"].signs)
        changes = (factor.perturbation(stream[part]) for part, factor in call.factors.items())
        return mean + call._replace(inputs=call.inputs * signs_in).affine(changes) * signs_out


@dataclass(frozen=True)
class Drawing:
    """How an objective wants a run drawn. The defaults draw one function, as prediction needs."""

    estimator: OutputEstimator = field(default_factory=WeightSampling)
    noise_per_row: bool = False
    sampled_kl: bool = False
