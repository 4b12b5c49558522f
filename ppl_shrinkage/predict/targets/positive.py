"""A positive, skewed target. The network sees its logarithm, and the predictive is log-normal."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ppl_shrinkage.predict.calibration.base import Calibration
from ppl_shrinkage.predict.distributions import StudentTMixture, ordered_mean
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.targets.base import Observations, RowOverflowError
from ppl_shrinkage.predict.targets.numbers import NumberPredictive, NumberTarget
from ppl_shrinkage.tables.novelty import Excess

# In standard deviations of the logarithm.
_LOWEST_SCORED, _WIDEST = -5.0, 1.5
# The limit on predictions is rounded up to this many steps a doubling, to hide the largest target.
_STEPS_A_DOUBLING = 4
# A variance, in the logarithm's own units, that keeps a novel row's quantiles finite.
_MOST_NOVELTY = 25.0


@dataclass(frozen=True)
class LogNormalPredictive(NumberPredictive):
    @property
    def mean(self) -> np.ndarray:
        return self.encoded.average(self._component_means)

    @property
    def stds(self) -> np.ndarray:
        unit, means, mean = self.target.scaling.unit, self._component_means, self.mean
        # The location of a calibrated predictive's log-normals is itself uncertain.
        within = unit**2 * self.encoded.epistemic_variance_within
        squares, total = (means / mean) ** 2, _exp((unit * self.encoded.scale) ** 2)
        epistemic = self.encoded.average((means / mean - 1) ** 2 + squares * np.expm1(within))
        aleatoric = self.encoded.average(squares * (total - np.exp(within)))
        return mean * np.sqrt(np.maximum([epistemic, aleatoric], 0))

    @property
    def _component_means(self) -> np.ndarray:
        # A far row's quantiles spread without end, but its mean must not blow up with them.
        variance = self.encoded.scale**2 - self.encoded.distance_variance
        shift = 0.5 * variance * self.target.scaling.unit
        return self.target.decode(self.encoded.location + shift)


@dataclass(frozen=True)
class PositiveTarget(NumberTarget):
    #: Where the default chose the logarithm, the highest location that it predicts, encoded.
    highest_location: float | None = None
    #: The share of the logarithm's variance that counts against that limit: 0.5 limits the mean.
    limited_variance: float = 0.0
    is_multiplicative: ClassVar[bool] = True

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        target = super().of(names, likelihood, _logarithm(training), is_chosen=is_chosen)
        # Under censoring, the largest value that was seen says little of the largest there is.
        if not is_chosen or training.qualifiers:
            return target
        steps = np.ceil(_STEPS_A_DOUBLING * np.log2(training.values.max(0, keepdims=True)) + 1)
        limit = Observations.of(2 ** (steps / _STEPS_A_DOUBLING))
        return replace(target, highest_location=target.encode(limit).item(), limited_variance=0.5)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        return values <= 0, "A positive target must be above 0: add a constant, or drop the option."

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        return np.where(values > 0, values, np.exp(self.scaling.restore(np.array(_LOWEST_SCORED))))

    def encode(self, observations: Observations) -> np.ndarray:
        return super().encode(_logarithm(observations))

    def decode(self, y: np.ndarray) -> np.ndarray:
        return _exp(self.scaling.restore(y))

    def log_jacobian(self, y: np.ndarray) -> np.ndarray:
        return super().log_jacobian(y) + self.scaling.restore(y).sum(axis=1)

    def novelty_of(self, parameters: Parameters, variance: np.ndarray) -> np.ndarray:
        return np.minimum(variance, _MOST_NOVELTY / self.scaling.unit**2)

    def widened(self, calibration: Calibration, parameters: Parameters, excess: Excess) -> Any:
        of_levels, in_all = (
            self.novelty_of(parameters, v) for v in (excess.of_levels, excess.variance)
        )
        distribution = calibration.distribution(parameters, in_all)
        return replace(distribution, distance_variance=in_all - of_levels)

    def outcome(self, latent: StudentTMixture) -> StudentTMixture:
        return self.with_tails(self._limited(latent.without_tails()), latent.df)

    def with_tails(self, gaussian: StudentTMixture, df: np.ndarray) -> StudentTMixture:
        """Each part keeps the whole's mean, or the widest would make a noisy row's mean wild."""
        if np.isinf(df).all():
            return gaussian
        parts = gaussian.with_tails_of(df)
        shifts = 0.5 * self.scaling.unit * (gaussian.scale**2 - parts.scale**2)
        # A mixture counts the spread of its locations as epistemic.
        epistemic = parts.epistemic_variance + parts.average(shifts**2)
        return replace(parts, location=parts.location + shifts, epistemic_variance=epistemic)

    def _limited(self, latent: StudentTMixture) -> StudentTMixture:
        """Clip the location and the scale, or the exponential would make an unusual row wild."""
        if self.highest_location is None:
            return latent
        novelty = latent.distance_variance
        usual = np.sqrt(np.maximum(latent.scale**2 - novelty, 0))
        kept = _WIDEST / np.maximum(usual, _WIDEST)
        variances = latent.epistemic_variance - novelty, latent.aleatoric_variance
        epistemic, aleatoric = ordered_mean(kept) ** 2 * np.array(variances)
        lift = self.limited_variance * (kept * usual) ** 2 * self.scaling.unit
        location = np.minimum(latent.location, self.highest_location - lift)
        scale = np.hypot(kept * usual, np.sqrt(novelty))
        return StudentTMixture(
            location, scale, latent.df, epistemic + novelty, aleatoric, distance_variance=novelty
        )

    def predictive(self, distribution: StudentTMixture) -> LogNormalPredictive:
        return LogNormalPredictive(self, self.outcome(distribution))


def _logarithm(observations: Observations) -> Observations:
    return replace(observations, values=np.log(observations.values))


def _exp(values: np.ndarray) -> np.ndarray:
    """Exponentiate shape (..., rows, targets), or name the first row that would overflow."""
    if (is_too_large := values > np.log(np.finfo(float).max)).any():
        raise RowOverflowError(np.argwhere(is_too_large)[0, -2])
    return np.exp(values)
