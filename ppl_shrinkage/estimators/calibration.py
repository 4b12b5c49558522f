"""Turning an ensemble's draws into honest intervals, by the rows that its members left out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from ppl_shrinkage.estimators.predictive import Draws, Predictive, variance_per_squared_scale

# The search is over log(df - 2) and the logs of the three factors. Weak normal priors on them
# matter only where there are a few dozen rows.
_PRIOR_MEAN = np.array([2.0, 0.0, 0.0, -2.0])
_PRIOR_STD = np.array([1.5, 2.0, 1.0, 2.0])
_BOUNDS = [(0.0, 5.0), (-12.0, 12.0), (-12.0, 12.0), (-12.0, 12.0)]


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
        by_member = _by_member(draws)
        # That member's distance from the rest would give its error away, as they saw the row.
        others = (np.arange(len(draws.mean))[:, None] != member)[..., None]
        own = (values[member, np.arange(len(member))] for values in by_member)
        return cls(*own, by_member[0].var(axis=0, where=others))  # type: ignore[call-arg]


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
    def fit(cls, left_out: Moments, y: np.ndarray) -> "Calibration":
        """Maximise the density of the left-out rows."""
        by_target = [
            _fit_target(Moments(*(values[:, [target]] for values in left_out)), y[:, [target]])
            for target in range(y.shape[1])
        ]
        return cls(*np.hstack(by_target))

    def predictive(self, moments: Moments) -> Predictive:
        aleatoric = self.noise_factor * moments.noise_variance + self.floor
        epistemic = self.weight_factor * moments.weight_variance + moments.disagreement
        scale = np.sqrt((aleatoric + epistemic) / variance_per_squared_scale(self.df))
        return Predictive(moments.mean[None], scale[None], self.df, epistemic, aleatoric)


def _by_member(draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return draws.mean.mean(axis=1), np.mean(draws.noise_scale**2, axis=1), draws.mean.var(axis=1)


def _fit_target(moments: Moments, y: np.ndarray) -> np.ndarray:
    # Centring the priors on the overall miss leaves them to speak of shape alone.
    ratios = (y - moments.mean) ** 2 / (moments.noise_variance + moments.weight_variance)
    miss = max(np.median(ratios) / stats.chi2.median(1), 1e-6)
    units = np.array([1, miss, miss, miss * np.median(moments.noise_variance)])

    def parameters(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) * units + [2, 0, 0, 0])[:, None]

    def cost(point: np.ndarray) -> float:
        log_density = Calibration(*parameters(point)).predictive(moments).log_density(y)
        return (0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2) - log_density.sum()) / len(
            y
        )

    return parameters(optimize.minimize(cost, _PRIOR_MEAN, bounds=_BOUNDS).x)
