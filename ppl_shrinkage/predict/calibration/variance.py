"""Calibrating a location and a scale: one Student-t for each row, with fitted variances."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from ppl_shrinkage.model.likelihoods.numbers import NOISE_SCALE
from ppl_shrinkage.predict.calibration.base import (
    Calibration,
    FittedCalibration,
    OutOfFold,
    Summary,
    cost_for_numbers,
    share_kept_by_averaging,
)
from ppl_shrinkage.predict.distributions import (
    StudentTMixture,
    ordered_mean,
    ordered_variance,
    variance_per_squared_scale,
)
from ppl_shrinkage.predict.network import Parameters, first_parameter
from ppl_shrinkage.support.lazy import optimize

# The search is over log(df - 2) and the logs of the three factors. Weak normal priors on them
# matter only where there are a few dozen rows.
_PRIOR_MEAN = np.array([2.0, 0.0, 0.0, -2.0])
_PRIOR_STD = np.array([1.5, 2.0, 1.0, 2.0])
_BOUNDS = [(0.0, 5.0), (-12.0, 12.0), (-12.0, 12.0), (-12.0, 12.0)]
_NEARLY_EVERY_ROW = 0.9


class Moments(NamedTuple):
    """What an ensemble says of each row and target, before calibration."""

    mean: np.ndarray
    noise_variance: np.ndarray
    #: The variance of a member's mean over its draws of the weights.
    weight_variance: np.ndarray
    #: The variance of the members' means.
    disagreement: np.ndarray
    novelty: np.ndarray


@dataclass(frozen=True)
class MixtureOfDraws(Calibration):
    """No calibration: the posterior predictive itself, with one component for each draw."""

    df: float

    def distribution(self, parameters: Parameters, novelty: Any = 0.0) -> StudentTMixture:
        location, scale = map(
            np.concatenate, (first_parameter(parameters), parameters[NOISE_SCALE])
        )
        dfs = np.full(location.shape[-1], self.df)
        noise_variance = ordered_mean(scale**2) * variance_per_squared_scale(dfs)
        epistemic = ordered_variance(location) + novelty
        scale = np.hypot(scale, np.sqrt(novelty)) if np.any(novelty) else scale
        return StudentTMixture(location, scale, dfs, epistemic, noise_variance)

    def by_draw(self, draws: Parameters, usual: Parameters) -> StudentTMixture:
        return StudentTMixture.gaussian(first_parameter(draws), draws[NOISE_SCALE] ** 2)


@dataclass(frozen=True)
class VarianceCalibration(FittedCalibration):
    """One Student-t for each row and target, centred on the mean. Each field has shape (targets,).

    Its aleatoric variance is noise_factor × noise_variance + floor, and its epistemic variance
    is weight_factor × weight_variance + disagreement + novelty.
    """

    df: np.ndarray
    noise_factor: np.ndarray
    weight_factor: np.ndarray
    floor: np.ndarray

    @staticmethod
    def summarise(parameters: Parameters, novelty: Any = 0.0) -> Moments:
        location, scale = (
            a.swapaxes(0, 1) for a in (first_parameter(parameters), parameters[NOISE_SCALE])
        )
        means = ordered_mean(location)
        # The geometric mean keeps one member's wild guess from widening the interval.
        noise_variance = np.exp(ordered_mean(np.log(ordered_mean(scale**2))))
        weight_variance = ordered_mean(ordered_mean((location - means) ** 2))
        variances = noise_variance, weight_variance, ordered_variance(means)
        return Moments(ordered_mean(means), *variances, np.zeros_like(noise_variance) + novelty)

    @classmethod
    def fit(cls, rows: OutOfFold, target: Any) -> Self:
        floors = enumerate(_lowest_floors(rows, target))
        return cls(*np.hstack([_fit_column(rows, target, i, floor) for i, floor in floors]))

    def around(self, summary: Summary) -> StudentTMixture:
        moments = Moments(*summary)
        aleatoric = self.noise_factor * moments.noise_variance + self.floor
        epistemic = self.weight_factor * moments.weight_variance + moments.disagreement
        epistemic += moments.novelty
        scale = np.sqrt((aleatoric + epistemic) / variance_per_squared_scale(self.df))
        return StudentTMixture(moments.mean[None], scale[None], self.df, epistemic, aleatoric)

    def cost(self, rows: OutOfFold, target: Any) -> float:
        moments = Moments(*rows.summary)
        wider = moments._replace(disagreement=moments.disagreement + rows.between_member_variance)
        single, widened = (target.outcome(self.around(each)) for each in (moments, wider))
        return cost_for_numbers(
            single, rows, widened.epistemic_variance - single.epistemic_variance
        )

    def for_ensemble(self, rows: OutOfFold, target: Any) -> Self:
        single, lowest = self.around(rows.summary), _lowest_floors(rows, target)
        kept = share_kept_by_averaging(rows, single.aleatoric_variance + single.epistemic_variance)
        factors = kept * self.noise_factor, kept * self.weight_factor
        return type(self)(self.df, *factors, lowest + kept * (self.floor - lowest))

    def by_draw(self, draws: Parameters, usual: Parameters) -> StudentTMixture:
        # It rescales the spread within a member, and not that between members.
        centres = first_parameter(usual).mean(axis=1, keepdims=True)
        location = centres + np.sqrt(self.weight_factor) * (first_parameter(draws) - centres)
        noise = StudentTMixture.gaussian(location, self.distribution(usual).aleatoric_variance)
        scale = noise.scale / np.sqrt(variance_per_squared_scale(self.df))
        return replace(noise, scale=scale, df=self.df)


def _lowest_floors(rows: OutOfFold, target: Any) -> np.ndarray:
    if not target.has_rounding:
        return np.zeros(rows.y.shape[1])
    return np.array(list(map(_rounding_variance, rows.y.T, Moments(*rows.summary).mean.T)))


def _rounding_variance(y: np.ndarray, predicted: np.ndarray) -> float:
    """Return the variance that rounding a target to its steps adds.

    If many targets share a value, a very narrow density there would otherwise inflate the score.
    Where the fit predicts the right step for nearly every row, the steps are exact levels, and
    nothing is added.
    """
    step = float(min(np.diff(np.unique(y)), default=0))
    is_right = np.abs(y - predicted) <= step / 2
    return 0.0 if is_right.mean() >= _NEARLY_EVERY_ROW else step**2 / 12


def _fit_column(rows: OutOfFold, target: Any, column: int, lowest_floor: float) -> np.ndarray:
    """Return the four fields for one of the targets, in shape (4, 1)."""
    moments, y = Moments(*(values[:, [column]] for values in rows.summary)), rows.y[:, [column]]
    target = target.of_column(column) if rows.y.shape[1] > 1 else target
    # Centring the priors on the overall miss, where that shows, leaves them only the shape.
    ratios = (y - moments.mean) ** 2 / (moments.noise_variance + moments.weight_variance)
    is_hidden, qualifiers = target.is_latent or rows.qualifiers, rows.qualifiers
    miss = 1.0 if is_hidden else max(np.median(ratios) / special.chdtri(1, 0.5), 1e-6)
    units = np.array([1, miss, miss, miss * np.median(moments.noise_variance)])
    offsets = np.array([2 if target.has_heavy_tails else np.inf, 0, 0, lowest_floor])

    def fields_at(point: np.ndarray) -> np.ndarray:
        return (np.exp(point) * units + offsets)[:, None]

    def cost(point: np.ndarray) -> float:
        latent = VarianceCalibration(*fields_at(point)).around(moments)
        outcome = qualifiers.exposed(target.outcome(latent))
        log_density = qualifiers.log_density(outcome, y)
        penalty = 0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
        return penalty / len(y) - rows.mean(log_density)

    return fields_at(optimize.minimize(cost, _PRIOR_MEAN, bounds=_BOUNDS).x)
