"""The likelihood of classes that have an order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_shrinkage.model.likelihoods.base import Latent
from ppl_shrinkage.model.likelihoods.classes import LOGITS, OneLabelLikelihood
from ppl_shrinkage.support.arrays import namespace, softplus
from ppl_shrinkage.support.lazy import Array

# An output moves a gap this much less than it moves f, which shrinks the gaps towards constants.
_GAP_SCALE = 0.5
_SOFTPLUS_OF_ONE = math.log(math.e - 1)
_LEAST_GAP = 1e-6


@dataclass(frozen=True)
class OrdinalLikelihood(OneLabelLikelihood):
    """Ordered labels, with P(y ≤ k) = sigmoid(c_k − f) and rising cutpoints c (McCullagh, 1980).

    The network's first output is f. Each further one stretches the gap between two neighbouring
    cutpoints, about their mean, since real tables seldom have proportional odds. It records the
    log probabilities as `logits`, and `probabilities`, in shape (rows, classes).

    Args:
        classes: The number of labels, which run from 0.
        order: The labels from the lowest to the highest; by default 0, 1, 2 and so on.
        cutpoints: Those at outputs of 0. By default they make the classes equally likely.
    """

    order: Sequence[int] | None = None
    cutpoints: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = range(self.classes)
        order = tuple(labels if self.order is None else np.ravel(self.order).tolist())
        if sorted(order) != list(labels):
            raise ValueError(f"order must hold each of 0 to {labels[-1]} once, but is {order}.")
        even = special.logit(np.arange(1, self.classes) / self.classes)
        cutpoints = np.ravel(even if self.cutpoints is None else self.cutpoints).astype(float)
        is_rising = np.isfinite(cutpoints).all() and np.all(np.diff(cutpoints) > 0)
        if len(cutpoints) != len(even) or not is_rising:
            raise ValueError(f"cutpoints must be {len(even)} rising numbers, but are {cutpoints}.")
        object.__setattr__(self, "order", order)
        object.__setattr__(self, "cutpoints", tuple(cutpoints.tolist()))

    def outputs(self, targets: int) -> int:
        return super().outputs(targets) - 1

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        """P(y = k) = sigmoid(c_k − f) × sigmoid(f − c_(k−1)) × (1 − exp(c_(k−1) − c_k))."""
        xp, usual = namespace(outputs), np.array(self.cutpoints)
        stretches = softplus(_GAP_SCALE * outputs[..., 1:] + _SOFTPLUS_OF_ONE)
        gaps, zero = np.diff(usual) * stretches + _LEAST_GAP, 0 * outputs[..., :1]
        cutpoints = xp.concatenate([zero, xp.cumsum(gaps, axis=-1)], axis=-1)
        margins = cutpoints - cutpoints.mean(axis=-1, keepdims=True) + usual.mean()
        margins = margins - outputs[..., :1]
        by_rank = (
            xp.concatenate([zero, xp.log(-xp.expm1(-gaps)), zero], axis=-1)
            - xp.concatenate([softplus(-margins), zero], axis=-1)
            - xp.concatenate([zero, softplus(margins)], axis=-1)
        )
        return {LOGITS: by_rank[..., np.argsort(np.array(self.order))]}
