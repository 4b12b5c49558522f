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
from ppl_shrinkage.support.arrays import log_softmax
from ppl_shrinkage.support.lazy import optimize

# Normal priors on the log of the logits' factor, which separable rows would send to infinity, and
# on each class's offset.
_FACTOR_STD, _OFFSET_STD = 0.5, 1.0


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
    #: One for each class, if the rows were weighted. Members overfit a few heavy rows, and so
    #: predict their class too seldom for new ones, which no factor can undo.
    offsets: list[float] | None = None

    @staticmethod
    def summarise(parameters: Parameters, novelty: Any = 0.0) -> Summary:
        """Return each member's mean logits, of shape (rows, members, classes)."""
        means = ordered_mean(_moderated(parameters, novelty).swapaxes(0, 1))
        return (_by_class(means).swapaxes(0, 1),)

    @classmethod
    def fit(cls, rows: OutOfFold, target: Any) -> Self:
        logits = rows.summary[0][:, 0].astype(float)
        is_observed = rows.y == np.arange(logits.shape[1])
        stds = np.r_[_FACTOR_STD, np.full(logits.shape[1], _OFFSET_STD)]
        precisions = 1 / stds**2 / len(logits)

        def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            """The point holds the log of the factor, and then the offsets."""
            scaled = np.exp(point[0]) * logits
            logs = log_softmax(scaled + point[1:])
            errors = np.exp(logs) - is_observed
            gradient = np.r_[rows.mean(errors * scaled).sum(), rows.mean(errors)]
            cost = 0.5 * precisions @ point**2 - rows.mean(logs[is_observed])
            return cost, gradient + precisions * point

        is_weighted = not np.allclose(rows.weights, rows.weights[0])
        bounds = [(-6, 3), *[(None, None) if is_weighted else (0, 0)] * logits.shape[1]]
        best = optimize.minimize(cost_and_gradient, 0 * stds, jac=True, bounds=bounds, tol=1e-9).x
        return cls(float(np.exp(best[0])), best[1:].tolist() if is_weighted else None)

    def scaled(self, logits: Any) -> Any:
        logits = self.factor * logits
        return logits if self.offsets is None else logits + np.array(self.offsets)

    def around(self, summary: Summary) -> Categorical:
        return Categorical.mixing(self.scaled(summary[0].swapaxes(0, 1)))

    def cost(self, rows: OutOfFold, target: Any) -> float:
        """Return the log loss. To second order, a logit's variance adds p (1 - p) / 2 times it."""
        single, variances = self.around(rows.summary), _by_class(rows.between_member_variance)
        added = np.sum(single.mean * (1 - single.mean) * variances, axis=1) * self.factor**2 / 2
        return -rows.mean(single.log_density(rows.y) + added)

    def by_draw(self, draws: Parameters, usual: Parameters) -> Categorical:
        return Categorical.mixing(self.scaled(_by_class(draws[LOGITS])[None]))


def _moderated(parameters: Parameters, variance: Any) -> np.ndarray:
    """Shrink the logits as averaging over a Gaussian of this variance would (MacKay, 1992)."""
    return parameters[LOGITS] / np.sqrt(1 + np.pi / 8 * variance)


def _by_class(logits: np.ndarray) -> np.ndarray:
    """With two classes the network gives only the second's logit, and the first's is 0."""
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], axis=-1)
