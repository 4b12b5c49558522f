"""EM by the evidence for heads, which each give one of a likelihood's inputs.

The heads take turns, and each has a Gaussian of its own. The likelihood is differentiated
numerically, so any log density will do.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.evidence.curvature import Curvature
from ppl_shrinkage.evidence.head import Head

#: From outputs of shape (copies, rows, outputs) to each row's weighted log density.
LogLikelihood = Callable[[np.ndarray], np.ndarray]

_MOST_STEPS, _PATIENCE, _MOST_HALVINGS = 25, 2, 10
#: In nats, and in nats for each weight that the data determine.
_LEAST_GAIN, _LEAST_GAIN_A_WEIGHT = 0.5, 0.03
_DIFFERENCE = 1e-4
_LEAST_INFORMATION, _MOST_LEVERAGE = 1e-8, 0.98
# A constant noise takes one Newton step at a time, of at most this length.
_LONGEST_NOISE_STEP = 0.7


class Derivatives(NamedTuple):
    """The log-likelihood, with its slope and its negated curvature in one output of each row."""

    value: float
    scores: np.ndarray
    information: np.ndarray

    @classmethod
    def of(cls, log_likelihood: LogLikelihood, outputs: np.ndarray, output: int) -> "Derivatives":
        nearby = np.stack([outputs] * 3)
        nearby[..., output] += _DIFFERENCE * np.array([[-1], [0], [1]])
        below, at, above = log_likelihood(nearby)
        information = ((2 * at - below - above) / _DIFFERENCE**2).clip(min=_LEAST_INFORMATION)
        return cls(at.sum(), (above - below) / (2 * _DIFFERENCE), information)


@dataclass(frozen=True, eq=False)
class LinearisedHead:
    head: Head
    derivatives: Derivatives
    curvature: Curvature

    @cached_property
    def determined(self) -> np.ndarray:
        return self.curvature.determined().astype(float)

    @cached_property
    def penalty(self) -> float:
        """What the evidence charges for the head's weights, in nats."""
        return -self.curvature.log_evidence(0.0, self.head.weights)

    def deviations(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw the weights less their means, in shape (count, weights)."""
        dtype = self.curvature.variances.dtype
        return self.curvature.draws(lambda shape: rng.standard_normal(shape, dtype), count).T

    def studentised(self, is_exact: bool) -> np.ndarray:
        """Move each row's output away from its target, until the residual is as large as the noise.

        A fit shrinks a residual by √(1 − h), where h is the row's leverage. Exact leverages cost as
        much as a step. The rough ones have the right sum, which is enough for a constant noise.
        """
        _, scores, information = self.derivatives
        if is_exact:
            leverages = self.curvature.leverages()[:, 0, 0].astype(float)
        else:
            leverages = information / information.sum() * self.determined.sum()
        leverages = leverages.clip(0, _MOST_LEVERAGE)
        kept = np.sqrt(1 - leverages)
        shifts = scores * leverages / information / (kept * (1 + kept))
        return self.head.at_weights.output - shifts


class Summit(NamedTuple):
    """The iterate with the highest evidence."""

    #: By the position of the output that each gives.
    heads: dict[int, LinearisedHead]
    #: Shape (rows, outputs).
    outputs: np.ndarray
    log_likelihood: float
    log_evidence: float
    #: The log-likelihood and the log evidence at each step.
    history: tuple[tuple[float, float], ...]

    @property
    def determined(self) -> float:
        """The effective number of weights."""
        return sum(head.determined.sum() for head in self.heads.values())

    def studentised(self, is_exact: bool) -> np.ndarray:
        outputs = self.outputs.copy()
        for output, head in self.heads.items():
            outputs[:, output] = head.studentised(is_exact)
        return outputs


def climb(
    heads: Mapping[int, Head],
    outputs: np.ndarray,
    log_likelihood: LogLikelihood,
    constant_noises: Sequence[int] = (),
    most_steps: int = _MOST_STEPS,
) -> Summit:
    """Alternate between the scales and the weights, until the evidence is level.

    The M-step ignores that the Jacobian follows the weights, so the evidence can fall, and the best
    iterate is kept.

    Args:
        outputs: Their first values. One that has no head keeps them, unless it is a constant noise.
        constant_noises: The outputs that set a noise, and are fitted as one number.
    """
    best = current = _linearised(heads, outputs, log_likelihood)
    history, idle = best.history, 0
    for step in range(most_steps):
        try:
            # The M-step needs weights near the mode, which the first are not.
            current = _stepped(current, log_likelihood, constant_noises, moves_scales=step > 0)
        except np.linalg.LinAlgError:  # The noise has fallen below what float64 can resolve.
            break
        if not np.isfinite(current.log_evidence):
            break
        history += current.history
        least_gain = max(_LEAST_GAIN, _LEAST_GAIN_A_WEIGHT * current.determined)
        idle = 0 if current.log_evidence > best.log_evidence + least_gain else idle + 1
        if step == 0 or current.log_evidence > best.log_evidence:
            best = current
        if step > 1 and idle >= _PATIENCE:
            break
    return best._replace(history=history)


def _linearised(
    heads: Mapping[int, Head], outputs: np.ndarray, log_likelihood: LogLikelihood
) -> Summit:
    outputs, linearised = outputs.copy(), {}
    for output, head in heads.items():
        outputs[:, output] = head.at_weights.output
    for output, head in heads.items():
        derivatives = Derivatives.of(log_likelihood, outputs, output)
        linearised[output] = LinearisedHead(
            head, derivatives, head.curvature(derivatives.information)
        )
    log_evidence = derivatives.value - sum(head.penalty for head in linearised.values())
    scores = derivatives.value, log_evidence
    return Summit(linearised, outputs, *scores, history=(scores,))


def _stepped(
    last: Summit, log_likelihood: LogLikelihood, noises: Sequence[int], moves_scales: bool
) -> Summit:
    outputs, heads = last.outputs.copy(), dict[int, Head]()
    if moves_scales and noises:
        outputs[:, noises] = _constant_noises(last.studentised(False), log_likelihood, noises)
    for output, fitted in last.heads.items():
        head = fitted.head.rescaled(fitted.determined) if moves_scales else fitted.head
        is_stale = bool(heads) or (moves_scales and noises)
        now = Derivatives.of(log_likelihood, outputs, output) if is_stale else fitted.derivatives
        proposed = head.moved(now.scores, now.information, fitted.curvature)
        heads[output] = _uphill(
            head, proposed, now.value, partial(_at, log_likelihood, outputs, output)
        )
        outputs[:, output] = heads[output].at_weights.output
    return _linearised(heads, outputs, log_likelihood)


def _uphill(
    head: Head, proposed: Head, before: float, log_likelihood: Callable[[np.ndarray], float]
) -> Head:
    """Shorten a move until the true log posterior rises, as the quadratic one may mislead."""
    for _ in range(_MOST_HALVINGS):
        if (
            log_likelihood(proposed.at_weights.output) + proposed.log_prior
            >= before + head.log_prior
        ):
            return proposed
        proposed = replace(head, weights=(head.weights + proposed.weights) / 2)
    return head


def _at(
    log_likelihood: LogLikelihood, outputs: np.ndarray, output: int, values: np.ndarray
) -> float:
    outputs = outputs.copy()
    outputs[:, output] = values
    return log_likelihood(outputs[None]).sum()


def _constant_noises(
    outputs: np.ndarray, log_likelihood: LogLikelihood, noises: Sequence[int]
) -> np.ndarray:
    for output in noises:
        _, scores, information = Derivatives.of(log_likelihood, outputs, output)
        step = scores.sum() / information.sum()
        outputs[:, output] += np.clip(step, -_LONGEST_NOISE_STEP, _LONGEST_NOISE_STEP)
    return outputs[:, noises]
