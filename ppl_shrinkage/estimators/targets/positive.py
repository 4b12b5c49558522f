"""A positive, skewed target. The network sees its logarithm, whose predictive is Gaussian."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ppl_shrinkage.analysis.export import Export
from ppl_shrinkage.estimators.targets.base import RowOverflowError
from ppl_shrinkage.estimators.targets.numbers import NumberTarget
from ppl_shrinkage.estimators.targets.student_t import StudentTMixture
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE

# In standard deviations of the logarithm.
_LOWEST_SCORED, _WIDEST = -5.0, 1.5


@dataclass(frozen=True)
class PositiveTarget(NumberTarget):
    #: Where the default chose the logarithm, the highest location, encoded.
    fence: float | None = None
    # A target whose logarithm is Student-t has no mean.
    has_heavy_tails: ClassVar[bool] = False

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, numbers: np.ndarray, weights: np.ndarray
    ) -> Self:
        return super().of(names, likelihood, np.log(numbers), weights)

    def chosen(self, numbers: np.ndarray) -> Self:
        """The exponential would turn a doubtful row into a wild prediction, so both parts stop."""
        return replace(self, is_chosen=True, fence=self.encode(2 * numbers.max(axis=0)).item())

    def outcome(self, predictive: StudentTMixture) -> StudentTMixture:
        if self.fence is None:
            return predictive
        kept = np.minimum(_WIDEST / predictive.scale, 1)
        variances = predictive.epistemic_variance, predictive.aleatoric_variance
        epistemic, aleatoric = kept.mean(axis=0) ** 2 * np.array(variances)
        location = predictive.location.clip(max=self.fence)
        return StudentTMixture(
            location, kept * predictive.scale, predictive.df, epistemic, aleatoric
        )

    @classmethod
    def impossible(cls, likelihood: Any, numbers: np.ndarray) -> tuple[np.ndarray, str]:
        remedy = "A positive target must be above 0: add a constant, or drop the option."
        return numbers <= 0, remedy

    def nearest_possible(self, numbers: np.ndarray) -> np.ndarray:
        return np.where(numbers > 0, numbers, self.restore_draws(np.array(_LOWEST_SCORED)))

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        return super().encode(np.log(numbers))

    def for_training(self, numbers: np.ndarray) -> np.ndarray:
        return super().for_training(np.log(numbers))

    def restore(self, y: np.ndarray) -> np.ndarray:
        return _exp(self.scaling.restore(y))

    def restore_draws(self, standard: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.scaling.restore(standard))

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        return super().log_stretch(y) + self.scaling.restore(y).sum(axis=1)

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        location, variance = functions
        if self.fence is not None:
            location, variance = location.clip(max=self.fence), variance.clip(max=_WIDEST**2)
        return self.restore(location + 0.5 * variance * self.scaling.unit)

    def mean(self, predictive: StudentTMixture) -> np.ndarray:
        return self.expected(predictive.location, predictive.scale**2).mean(axis=0)

    def moments(self, predictive: StudentTMixture) -> np.ndarray:
        unit, means = self.scaling.unit, self.expected(predictive.location, predictive.scale**2)
        mean = means.mean(axis=0)
        # A calibrated predictive is one log-normal, whose location is itself uncertain.
        doubt = unit**2 * predictive.doubt
        squares, total = (means / mean) ** 2, _exp((unit * predictive.scale) ** 2)
        epistemic = np.mean((means / mean - 1) ** 2 + squares * np.expm1(doubt), axis=0)
        aleatoric = np.mean(squares * (total - np.exp(doubt)), axis=0)
        return np.stack([mean, *mean * np.sqrt(np.maximum([epistemic, aleatoric], 0))], axis=1)

    def translate(self, export: Export, y: np.ndarray) -> None:
        """The sites become `mean_of_log` and `noise_scale_of_log`.

        Whoever did not ask for the logarithm also gets the target's own, under the usual names.
        """
        super().translate(export, y)
        export.dims |= {f"{name}_of_log": export.dims[MEAN] for name in (MEAN, NOISE_SCALE)}
        for arrays in (arrays for arrays in export.groups.values() if MEAN in arrays):
            location = arrays[f"{MEAN}_of_log"] = arrays.pop(MEAN)
            scale = arrays[f"{NOISE_SCALE}_of_log"] = arrays.pop(NOISE_SCALE)
            if self.is_chosen:
                with np.errstate(over="ignore"):
                    arrays[MEAN] = np.exp(location + scale**2 / 2)
                    arrays[NOISE_SCALE] = arrays[MEAN] * np.sqrt(np.expm1(scale**2))


def _exp(values: np.ndarray) -> np.ndarray:
    """Of shape (..., rows, targets)."""
    if len(too_large := np.argwhere(values > np.log(np.finfo(float).max))):
        raise RowOverflowError(too_large[0, -2])
    return np.exp(values)
