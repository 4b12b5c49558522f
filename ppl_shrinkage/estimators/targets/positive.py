"""A positive, skewed target. The network sees its logarithm, whose predictive is Gaussian."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ppl_shrinkage.estimators.targets.base import RowOverflowError
from ppl_shrinkage.estimators.targets.numbers import NumberTarget
from ppl_shrinkage.estimators.targets.student_t import Mixture
from ppl_shrinkage.model.likelihoods.location_scale import (
    GaussianLikelihood,
    LocationScale,
    ObservationNoise,
    StudentTLikelihood,
)
from ppl_shrinkage.tables import cells


@dataclass(frozen=True)
class PositiveTarget(NumberTarget):
    # A target whose logarithm is Student-t has no mean.
    has_heavy_tails: ClassVar[bool] = False
    site_suffix: ClassVar[str] = "_of_log"

    @staticmethod
    def read(frame: pd.DataFrame) -> np.ndarray:
        numbers = NumberTarget.read(frame)
        for (_, column), values in zip(frame.items(), numbers.T, strict=True):
            remedy = "A positive target must be above 0: add a constant, or drop the option."
            cells.refuse(column, "y", values <= 0, "{!r}", remedy)
        return np.log(numbers)

    @staticmethod
    def choose_likelihood(
        given: LocationScale | None, noise: ObservationNoise, numbers: np.ndarray, names: list[str]
    ) -> LocationScale:
        if isinstance(given, StudentTLikelihood):
            raise ValueError(
                "A target whose logarithm is Student-t has no mean. With positive=True, use "
                "GaussianLikelihood."
            )
        return given or GaussianLikelihood(noise)

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return _exp(self.scaling.restore(standard))

    def restore_draws(self, standard: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(self.scaling.restore(standard))

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        return super().log_stretch(y) + self.scaling.restore(y).sum(axis=1)

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        location, variance = functions
        return self.restore(location + 0.5 * variance * self.scaling.unit)

    def moments(self, predictive: Mixture) -> np.ndarray:
        unit, means = self.scaling.unit, self.expected(predictive.location, predictive.scale**2)
        mean = means.mean(axis=0)
        # A calibrated predictive is one log-normal, whose location is itself uncertain.
        doubt = unit**2 * np.maximum(predictive.epistemic_variance - predictive.location.var(0), 0)
        squares, total = (means / mean) ** 2, _exp((unit * predictive.scale) ** 2)
        epistemic = np.mean((means / mean - 1) ** 2 + squares * np.expm1(doubt), axis=0)
        aleatoric = np.mean(squares * (total - np.exp(doubt)), axis=0)
        return np.stack([mean, *mean * np.sqrt(np.maximum([epistemic, aleatoric], 0))], axis=1)


def _exp(values: np.ndarray) -> np.ndarray:
    """Of shape (..., rows, targets)."""
    if len(too_large := np.argwhere(values > np.log(np.finfo(float).max))):
        raise RowOverflowError(too_large[0, -2])
    return np.exp(values)
