"""What differs between predicting numbers and predicting classes, in standardised units."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

from ppl_shrinkage.estimators.calibration import Calibration, Moments, Twins
from ppl_shrinkage.estimators.predictive import ClassPredictive, Draws, Predictive
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.model.likelihoods.location_scale import FixedNoise, LocationScale

# A normal prior on the log of the logits' factor, which separable rows would send to infinity.
_SHARPNESS_PRIOR_STD = 0.5


class Task(ABC):
    """A `summary` is a tuple of arrays, each with the rows first: all that calibration reads."""

    @abstractmethod
    def summarise(self, draws: Draws) -> tuple[np.ndarray, ...]:
        """What calibration needs of the members' draws, with the rows on the first axis."""

    @abstractmethod
    def calibrate(self, summary: Any, rows: Rows, twins: Twins | None = None) -> Any:
        """A dataclass of arrays with the method `predictive`, or None."""

    @abstractmethod
    def uncalibrated(self, draws: Draws) -> Any:
        """The mixture of all the draws."""

    @abstractmethod
    def trial_cost(self, summary: Any, rows: Rows) -> float:
        """How badly single members predict rows that they left out."""

    @abstractmethod
    def row_loss(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A proper score that no single row can dominate, of responses (..., rows, numbers)."""

    @abstractmethod
    def design(self, y: np.ndarray) -> np.ndarray:
        """Columns that stand for the targets in a test of association."""

    def strata(self, y: np.ndarray) -> np.ndarray:
        """What the folds should share out evenly."""
        return np.zeros(len(y))

    def is_worse_than_a_constant(self, predicted: np.ndarray, y: np.ndarray) -> bool:
        return False


@dataclass(frozen=True)
class Regression(Task):
    likelihood: LocationScale
    #: A Student-t on the log scale would give the target no mean.
    gaussian: bool

    def summarise(self, draws: Draws) -> Moments:
        return Moments.of(draws)

    def calibrate(self, summary: Any, rows: Rows, twins: Twins | None = None) -> Calibration | None:
        if isinstance(self.likelihood.noise, FixedNoise):
            return None
        return Calibration.fit(Moments(*summary), rows.y, rows.weights, self.gaussian, twins)

    def uncalibrated(self, draws: Draws) -> Predictive:
        return Predictive.of_draws(draws, self.likelihood.degrees_of_freedom)

    def trial_cost(self, summary: Any, rows: Rows) -> float:
        moments = Moments(*summary)
        predictive = Calibration.fit(moments, rows.y, rows.weights).predictive(moments)
        squared_error = np.average((rows.y - moments.mean) ** 2, axis=0, weights=rows.weights)
        log_density = np.average(predictive.log_density(rows.y), weights=rows.weights)
        return 0.5 * np.log(squared_error + 1e-30).sum() - log_density

    def row_loss(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score of a Gaussian."""
        location, scale = np.split(responses, 2, axis=-1)
        z = (y - location) / scale
        terms = z * special.erf(z / 2**0.5) + 2 * stats.norm.pdf(z) - np.pi**-0.5
        return np.sum(scale * terms, axis=-1)

    def design(self, y: np.ndarray) -> np.ndarray:
        return stats.rankdata(y, axis=0)

    def is_worse_than_a_constant(self, predicted: np.ndarray, y: np.ndarray) -> bool:
        # The worst few rows are capped: a wild input may rightly be given up on.
        errors = (y - predicted) ** 2
        capped = errors.clip(max=np.quantile(errors, 0.98, method="lower"))
        return bool(capped.mean() > 1.25 * max(np.mean(y.astype(float) ** 2), 1.0))


@dataclass(frozen=True)
class Sharpness:
    """One factor on every member's logits (temperature scaling; Guo et al., 2017)."""

    factor: float

    def predictive(self, summary: tuple[np.ndarray, ...]) -> ClassPredictive:
        return _mixture(self.factor * summary[0].swapaxes(0, 1))


class Classification(Task):
    def summarise(self, draws: Draws) -> tuple[np.ndarray]:
        """Each member's mean logits, of shape (rows, members, classes)."""
        return (all_logits(draws).mean(axis=1).swapaxes(0, 1),)

    def calibrate(self, summary: Any, rows: Rows, twins: Twins | None = None) -> Sharpness:
        def cost(log_factor: float) -> float:
            penalty = 0.5 * (log_factor / _SHARPNESS_PRIOR_STD) ** 2 / len(rows.y)
            return penalty + _log_loss(Sharpness(np.exp(log_factor)).predictive(summary), rows)

        return Sharpness(float(np.exp(optimize.minimize_scalar(cost, bounds=(-6, 3)).x)))

    def uncalibrated(self, draws: Draws) -> ClassPredictive:
        return _mixture(np.concatenate(all_logits(draws)))

    def trial_cost(self, summary: Any, rows: Rows) -> float:
        return _log_loss(self.calibrate(summary, rows).predictive(summary), rows)

    def row_loss(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The Brier score."""
        classes = np.arange(responses.shape[-1]) if responses.shape[-1] > 1 else 1
        return np.sum((responses - (y == classes)) ** 2, axis=-1)

    def design(self, y: np.ndarray) -> np.ndarray:
        return (y == np.unique(y)).astype(float)

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0]


def task_for(likelihood: Likelihood, positive: bool = False) -> Task:
    if isinstance(likelihood, LocationScale):
        return Regression(likelihood, positive)
    return Classification()


def all_logits(draws: Draws) -> np.ndarray:
    """With two classes the network gives the second's logit alone."""
    (logits,) = draws
    return logits if logits.shape[-1] > 1 else np.concatenate([0 * logits, logits], axis=-1)


def _mixture(logits: np.ndarray) -> ClassPredictive:
    total = special.logsumexp(special.log_softmax(logits, axis=-1), axis=0)
    return ClassPredictive(total - np.log(len(logits)))


def _log_loss(predictive: ClassPredictive, rows: Rows) -> float:
    return -float(np.average(predictive.log_density(rows.y), weights=rows.weights))
