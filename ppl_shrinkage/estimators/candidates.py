"""From the regressor's `likelihood` and its training targets to the ways to model them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_shrinkage.model.likelihoods.censored import CensoredLikelihood
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.model.likelihoods.hurdle import HurdleLikelihood
from ppl_shrinkage.model.likelihoods.location_scale import (
    GaussianLikelihood,
    InputDependentNoise,
    ObservationNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.model.likelihoods.mixture import MixtureLikelihood
from ppl_shrinkage.model.likelihoods.numbers import NumberLikelihood
from ppl_shrinkage.model.likelihoods.ordinal import OrdinalLikelihood
from ppl_shrinkage.predict.qualifiers import UNQUALIFIED, Qualifiers
from ppl_shrinkage.predict.targets import TARGETS
from ppl_shrinkage.predict.targets.base import Observations, Target
from ppl_shrinkage.predict.targets.bounded import AmountTarget, CensoredTarget, CountTarget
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
from ppl_shrinkage.tables.scaling import warn_of_a_code

#: It leaves the choice to the default, but among densities alone.
CONTINUOUS = "continuous"
NAMES = ("gaussian", "student-t", "negative-binomial", "hurdle", "censored", "mixture", CONTINUOUS)
_FEWEST_ROWS_TO_CHOOSE = 30
# Whole numbers that never come near 0 are prices or sizes.
_LOWEST_COUNT_AT_MOST = 2
_LEAST_SKEW, _SKEW_OF_A_LONG_TAIL, _FEWEST_IN_A_PILE = 0.5, 2.0, 5
# On smaller whole numbers, a gamma could buy any evidence with a spike.
_LEAST_MEDIAN_AMOUNT = 10
# It keeps the square of a wild target finite in float32.
_FARTHEST_TARGET = 1e6


class Candidate(NamedTuple):
    """A way to model the training targets."""

    target: Target
    #: Those targets, encoded.
    y: np.ndarray

    def for_evidence(self) -> "Candidate":
        """The evidence fits a Gaussian in the place of a mixture.

        It learns scales for each output apart, so ordered classes' cutpoints can start freer.
        """
        if isinstance((target := self.target).likelihood, OrdinalLikelihood):
            freer = replace(target.likelihood, flexibility=1.0)
            return self._replace(target=replace(target, likelihood=freer))
        if not isinstance(target, MixtureTarget):
            return self
        gaussian = GaussianLikelihood(InputDependentNoise())
        return Candidate(NumberTarget(target.names, gaussian, target.scaling), self.y)


class Candidates(NamedTuple):
    #: Their evidences can be compared, as they put a mass on the same values or on whole numbers.
    rivals: list[Candidate]
    last_resort: Candidate | None = None


def is_open(likelihood: Any) -> bool:
    """Whether this value of `likelihood` leaves the choice to the default."""
    return likelihood is None or (isinstance(likelihood, str) and likelihood == CONTINUOUS)


@dataclass(frozen=True)
class TrainingTargets:
    frame: pd.DataFrame
    #: Shape (rows, targets), in the user's units.
    numbers: np.ndarray
    weights: np.ndarray
    #: The noise of any likelihood that is not given as an object.
    noise: ObservationNoise
    qualifiers: Qualifiers = UNQUALIFIED

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        weights: np.ndarray,
        noise: ObservationNoise,
        qualifiers: Qualifiers = UNQUALIFIED,
    ) -> "TrainingTargets":
        numbers = read_numbers(frame)
        for name, column in zip(cells.names_of_targets(frame), numbers.T, strict=True):
            # Many rows may be censored at the end of a study.
            warn_of_a_code(np.where(qualifiers.has_density, column, np.nan), name)
        return cls(frame, numbers, weights, noise, qualifiers)

    def candidates(self, likelihood: Any, positive: bool, chooses: bool) -> Candidates:
        if self.qualifiers.exposure is not None:
            return Candidates(self._with_exposure(likelihood, positive, chooses))
        if self.qualifiers.is_censored is not None:
            return Candidates(self._with_censoring(likelihood, positive, chooses))
        if not is_open(likelihood) or positive:
            return Candidates(
                [self._given("gaussian" if is_open(likelihood) else likelihood, positive)]
            )
        gaussian, y = self._candidate(NumberTarget, GaussianLikelihood(self.noise)), self.numbers
        if not chooses or y.shape[1] > 1 or len(y) < _FEWEST_ROWS_TO_CHOOSE or np.ptp(y) == 0:
            return Candidates([gaussian])
        with_masses = self._with_masses() if likelihood is None else []
        # A density could buy any evidence with a spike on a pile.
        is_piled = piled_bounds(y) != (None, None)
        if any(is_piled or isinstance(each.target, AmountTarget) for each in with_masses):
            return Candidates(with_masses)
        rivals = [gaussian, *with_masses]
        is_spread = y.min() > 0 and np.ptp(y) > 1e-6 * y.max()
        if is_spread and _skew(y) > max(_LEAST_SKEW, abs(_skew(np.log(y)))):
            rivals.append(self._candidate(PositiveTarget, GaussianLikelihood(self.noise)))
        return Candidates(rivals, self._candidate(MixtureTarget, MixtureLikelihood()))

    def _with_exposure(self, likelihood: Any, positive: bool, chooses: bool) -> list[Candidate]:
        """Return the kinds whose mean an exposure can multiply: counts and amounts."""
        counts, y = NegativeBinomialLikelihood(self.noise), self.numbers
        if likelihood is not None or positive:
            is_allowed = isinstance(likelihood, NegativeBinomialLikelihood | HurdleLikelihood)
            if positive or not (is_allowed or likelihood in ("negative-binomial", "hurdle")):
                raise ValueError(
                    f"exposure cannot be combined with {_spelt(likelihood, positive)}. Leave that "
                    'out, or use "negative-binomial" for counts and "hurdle" for amounts.'
                )
            return [self._given(likelihood, positive)]
        is_whole = not CountTarget.impossible(counts, y)[0].any()
        rivals = [self._candidate(CountTarget, counts)] if is_whole else []
        if not is_whole or (chooses and y.any() and _are_amounts(y[y > 0], is_whole)):
            rivals.append(self._candidate(AmountTarget, HurdleLikelihood(self.noise)))
        return rivals

    def _with_censoring(self, likelihood: Any, positive: bool, chooses: bool) -> list[Candidate]:
        """Return a Gaussian of the times, or of their logarithms."""
        gaussian = GaussianLikelihood(self.noise)
        if not is_open(likelihood) or positive:
            is_allowed = is_open(likelihood) or type(likelihood) is GaussianLikelihood
            if not (is_allowed or likelihood == "gaussian"):
                raise ValueError(
                    f"censored cannot be combined with {_spelt(likelihood, False)}. Leave that "
                    'out, or use "gaussian", with positive=True for the logarithm.'
                )
            return [self._given(gaussian if is_open(likelihood) else likelihood, positive)]
        if np.ptp(self.numbers) == 0:
            raise ValueError("Every row has the same time, so nothing shows how the times vary.")
        kinds = [NumberTarget, PositiveTarget] if self.numbers.min() > 0 else [NumberTarget]
        return [self._candidate(kind, gaussian) for kind in (kinds if chooses else kinds[-1:])]

    def _with_masses(self) -> list[Candidate]:
        """Return the kinds that give a probability to whole numbers, to 0 or to a bound."""
        candidates, y, counts = [], self.numbers, NegativeBinomialLikelihood(self.noise)
        is_whole = not CountTarget.impossible(counts, y)[0].any()
        if is_whole and y.min() <= _LOWEST_COUNT_AT_MOST:
            candidates.append(self._candidate(CountTarget, counts))
        low, high = piled_bounds(y)
        has_long_tail = _skew(y) > _SKEW_OF_A_LONG_TAIL
        has_zeros = y.min() == 0 and (has_long_tail or (low == 0 and high is None))
        if has_zeros and _are_amounts(y[y > 0], is_whole):
            candidates.append(self._candidate(AmountTarget, HurdleLikelihood(self.noise)))
        # A clipped Gaussian would discount a long tail.
        if (low, high) != (None, None) and not (has_long_tail and has_zeros and candidates):
            censored = CensoredLikelihood(low, high, self.noise)
            candidates.append(self._candidate(CensoredTarget, censored))
        return candidates

    def _given(self, likelihood: Any, positive: bool) -> Candidate:
        likelihood = self._named(likelihood) if isinstance(likelihood, str) else likelihood
        examples = "a name, or a likelihood of numbers such as GaussianLikelihood()"
        check_instance("likelihood", likelihood, NumberLikelihood, examples)
        base: Any = next((each for each in type(likelihood).__mro__ if each in TARGETS), None)
        name = type(likelihood).__name__
        if base is None or type(likelihood).predictive is not base.predictive:
            raise ValueError(
                f"{name} has its own predictive, which the regressor would not follow when it "
                "predicts. Give it a target with register_target, or fit a Network with fit_svi."
            )
        kind = TARGETS[base]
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
            "hurdle": HurdleLikelihood(self.noise),
            "mixture": MixtureLikelihood(),
        }[name]

    def _candidate(
        self, kind: type[NumberTarget], likelihood: NumberLikelihood, is_chosen: bool = True
    ) -> Candidate:
        observations, names = (
            Observations(self.numbers, self.weights, self.qualifiers),
            cells.names_of_targets(self.frame),
        )
        target = kind.of(names, likelihood, observations, is_chosen=is_chosen)
        if is_chosen:
            limits = np.transpose([_limits(y) for y in self.numbers.T])
            if self.qualifiers:  # A longer exposure, or a censored row, may pass any value seen.
                limits[1] = np.inf
            target = replace(target, limits=limits)
        y = target.encode(observations)
        y = y if target.is_discrete else y.clip(-_FARTHEST_TARGET, _FARTHEST_TARGET)
        return Candidate(target, y.astype(np.float32))


def _spelt(likelihood: Any, positive: bool) -> str:
    if positive:
        return "positive=True"
    return (
        f'likelihood="{likelihood}"' if isinstance(likelihood, str) else type(likelihood).__name__
    )


def _limits(y: np.ndarray) -> tuple[float, float]:
    """Return the range that a target evidently has: from 0 up, that of a share, or up to a pile."""
    if y.min() < 0:
        return -np.inf, np.inf
    is_percentage = piled_bounds(y)[1] == 100
    return 0.0, 1.0 if y.max() <= 1 else 100.0 if is_percentage else np.inf


def _are_amounts(above_zero: np.ndarray, is_whole: bool) -> bool:
    """Whether a density suits them, as it does unless they are small counts or take few values."""
    is_small_count = is_whole and np.median(above_zero) < _LEAST_MEDIAN_AMOUNT
    return not is_small_count and len(np.unique(above_zero)) >= _FEWEST_IN_A_PILE


def _skew(y: np.ndarray) -> float:
    deviations = y / np.abs(y).max() - np.mean(y / np.abs(y).max())
    return np.mean(deviations**3) / (np.mean(deviations**2) ** 1.5 + 1e-300)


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
