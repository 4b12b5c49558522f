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
_NEARLY_EVERY_ROW = 0.9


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
        mean, noise_scale = draws
        means, weight_variances = mean.mean(axis=1), mean.var(axis=1)
        # The geometric mean keeps one member's wild guess from widening the interval.
        noise_variance = np.exp(np.log(np.mean(noise_scale**2, axis=1)).mean(axis=0))
        return cls(means.mean(0), noise_variance, weight_variances.mean(0), means.var(0))


class Twins(NamedTuple):
    """Two separate fits' summaries of rows that both left out, and the size of the ensemble."""

    own: Any
    other: Any
    members: int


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
        cls,
        left_out: Moments,
        y: np.ndarray,
        weights: np.ndarray,
        gaussian: bool = False,
        twins: Twins | None = None,
    ) -> "Calibration":
        """Maximise the weighted density of the left-out rows. `gaussian` holds df at infinity.

        That suits single members. With `twins`, it is narrowed to suit their mean.
        """
        rounding = np.array(list(map(_rounding_variance, y.T, left_out.mean.T)))
        by_target = [
            _fit_target(
                Moments(*(m[:, [i]] for m in left_out)), y[:, [i]], weights, gaussian, least
            )
            for i, least in enumerate(rounding)
        ]
        single = cls(*np.hstack(by_target))
        kept = 1.0 if twins is None else single._variance_kept_by_averaging(twins)
        floor = rounding + kept * (single.floor - rounding)
        return cls(single.df, kept * single.noise_factor, kept * single.weight_factor, floor)

    def _variance_kept_by_averaging(self, twins: Twins) -> np.ndarray:
        """Half the twins' squared difference is the part of a member's variance that is its luck.

        That part is taken out once because `disagreement` puts it back row by row, and again, with
        some caution, because averaging removes it.
        """
        own, other = Moments(*twins.own), Moments(*twins.other)
        single = self.predictive(own)
        variance = single.aleatoric_variance + single.epistemic_variance
        luck = 0.5 * (own.mean - other.mean) ** 2 / variance
        share = luck.clip(max=_MOST_LUCK_IN_A_ROW).mean(axis=0) * (1 - 1 / twins.members)
        return np.maximum(1 - (1 + _CAUTION) * share, _LEAST_VARIANCE_KEPT)

    def predictive(self, moments: Moments) -> Predictive:
        aleatoric = self.noise_factor * moments.noise_variance + self.floor
        epistemic = self.weight_factor * moments.weight_variance + moments.disagreement
        scale = np.sqrt((aleatoric + epistemic) / variance_per_squared_scale(self.df))
        return Predictive(moments.mean[None], scale[None], self.df, epistemic, aleatoric)


def _rounding_variance(y: np.ndarray, predicted: np.ndarray) -> float:
    """What rounding a target to its steps adds. Without it, spikes on the steps would pay.

    Where the fit tells nearly every row's step, the steps are exact levels, and nothing is added.
    """
    step = float(min(np.diff(np.unique(y)), default=0))
    is_told = np.abs(y - predicted) <= step / 2
    return 0.0 if is_told.mean() >= _NEARLY_EVERY_ROW else step**2 / 12


def _fit_target(
    moments: Moments, y: np.ndarray, weights: np.ndarray, gaussian: bool, rounding: float
) -> np.ndarray:
    # Centring the priors on the overall miss leaves them to speak of shape alone.
    ratios = (y - moments.mean) ** 2 / (moments.noise_variance + moments.weight_variance)
    miss = max(np.median(ratios) / stats.chi2.median(1), 1e-6)
    units = np.array([1, miss, miss, miss * np.median(moments.noise_variance)])

    def parameters(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) * units + [np.inf if gaussian else 2, 0, 0, rounding])[:, None]

    def cost(point: np.ndarray) -> float:
        log_density = Calibration(*parameters(point)).predictive(moments).log_density(y)
        penalty = 0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
        return penalty / len(y) - np.average(log_density, weights=weights)

    return parameters(optimize.minimize(cost, _PRIOR_MEAN, bounds=_BOUNDS).x)
