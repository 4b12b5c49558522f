"""From the regressor's `likelihood` and its training targets to the ways to model them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ppl_shrinkage.estimators.targets.base import Candidate
from ppl_shrinkage.estimators.targets.censored import CensoredTarget
from ppl_shrinkage.estimators.targets.counts import CountTarget
from ppl_shrinkage.estimators.targets.mixture import MixtureTarget
from ppl_shrinkage.estimators.targets.numbers import NumberTarget, read_numbers
from ppl_shrinkage.estimators.targets.positive import PositiveTarget
from ppl_shrinkage.estimators.targets.ties import piled_bounds
from ppl_shrinkage.model.likelihoods.censored import CensoredLikelihood
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.location_scale import (
    GaussianLikelihood,
    LocationScale,
    ObservationNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.likelihoods.numbers import NumberLikelihood
from ppl_shrinkage.support.checks import check_choice, check_instance
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.doubts import warn_of_a_code
from ppl_shrinkage.tables.scaling import describe_wild_values

#: It leaves the choice to the default, but among densities alone.
CONTINUOUS = "continuous"
NAMES = ("gaussian", "student-t", "negative-binomial", "censored", "mixture", CONTINUOUS)
_TARGETS: dict[type, type[NumberTarget]] = {
    LocationScale: NumberTarget,
    NegativeBinomialLikelihood: CountTarget,
    CensoredLikelihood: CensoredTarget,
    MixtureLikelihood: MixtureTarget,
}
_FEWEST_ROWS_TO_CHOOSE = 30
# Whole numbers that never come near 0 are prices or sizes.
_LOWEST_COUNT_AT_MOST = 2
_LEAST_SKEW = 1.0
# A kind that keeps predictions in the possible range wins unless it is clearly worse.
_IN_RANGE_MARGIN, _MIXTURE_MARGIN = -2.0, 1.0


@dataclass(frozen=True)
class TrainingTargets:
    frame: pd.DataFrame
    #: Shape (rows, targets), in the user's units.
    numbers: np.ndarray
    weights: np.ndarray
    #: For a likelihood that is not given as an object.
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
        """The first serves where there are no left-out rows to choose on."""
        is_open = likelihood is None or (isinstance(likelihood, str) and likelihood == CONTINUOUS)
        if not is_open or positive:
            return [self._given("gaussian" if is_open else likelihood, positive)]
        found = [self._usual()]
        rows, targets = self.numbers.shape
        if targets == 1 and rows >= _FEWEST_ROWS_TO_CHOOSE and np.ptp(self.numbers) > 0:
            in_range = self._in_range() if likelihood is None else []
            found += in_range or self._continuous()
        return found

    def _usual(self) -> Candidate:
        if not (wild := describe_wild_values(self.numbers, cells.names_of_targets(self.frame))):
            return self._candidate(NumberTarget, GaussianLikelihood(self.noise))
        return self._candidate(NumberTarget, StudentTLikelihood(self.noise))._replace(
            caveat=f"{wild} The fit uses a Student-t likelihood, so its predictions discount them. "
            "Correct any errors; if the target is just skewed, use positive=True (--positive)."
        )

    def _in_range(self) -> list[Candidate]:
        found, y, counts = [], self.numbers, NegativeBinomialLikelihood(self.noise)
        if y.min() <= _LOWEST_COUNT_AT_MOST and not CountTarget.impossible(counts, y)[0].any():
            found.append(self._candidate(CountTarget, counts))
        if (bounds := piled_bounds(y)) != (None, None):
            found.append(self._candidate(CensoredTarget, CensoredLikelihood(*bounds, self.noise)))
        return [own._replace(margin=_IN_RANGE_MARGIN) for own in found]

    def _continuous(self) -> list[Candidate]:
        mixture, y = self._candidate(MixtureTarget, MixtureLikelihood()), self.numbers[:, 0]
        found = [mixture._replace(margin=_MIXTURE_MARGIN, is_last_resort=True)]
        if y.min() > 0 and np.ptp(y) > 1e-6 * y.max():
            skew, of_log = stats.skew([y / y.max(), np.log(y)], axis=1)
            if skew > max(_LEAST_SKEW, 2 * abs(of_log)):
                found.append(self._candidate(PositiveTarget, GaussianLikelihood(self.noise)))
        return found

    def _given(self, likelihood: Any, positive: bool) -> Candidate:
        likelihood = self._named(likelihood) if isinstance(likelihood, str) else likelihood
        examples = "a name, or a likelihood of numbers such as GaussianLikelihood()"
        check_instance("likelihood", likelihood, NumberLikelihood, examples)
        kind = next((own for base, own in _TARGETS.items() if isinstance(likelihood, base)))
        name = type(likelihood).__name__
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
        kind.refuse_impossible(likelihood, self.frame, self.numbers)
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
        target = kind.of(cells.names_of_targets(self.frame), likelihood, self.numbers, self.weights)
        target = target.chosen(self.numbers) if is_chosen else target
        return Candidate(target, target.for_training(self.numbers))
