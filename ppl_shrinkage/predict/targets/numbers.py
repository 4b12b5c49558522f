"""A target that is any number. The network sees it standardised."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ppl_shrinkage.model.likelihoods.location_scale import FixedNoise
from ppl_shrinkage.predict.calibration.base import Calibration, FittedCalibration
from ppl_shrinkage.predict.calibration.mixture import ComponentCalibration, MixtureOfComponents
from ppl_shrinkage.predict.calibration.variance import MixtureOfDraws, VarianceCalibration
from ppl_shrinkage.predict.distributions import (
    NumberDistribution,
    StudentTMixture,
    spread_over_ties,
)
from ppl_shrinkage.predict.targets.base import Observations, Target
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.parsing import Kind, Parser
from ppl_shrinkage.tables.privacy import safe_moments
from ppl_shrinkage.tables.reading import Origin, Reading
from ppl_shrinkage.tables.scaling import Standardiser

#: Ties count once this share of the rows have them.
LEAST_SHARE_TIED = 0.03
_ORIGIN = Origin("y", remedy="Correct it; to predict classes, use ShrinkageClassifier.")
_NATS_FOR_THE_IMPOSSIBLE = 7.0


@dataclass(frozen=True)
class NumberPredictive:
    """Each row's distribution in the user's units. Arrays have shape (rows, targets)."""

    target: "NumberTarget"
    encoded: Any

    @property
    def mean(self) -> np.ndarray:
        return self.target.within_limits(self.target.decode(self.encoded.mean))

    @property
    def stds(self) -> np.ndarray:
        """The epistemic and the aleatoric standard deviations, along a first axis."""
        variances = [self.encoded.epistemic_variance, self.encoded.aleatoric_variance]
        return self.target.scaling.unit * np.sqrt(variances)

    def quantiles(self, levels: Sequence[float] | np.ndarray) -> np.ndarray:
        """Return shape (rows, targets, levels)."""
        quantiles = self.target.decode(self.encoded.quantiles(np.asarray(levels)))
        return self.target.within_limits(quantiles).transpose(1, 2, 0)

    def at_most(self, values: np.ndarray) -> np.ndarray:
        """Return the probability of a target up to each value, in shape (rows, targets, values)."""
        target, by_value = self.target, []
        low, high = (-np.inf, np.inf) if target.limits is None else target.limits
        for value in np.floor(values) if target.is_discrete else values:
            given = np.full((1, len(target.names)), value)
            nearest = target.nearest_possible(given)
            chances = self.encoded.at_most(target.encode(Observations.of(nearest)))
            is_too_low = (given < nearest) | (given < low)
            by_value.append(np.where(given >= high, 1.0, np.where(is_too_low, 0.0, chances)))
        return np.stack(by_value, axis=-1).clip(0, 1)

    def exposed(self, exposure: np.ndarray) -> Self:
        """Return the predictive over so many units of exposure, which has shape (rows, 1)."""
        return replace(self, encoded=self.encoded.exposed(exposure))

    def log_density(self, observations: Observations) -> np.ndarray:
        """Score each row. An impossible value scores as the nearest possible, less a penalty."""
        nearest, qualifiers = self._nearest_possible(observations), observations.qualifiers
        y, distances = self.target.encode(nearest), np.abs(observations.values - nearest.values)
        penalties = np.where(distances > 0, _NATS_FOR_THE_IMPOSSIBLE + np.log1p(distances), 0)
        log_density = qualifiers.log_density(self.encoded, y)
        of_exact = log_density - self.target.log_jacobian(y) - penalties.sum(axis=1)
        return np.where(qualifiers.has_density, of_exact, log_density)

    def pit(self, observations: Observations) -> np.ndarray:
        """Return the probability of a lower value. It is uniform if the predictive is right.

        A censored row's lies anywhere above that of its given value, so such rows are spread there.
        """
        below = self.encoded.pit(self.target.encode(self._nearest_possible(observations)))
        if (is_censored := observations.qualifiers.is_censored) is None:
            return below
        return np.where(is_censored[:, None], spread_over_ties(below, np.ones_like(below)), below)

    def _nearest_possible(self, observations: Observations) -> Observations:
        return replace(observations, values=self.target.nearest_possible(observations.values))


@dataclass(frozen=True)
class NumberTarget(Target):
    likelihood: Any
    scaling: Standardiser
    #: Whether the default chose it, so that a value that it cannot produce is no fault of the user.
    is_chosen: bool = field(default=False, kw_only=True)
    #: The lowest and highest values that are predicted, in shape (2, targets).
    limits: np.ndarray | None = field(default=None, kw_only=True)
    calibration: ClassVar[type[FittedCalibration]] = VarianceCalibration
    #: Whether a calibration may give the predictive heavy tails.
    has_heavy_tails: ClassVar[bool] = True
    #: Whether the likelihood's location and scale are those of a number that the target hides.
    is_latent: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    #: Whether a calibration keeps the variance of rounding the target to its steps.
    has_rounding: ClassVar[bool] = True
    #: Whether the network's output is the logarithm of the target, or of its mean.
    is_multiplicative: ClassVar[bool] = False

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        """Build the target of these observations, given a likelihood in the user's units."""
        scaling = scaling_of(training)
        return cls(
            names, with_noise_times(likelihood, 1 / scaling.unit), scaling, is_chosen=is_chosen
        )

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        """Return a mask of the values that the likelihood cannot produce, and the remedy."""
        return np.zeros(values.shape, bool), ""

    def of_column(self, at: int) -> Self:
        """Return one of several targets, as far as `outcome` needs it."""
        scaling = Standardiser(self.scaling.center[[at]], self.scaling.spread[[at]])
        return replace(self, names=[self.names[at]], scaling=scaling)

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        return values

    def within_limits(self, values: np.ndarray) -> np.ndarray:
        """Clip predictions of shape (..., targets)."""
        return values if self.limits is None else values.clip(*self.limits)

    def read(self, frame: pd.DataFrame) -> Observations:
        values = read_numbers(frame)
        if not self.is_chosen:
            refuse_impossible(frame, *self.impossible(self.users_likelihood, values))
        return Observations.of(values)

    def encode(self, observations: Observations) -> np.ndarray:
        """Unlike an input, a far target is never clipped, since it must get its low density."""
        return (observations.values - self.scaling.center) / self.scaling.unit

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self.scaling.restore(y)

    def log_jacobian(self, y: np.ndarray) -> np.ndarray:
        """Return what each row's log density loses when it is decoded."""
        return np.full(len(y), np.log(self.scaling.unit).sum())

    def uncalibrated(self) -> Calibration:
        return MixtureOfDraws(np.inf if self.is_latent else self.likelihood.degrees_of_freedom)

    def outcome(self, latent: StudentTMixture) -> NumberDistribution:
        """Return the encoded target's distribution, given that of any number that it hides."""
        return latent

    def predictive(self, distribution: StudentTMixture) -> NumberPredictive:
        return NumberPredictive(self, self.outcome(distribution))

    @property
    def users_likelihood(self) -> Any:
        return with_noise_times(self.likelihood, self.scaling.unit)


@dataclass(frozen=True)
class MixtureTarget(NumberTarget):
    """A number whose noise is a mixture, with no component narrower than the gaps between ties."""

    calibration: ClassVar[type[FittedCalibration]] = ComponentCalibration

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        scaling = scaling_of(training)
        # It is rounded, as it may be the distance to a value that only one row has.
        gap = float(f"{gap_between_ties(training.values):.2g}")
        smallest = max(likelihood.smallest_scale, gap / 2)
        encoded = replace(likelihood, smallest_scale=smallest / scaling.unit.item())
        return cls(names, encoded, scaling, is_chosen=is_chosen)

    def uncalibrated(self) -> MixtureOfComponents:
        return MixtureOfComponents()

    @property
    def users_likelihood(self) -> Any:
        smallest = self.likelihood.smallest_scale * self.scaling.unit.item()
        return replace(self.likelihood, smallest_scale=smallest)


def scaling_of(training: Observations) -> Standardiser:
    """Return the targets' means and spreads, made coarse where they would give a row away."""
    exact = Standardiser.of(training.values, training.weights)
    by_target = zip(training.values.T, exact.center, exact.spread, strict=True)
    moments = [safe_moments(y, mean, std) if std else (mean, std) for y, mean, std in by_target]
    return Standardiser(*np.array(moments).T)


def read_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Return float64 of shape (rows, targets)."""
    parser = Parser(_ORIGIN, Reading())
    parsed = parser.parse(parser.cells(frame), dict.fromkeys(frame.columns, Kind.NUMBER))
    for _, column in parsed.values():
        cells.refuse_missing(column, "y")
    return np.column_stack([column.to_numpy(float) for _, column in parsed.values()])


def refuse_impossible(frame: pd.DataFrame, is_impossible: np.ndarray, remedy: str) -> None:
    for (_, column), is_bad in zip(frame.items(), is_impossible.T, strict=True):
        cells.refuse(column, "y", is_bad, "{!r}", remedy)


def has_known_noise(likelihood: Any) -> bool:
    return isinstance(getattr(likelihood, "noise", None), FixedNoise)


def with_noise_times(likelihood: Any, factors: np.ndarray) -> Any:
    """Change a likelihood's units. Of its noises, only a `FixedNoise` has any."""
    if not has_known_noise(likelihood):
        return likelihood
    scales = likelihood.noise.per_target(len(factors)) * factors
    return replace(likelihood, noise=FixedNoise(tuple(scales) if len(scales) > 1 else scales[0]))


def gap_between_ties(y: np.ndarray) -> float:
    """Return the median, over the rows whose value repeats, of the distance to the next value.

    It is 0 where hardly any do.
    """
    values, counts = np.unique(y, return_counts=True)
    tied = counts * (counts > 1)
    if len(values) < 2 or tied.sum() < LEAST_SHARE_TIED * len(y):
        return 0.0
    gaps = np.r_[np.inf, np.diff(values), np.inf]
    return float(np.median(np.minimum(gaps[:-1], gaps[1:]).repeat(tied)))
