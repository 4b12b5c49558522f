"""Likelihoods for class labels. They record `logits` and `probabilities`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from ppl_shrinkage.model.likelihoods.base import Latent, Likelihood
from ppl_shrinkage.support.arrays import (
    sigmoid,
    softmax,
)
from ppl_shrinkage.support.checks import check_count
from ppl_shrinkage.support.lazy import Array, dist, jax, numpyro

LOGITS, PROBABILITIES = "logits", "probabilities"


@dataclass(frozen=True)
class BernoulliLikelihood(Likelihood):
    """Labels 0 and 1, with one logit for each target. The recorded sites have the shape of `y`."""

    def outputs(self, targets: int) -> int:
        return targets

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        return {LOGITS: outputs}

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        return [sigmoid(parameters[LOGITS])]

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        from ppl_shrinkage.model.likelihoods.distributions import Bernoulli

        logits = numpyro.deterministic(LOGITS, outputs[:, 0] if targets == 1 else outputs)
        numpyro.deterministic(PROBABILITIES, jax.nn.sigmoid(logits))
        return Bernoulli(logits).to_event(logits.ndim - 1)

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _divergence(first, second) + _divergence(1 - first, 1 - second)


@dataclass(frozen=True)
class OneLabelLikelihood(Likelihood):
    """Base class for one label from 0 to `classes` - 1. A subclass gives the logits."""

    classes: int
    output_axis: ClassVar[str] = "class"

    def __post_init__(self) -> None:
        check_count(f"{type(self).__name__}'s classes", self.classes, minimum=2)

    def outputs(self, targets: int) -> int:
        if targets != 1:
            raise ValueError(
                f"{type(self).__name__} predicts one label, but targets is {targets}. Give y as "
                "class numbers, not as dummies; for several yes/no labels use BernoulliLikelihood."
            )
        return self.classes

    def response(self, parameters: Mapping[str, Array]) -> list[Array]:
        return [softmax(parameters[LOGITS])]

    def predictive(self, outputs: Array, targets: int) -> dist.Distribution:
        from ppl_shrinkage.model.likelihoods.distributions import Categorical

        logits = numpyro.deterministic(LOGITS, self.parameters(outputs, targets, {})[LOGITS])
        numpyro.deterministic(PROBABILITIES, jax.nn.softmax(logits))
        return Categorical(logits)

    def divergence(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _divergence(first, second)


@dataclass(frozen=True)
class CategoricalLikelihood(OneLabelLikelihood):
    """One label from 0 to `classes` - 1. The recorded sites have shape (rows, classes)."""

    def location_outputs(self, targets: int) -> np.ndarray:
        return np.arange(self.classes)[:, None]

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        return {LOGITS: outputs}


def _divergence(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return special.kl_div(first.mean(axis=0), second.mean(axis=0) + 1e-12).sum(axis=1)
