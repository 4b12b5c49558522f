"""Turning an ensemble's draws into honest intervals, by the rows that its members left out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, stats

from ppl_shrinkage.estimators.predictive import Draws, Predictive, variance_per_squared_scale

# The search is over log(df - 2) and the logs of the three factors. Weak normal priors on them
# matter only where there are a few dozen rows.
_PRIOR_MEAN = np.array([2.0, 0.0, 0.0, -2.0])
_PRIOR_STD = np.array([1.5, 2.0, 1.0, 2.0])
_BOUNDS = [(0.0, 5.0), (-12.0, 12.0), (-12.0, 12.0), (-12.0, 12.0)]
_CAUTION, _MOST_LUCK_IN_A_ROW, _LEAST_VARIANCE_KEPT = 0.6, 3.0, 0.45


class Moments(NamedTuple):
    """What an ensemble says of each row and target, before calibration."""

    mean: np.ndarray
    noise_variance: np.ndarray
    #: The variance of a member's mean over its draws of the weights.
    weight_variance: np.ndarray
    #: The variance of the members' means.
    disagreement: np.ndarray

    @classmethod
    def of(cls, draws: Draws) -> "Moments":
        """For new rows."""
        means, noise_variances, weight_variances = _by_member(draws)
        # The geometric mean keeps one member's wild guess from widening the interval.
        noise_variance = np.exp(np.log(noise_variances).mean(axis=0))
        return cls(means.mean(0), noise_variance, weight_variances.mean(0), means.var(0))

    @classmethod
    def left_out(cls, draws: Draws, member: np.ndarray) -> "Moments":
        """For training rows, each by the `member` that never saw it."""
        mean, noise, weight = (a[member, np.arange(len(member))] for a in _by_member(draws))
        # The other members saw the row, so how they differ on it says nothing of new rows.
        return cls(mean, noise, weight, np.zeros_like(mean))


@dataclass(frozen=True)
class Calibration:
    """One Student-t for each row and target, centred on the mean. Each field has shape (targets,).

    Its aleatoric variance is noise_factor × noise_variance + floor, and its epistemic variance
    is weight_factor × weight_variance + disagreement.
    """

    df: np.ndarray
    noise_factor: np.ndarray
    weight_factor: np.ndarray
    floor: np.ndarray

    @classmethod
    def fit(
        cls, left_out: Moments, y: np.ndarray, weights: np.ndarray, gaussian: bool = False
    ) -> "Calibration":
        """Maximise the weighted density of the left-out rows. `gaussian` holds df at infinity."""
        by_target = [
            _fit_target(
                Moments(*(m[:, [index]] for m in left_out)), y[:, [index]], weights, gaussian
            )
            for index in range(y.shape[1])
        ]
        return cls(*np.hstack(by_target))

    def for_ensemble(self, own: Any, twins: Any, members: int) -> "Calibration":
        """Narrow a calibration of single members to suit their mean.

        `own` and `twins` are two separate fits' `Moments` of rows that both left out. Half their
        squared difference is the part of a member's variance that is its own luck. That part is
        taken out once because `disagreement` puts it back row by row, and again, with some
        caution, because averaging removes it.
        """
        single = self.predictive(Moments(*own))
        luck = (
            0.5 * (own[0] - twins[0]) ** 2 / (single.aleatoric_variance + single.epistemic_variance)
        )
        share = luck.clip(max=_MOST_LUCK_IN_A_ROW).mean(axis=0) * (1 - 1 / members)
        kept = np.maximum(1 - (1 + _CAUTION) * share, _LEAST_VARIANCE_KEPT)
        return Calibration(
            self.df, kept * self.noise_factor, kept * self.weight_factor, kept * self.floor
        )

    def predictive(self, moments: Moments) -> Predictive:
        aleatoric = self.noise_factor * moments.noise_variance + self.floor
        epistemic = self.weight_factor * moments.weight_variance + moments.disagreement
        scale = np.sqrt((aleatoric + epistemic) / variance_per_squared_scale(self.df))
        return Predictive(moments.mean[None], scale[None], self.df, epistemic, aleatoric)


def _by_member(draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean, noise_scale = draws
    return mean.mean(axis=1), np.mean(noise_scale**2, axis=1), mean.var(axis=1)


def _fit_target(moments: Moments, y: np.ndarray, weights: np.ndarray, gaussian: bool) -> np.ndarray:
    # Centring the priors on the overall miss leaves them to speak of shape alone.
    ratios = (y - moments.mean) ** 2 / (moments.noise_variance + moments.weight_variance)
    miss = max(np.median(ratios) / stats.chi2.median(1), 1e-6)
    units = np.array([1, miss, miss, miss * np.median(moments.noise_variance)])

    def parameters(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) * units + [np.inf if gaussian else 2, 0, 0, 0])[:, None]

    def cost(point: np.ndarray) -> float:
        log_density = Calibration(*parameters(point)).predictive(moments).log_density(y)
        penalty = 0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
        return penalty / len(y) - np.average(log_density, weights=weights)

    return parameters(optimize.minimize(cost, _PRIOR_MEAN, bounds=_BOUNDS).x)
