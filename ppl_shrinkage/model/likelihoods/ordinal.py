"""The likelihood of classes that have an order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ppl_shrinkage.model.likelihoods.base import Latent
from ppl_shrinkage.model.likelihoods.classes import LOGITS, OneLabelLikelihood
from ppl_shrinkage.support.arrays import namespace, softplus
from ppl_shrinkage.support.checks import check_positive
from ppl_shrinkage.support.lazy import Array

# A gap begins to resist closing at about this share of its usual width.
_SOFTNESS = 0.1
_LEAST_GAP = 1e-6


@dataclass(frozen=True)
class OrdinalLikelihood(OneLabelLikelihood):
    """Ordered labels, with P(y ≤ k) = sigmoid(c_k − f) and rising cutpoints c (McCullagh, 1980).

    The network's first output gives f. Each further one moves a cutpoint, since real tables seldom
    have proportional odds. It records the log probabilities as `logits`, and `probabilities`, in
    shape (rows, classes).

    Args:
        classes: The number of labels, which run from 0.
        order: The labels from the lowest to the highest; by default 0, 1, 2 and so on.
        cutpoints: Those at outputs of 0. By default they make the classes equally likely.
        flexibility: A cutpoint moves by this times its output, and f is the first output over 1
            plus this. So a small one shrinks the gaps between the cutpoints towards constants.
    """

    order: Sequence[int] | None = None
    cutpoints: Sequence[float] | None = None
    flexibility: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("OrdinalLikelihood's flexibility", self.flexibility)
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

    def parameters(self, outputs: Array, targets: int, latent: Latent) -> dict[str, Array]:
        """P(y = k) = sigmoid(c_k − f) × sigmoid(f − c_(k−1)) × (1 − exp(c_(k−1) − c_k))."""
        xp, usual = namespace(outputs), np.array(self.cutpoints)
        f, zero = outputs[..., :1] / (1 + self.flexibility), 0 * outputs[..., :1]
        moved = usual + self.flexibility * outputs[..., 1:]
        # Cutpoints that would cross stop short of each other, and keep their mean.
        softness = _SOFTNESS * np.diff(usual)
        gaps = softness * softplus((moved[..., 1:] - moved[..., :-1]) / softness) + _LEAST_GAP
        rising = xp.concatenate([zero, xp.cumsum(gaps, axis=-1)], axis=-1)
        margins = rising + (moved - rising).mean(axis=-1, keepdims=True) - f
        by_rank = (
            xp.concatenate([zero, xp.log(-xp.expm1(-gaps)), zero], axis=-1)
            - xp.concatenate([softplus(-margins), zero], axis=-1)
            - xp.concatenate([zero, softplus(margins)], axis=-1)
        )
        return {LOGITS: by_rank[..., np.argsort(np.array(self.order))]}
