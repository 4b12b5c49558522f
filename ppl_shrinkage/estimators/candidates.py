"""From the regressor's `likelihood` and its training targets to the ways to model them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ppl_shrinkage.model.likelihoods.censored import CensoredLikelihood
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.location_scale import (
    GaussianLikelihood,
    ObservationNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.likelihoods.numbers import NumberLikelihood
from ppl_shrinkage.predict.targets import TARGETS
from ppl_shrinkage.predict.targets.base import Observations, Target
from ppl_shrinkage.predict.targets.bounded import CensoredTarget, CountTarget
from ppl_shrinkage.predict.targets.numbers import (
    LEAST_SHARE_TIED,
    MixtureTarget,
    NumberTarget,
    read_numbers,
    refuse_impossible,
)
from ppl_shrinkage.predict.targets.positive import PositiveTarget
from ppl_shrinkage.support.checks import check_choice, check_instance
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.scaling import describe_wild_values, warn_of_a_code

#: It leaves the choice to the default, but among densities alone.
CONTINUOUS = "continuous"
NAMES = ("gaussian", "student-t", "negative-binomial", "censored", "mixture", CONTINUOUS)
_FEWEST_ROWS_TO_CHOOSE = 30
# Whole numbers that never come near 0 are prices or sizes.
_LOWEST_COUNT_AT_MOST = 2
_LEAST_SKEW, _FEWEST_IN_A_PILE = 1.0, 5
# It keeps the square of a wild target finite in float32.
_FARTHEST_TARGET = 1e6
# A kind that keeps predictions in the possible range wins unless it is clearly worse.
_IN_RANGE_MARGIN, _MIXTURE_MARGIN = -2.0, 1.0


class Candidate(NamedTuple):
    """A way to model the training targets."""

    target: Target
    #: Those targets, encoded.
    y: np.ndarray
    #: How many standard errors its CRPS must lie below the first candidate's. It may be negative.
    margin: float = 0.0
    #: Whether it is tried only at the end, and only if the out-of-fold errors have another shape.
    is_last_resort: bool = False
    #: A warning for the user, should it be chosen.
    caveat: str = ""


@dataclass(frozen=True)
class TrainingTargets:
    frame: pd.DataFrame
    #: Shape (rows, targets), in the user's units.
    numbers: np.ndarray
    weights: np.ndarray
    #: The noise of any likelihood that is not given as an object.
    noise: ObservationNoise

    @classmethod
    def of(
        cls, frame: pd.DataFrame, weights: np.ndarray, noise: ObservationNoise
    ) -> "TrainingTargets":
        numbers = read_numbers(frame)
        for name, column in zip(cells.names_of_targets(frame), numbers.T, strict=True):
            warn_of_a_code(column, name)
        return cls(frame, numbers, weights, noise)

    def candidates(self, likelihood: Any, positive: bool) -> list[Candidate]:
        """Return the candidates. The first serves where no rows are left out to choose on."""
        is_open = likelihood is None or (isinstance(likelihood, str) and likelihood == CONTINUOUS)
        if not is_open or positive:
            return [self._given("gaussian" if is_open else likelihood, positive)]
        candidates = [self._usual()]
        rows, targets = self.numbers.shape
        if targets == 1 and rows >= _FEWEST_ROWS_TO_CHOOSE and np.ptp(self.numbers) > 0:
            in_range = self._in_range() if likelihood is None else []
            candidates += in_range or self._continuous()
        return candidates

    def _usual(self) -> Candidate:
        if not (wild := describe_wild_values(self.numbers, cells.names_of_targets(self.frame))):
            return self._candidate(NumberTarget, GaussianLikelihood(self.noise))
        return self._candidate(NumberTarget, StudentTLikelihood(self.noise))._replace(
            caveat=f"{wild} The fit uses a Student-t likelihood, so its predictions discount them. "
            "Correct any errors; if the target is just skewed, use positive=True (--positive)."
        )

    def _in_range(self) -> list[Candidate]:
        candidates, y, counts = [], self.numbers, NegativeBinomialLikelihood(self.noise)
        if y.min() <= _LOWEST_COUNT_AT_MOST and not CountTarget.impossible(counts, y)[0].any():
            candidates.append(self._candidate(CountTarget, counts))
        if (bounds := piled_bounds(y)) != (None, None):
            candidates.append(
                self._candidate(CensoredTarget, CensoredLikelihood(*bounds, self.noise))
            )
        return [each._replace(margin=_IN_RANGE_MARGIN) for each in candidates]

    def _continuous(self) -> list[Candidate]:
        mixture, y = self._candidate(MixtureTarget, MixtureLikelihood()), self.numbers[:, 0]
        candidates = [mixture._replace(margin=_MIXTURE_MARGIN, is_last_resort=True)]
        if y.min() > 0 and np.ptp(y) > 1e-6 * y.max():
            skew, of_log = stats.skew([y / y.max(), np.log(y)], axis=1)
            if skew > max(_LEAST_SKEW, 2 * abs(of_log)):
                candidates.append(self._candidate(PositiveTarget, GaussianLikelihood(self.noise)))
        return candidates

    def _given(self, likelihood: Any, positive: bool) -> Candidate:
        likelihood = self._named(likelihood) if isinstance(likelihood, str) else likelihood
        examples = "a name, or a likelihood of numbers such as GaussianLikelihood()"
        check_instance("likelihood", likelihood, NumberLikelihood, examples)
        base = next(base for base in TARGETS if isinstance(likelihood, base))
        kind, name = TARGETS[base], type(likelihood).__name__
        if type(likelihood).predictive is not base.predictive:  # type: ignore[attr-defined]
            raise ValueError(
                f"{name} has its own predictive, which the regressor would not follow when it "
                "predicts. Fit a Network with fit_svi, or use one of our likelihoods."
            )
        if positive and isinstance(likelihood, StudentTLikelihood):
            raise ValueError(
                "A target whose logarithm is Student-t has no mean. With positive=True, use "
                "GaussianLikelihood."
            )
        if kind is not NumberTarget and positive:
            raise ValueError(f"positive=True models a Gaussian logarithm, not {name}. Keep one.")
        if kind is not NumberTarget and self.numbers.shape[1] > 1:
            raise ValueError(f"With {name} the regressor takes one target. Fit one for each.")
        kind = PositiveTarget if positive else kind
        refuse_impossible(self.frame, *kind.impossible(likelihood, self.numbers))
        return self._candidate(kind, likelihood, is_chosen=False)

    def _named(self, name: str) -> NumberLikelihood:
        check_choice("likelihood, if it is no object,", name, NAMES)
        if name == "censored":
            if (bounds := piled_bounds(self.numbers)) == (None, None):
                raise ValueError(
                    "The target piles up on neither its lowest value nor its highest, so its "
                    "bounds are unknown. Pass CensoredLikelihood(low, high), or use another kind."
                )
            return CensoredLikelihood(*bounds, self.noise)
        return {
            "gaussian": GaussianLikelihood(self.noise),
            "student-t": StudentTLikelihood(self.noise),
            "negative-binomial": NegativeBinomialLikelihood(self.noise),
            "mixture": MixtureLikelihood(),
        }[name]

    def _candidate(
        self, kind: type[NumberTarget], likelihood: NumberLikelihood, is_chosen: bool = True
    ) -> Candidate:
        observations, names = (
            Observations(self.numbers, self.weights),
            cells.names_of_targets(self.frame),
        )
        target = kind.of(names, likelihood, observations, is_chosen=is_chosen)
        y = target.encode(observations)
        y = y if target.is_discrete else y.clip(-_FARTHEST_TARGET, _FARTHEST_TARGET)
        return Candidate(target, y.astype(np.float32))


def piled_bounds(y: np.ndarray) -> tuple[float | None, float | None]:
    """Return the lowest value and the highest, each if it is common, and no rarer than the next."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        return None, None
    fewest = max(_FEWEST_IN_A_PILE, LEAST_SHARE_TIED * len(y))
    low, high = (
        float(values[end]) if counts[end] >= max(fewest, counts[inner]) else None
        for end, inner in ((0, 1), (-1, -2))
    )
    return low, high
