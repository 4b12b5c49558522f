"""Likelihoods for class labels. They record `logits` and `probabilities`."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from scipy import special

from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.support.checks import check_count

LOGITS, PROBABILITIES = "logits", "probabilities"


@dataclass(frozen=True)
class BernoulliLikelihood(Likelihood):
    """Labels 0 and 1, with one logit for each target. The recorded sites have the shape of `y`."""

    parameter_sites: ClassVar[tuple[str, ...]] = (LOGITS,)

    def outputs(self, targets: int) -> int:
        return targets

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        logits = numpyro.deterministic(LOGITS, outputs[:, 0] if targets == 1 else outputs)
        numpyro.deterministic(PROBABILITIES, jax.nn.sigmoid(logits))
        return _Bernoulli(logits).to_event(logits.ndim - 1)

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _divergence(first, second) + _divergence(1 - first, 1 - second)


@dataclass(frozen=True)
class CategoricalLikelihood(Likelihood):
    """One label from 0 to `classes` - 1. The recorded sites have shape (rows, classes)."""

    classes: int
    output_axis: ClassVar[str] = "class"
    parameter_sites: ClassVar[tuple[str, ...]] = (LOGITS,)

    def __post_init__(self) -> None:
        check_count("CategoricalLikelihood's classes", self.classes, minimum=2)

    def outputs(self, targets: int) -> int:
        if targets != 1:
            raise ValueError(
                f"CategoricalLikelihood predicts one label, but targets is {targets}. Give y as "
                "class numbers, not as dummies; for several yes/no labels use BernoulliLikelihood."
            )
        return self.classes

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        numpyro.deterministic(LOGITS, outputs)
        numpyro.deterministic(PROBABILITIES, jax.nn.softmax(outputs))
        return _Categorical(outputs)

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _divergence(first, second)


def _divergence(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return special.kl_div(first.mean(axis=0), second.mean(axis=0) + 1e-12).sum(axis=1)


# Whatever NumPyro's validation is set to, these give a label that is no class zero probability.
# Otherwise -1 would index from the end, and 2 would reward an ever larger logit.
class _Bernoulli(dist.BernoulliLogits):
    def log_prob(self, value: Array) -> Array:
        log_density = -jax.nn.softplus(jnp.where(value == 1, -self.logits, self.logits))
        return jnp.where((value == 0) | (value == 1), log_density, -jnp.inf)


class _Categorical(dist.CategoricalLogits):
    def log_prob(self, value: Array) -> Array:
        is_label = jnp.asarray(value)[..., None] == jnp.arange(self.logits.shape[-1])
        log_density = jnp.where(is_label, jax.nn.log_softmax(self.logits), 0.0).sum(axis=-1)
        return jnp.where(is_label.any(axis=-1), log_density, -jnp.inf)
