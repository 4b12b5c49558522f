"""Calibrating class probabilities."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppl_shrinkage.model.likelihoods.classes import LOGITS
from ppl_shrinkage.predict.calibration.base import (
    Calibration,
    FittedCalibration,
    OutOfFold,
    Summary,
)
from ppl_shrinkage.predict.distributions import Categorical, ordered_mean
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.support.lazy import optimize

# A normal prior on the log of the logits' factor, which separable rows would send to infinity.
_PRIOR_STD = 0.5


@dataclass(frozen=True)
class MixtureOfLogits(Calibration):
    """No calibration: the posterior predictive itself."""

    def distribution(self, parameters: Parameters, novelty: Any = 0.0) -> Categorical:
        return Categorical.mixing(np.concatenate(_by_class(_moderated(parameters, novelty))))

    def by_draw(self, draws: Parameters, usual: Parameters) -> Categorical:
        return Categorical.mixing(_by_class(draws[LOGITS])[None])


@dataclass(frozen=True)
class TemperatureScaling(FittedCalibration):
    """One factor on every member's mean logits (Guo et al., 2017)."""

    factor: float

    @staticmethod
    def summarise(parameters: Parameters, novelty: Any = 0.0) -> Summary:
        """Return each member's mean logits, of shape (rows, members, classes)."""
        means = ordered_mean(_moderated(parameters, novelty).swapaxes(0, 1))
        return (_by_class(means).swapaxes(0, 1),)

    @classmethod
    def fit(cls, rows: OutOfFold, target: Any) -> Self:
        def cost(log_factor: float) -> float:
            penalty = 0.5 * (log_factor / _PRIOR_STD) ** 2 / len(rows.y)
            single = cls(np.exp(log_factor)).around(rows.summary)
            return penalty - rows.mean(single.log_density(rows.y))

        return cls(float(np.exp(optimize.minimize_scalar(cost, bounds=(-6, 3)).x)))

    def around(self, summary: Summary) -> Categorical:
        return Categorical.mixing(self.factor * summary[0].swapaxes(0, 1))

    def cost(self, rows: OutOfFold, target: Any) -> float:
        """Return the log loss. To second order, a logit's variance adds p (1 - p) / 2 times it."""
        single, variances = self.around(rows.summary), _by_class(rows.between_member_variance)
        added = np.sum(single.mean * (1 - single.mean) * variances, axis=1) * self.factor**2 / 2
        return -rows.mean(single.log_density(rows.y) + added)

    def by_draw(self, draws: Parameters, usual: Parameters) -> Categorical:
        return Categorical.mixing(self.factor * _by_class(draws[LOGITS])[None])


def _moderated(parameters: Parameters, variance: Any) -> np.ndarray:
    """Shrink the logits as averaging over a Gaussian of this variance would (MacKay, 1992)."""
    return parameters[LOGITS] / np.sqrt(1 + np.pi / 8 * variance)


def _by_class(logits: np.ndarray) -> np.ndarray:
    """With two classes the network gives only the second's logit, and the first's is 0."""
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], axis=-1)
