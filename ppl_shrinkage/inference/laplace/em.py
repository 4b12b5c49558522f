"""EM for one member: the mode and its Gaussian, then the scales, until the evidence is level."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_shrinkage.inference.laplace.gaussian import LocalGaussian
from ppl_shrinkage.inference.laplace.mode import move_hyperparameters, move_weights
from ppl_shrinkage.inference.laplace.program import Point, Program
from ppl_shrinkage.inference.laplace.scales import Scales, is_growing

_FIRST_NOISE_STEPS = 3
_FIRST_DAMPING = 30.0
# By then a linear model has had an undamped step, which is exact.
_FEWEST_STEPS = 6
_PATIENCE = 3
#: In nats for each weight that the data determine, over that many steps.
_LEAST_GAIN = 0.03
#: In nats. Of two iterates within it, the later is kept, being nearer to the fixed point.
_TIE = 0.01
# The leverages cost as much as all the rest of a step, and their pattern changes slowly.
_STEPS_BETWEEN_LEVERAGES = 8


class WarmUp(NamedTuple):
    """A run of Adam."""

    steps: int
    rate: float
    #: The likelihood counts this many times, or the prior would switch hidden units off before
    #: they have learned anything.
    tempering: float


SHORT = WarmUp(steps=300, rate=0.02, tempering=30.0)
#: For a start whose noise is already small, where the likelihood's valleys are narrow.
LONG = WarmUp(steps=1000, rate=0.05, tempering=30.0)


class Iterate(NamedTuple):
    point: Point
    scales: Scales

    def gaussian(self, program: Program) -> LocalGaussian:
        return LocalGaussian(program, self.point, self.scales.by_weight)

    @property
    def precisions(self) -> np.ndarray:
        """Of each weight's prior. The user's get 0, as the objective holds their own priors."""
        precisions = np.zeros_like(self.point.weights)
        precisions[: len(self.scales.by_weight)] = 1 / self.scales.by_weight
        return precisions

    def switched_off(self, program: Program, variances: dict[str, np.ndarray]) -> "Iterate":
        """Lower these groups' variances, and zero each weight whose variance falls with them."""
        scales, weights = (
            program.scales(self.scales.by_group | variances),
            self.point.weights.copy(),
        )
        weights[np.flatnonzero(scales.by_weight < self.scales.by_weight / 2)] = 0
        return Iterate(self.point._replace(weights=weights), scales)


class Step(NamedTuple):
    log_likelihood: float
    log_evidence: float
    log_hyperprior: float

    @classmethod
    def of(cls, gaussian: LocalGaussian, scales: Scales) -> "Step":
        log_hyperprior = gaussian.log_hyperprior + float(scales.log_hyperprior)
        return cls(gaussian.log_likelihood, gaussian.log_evidence(), log_hyperprior)

    @property
    def score(self) -> float:
        return self.log_evidence + self.log_hyperprior


class Climb(NamedTuple):
    """A run of EM."""

    best: Iterate
    best_step: Step
    #: How far the data determined each weight at EM's best step.
    determined: np.ndarray
    steps: list[Step]
    #: Whether it stopped because the evidence was level.
    is_level: bool


def warm_up(program: Program, start: Iterate, adam: WarmUp) -> Iterate:
    """Train the weights by Adam. From scratch, Gauss-Newton steps stall on a ReLU's kinks."""
    weights = program.adam(start.point, start.precisions, *adam)
    point = start.point._replace(weights=weights)
    for _ in range(_FIRST_NOISE_STEPS):
        point = move_hyperparameters(program, point)
    return start._replace(point=point)


def run_em(
    program: Program, start: Iterate, most_steps: int, report: Callable[[int], None]
) -> Climb | None:
    """Keep the best iterate. Give None if none was finite.

    The updates ignore that the Jacobian follows the weights, so the evidence can fall.
    """
    iterate, best, steps, damping = start, None, list[Step](), _FIRST_DAMPING
    is_level = False
    for index in range(most_steps):
        try:
            gaussian = iterate.gaussian(program)
            step = Step.of(gaussian, iterate.scales)
            if not np.isfinite(step).all():
                break
            steps.append(step)
            report(1)
            is_best = step.score > max(earlier.score for earlier in steps) - _TIE
            # A scale that is far too small gains next to nothing while it catches up.
            is_catching_up = best and is_best and is_growing(best.scales, iterate.scales)
            if is_best:
                best, best_step, determined = iterate, step, gaussian.determined
            is_level = _has_levelled_off(steps, _LEAST_GAIN * gaussian.determined.sum())
            is_level = is_level and not is_catching_up
            if is_level or len(steps) == most_steps:
                break
            iterate = _with_new_scales(program, iterate, gaussian, index)
            point, damping = move_weights(
                program, iterate.point, iterate.precisions, gaussian, damping
            )
        except np.linalg.LinAlgError:  # The noise has fallen below what float64 can resolve.
            break
        iterate = iterate._replace(point=point)
        del gaussian  # Its matrices must go before the next one's are made.
    return best and Climb(best, best_step, determined, steps, is_level)


def _with_new_scales(
    program: Program, iterate: Iterate, gaussian: LocalGaussian, index: int
) -> Iterate:
    point = gaussian.charged(index % _STEPS_BETWEEN_LEVERAGES == 0)
    # The M-step needs weights at the mode, which the start is not.
    if index == 0:
        return iterate._replace(point=point)
    scales = program.m_step(point.weights**2, gaussian.determined, iterate.scales.by_group)
    return Iterate(move_hyperparameters(program, point), scales)


def _has_levelled_off(steps: list[Step], least_gain: float) -> bool:
    scores = [step.score for step in steps]
    earlier = max(scores[:-_PATIENCE], default=-np.inf)
    return len(steps) >= _FEWEST_STEPS and max(scores) < earlier + _TIE + least_gain
