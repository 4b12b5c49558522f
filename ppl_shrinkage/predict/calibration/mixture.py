"""Calibrating a mixture likelihood. The predictive pools the components of all the members."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_shrinkage.model.likelihoods.mixture import (
    COMPONENT_MEAN,
    COMPONENT_SCALE,
    COMPONENT_WEIGHT,
)
from ppl_shrinkage.model.likelihoods.numbers import MEAN, NOISE_SCALE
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
    ordered_sum,
    ordered_variance,
    variance_per_squared_scale,
)
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.support.lazy import optimize

# The search is over log(df - 2) and the logs of the two factors, under weak normal priors.
_PRIOR_MEAN, _PRIOR_STD = np.array([2.0, 0.0, -1.0]), 1.5
_BOUNDS = [(0.0, 5.0), (-6.0, 6.0), (-6.0, 6.0)]


class Components(NamedTuple):
    """Each has shape (rows, members, components)."""

    weights: np.ndarray
    means: np.ndarray
    noise_variances: np.ndarray
    #: The variance of a component's mean over a member's draws of the weights.
    weight_variances: np.ndarray
    #: Shape (rows, 1, 1).
    novelty: np.ndarray


@dataclass(frozen=True)
class MixtureOfComponents(Calibration):
    """No calibration: the posterior predictive itself, with every component of every draw."""

    def distribution(self, parameters: Parameters, novelty: Any = 0.0) -> StudentTMixture:
        weights, means, scales = (
            _pooled(np.concatenate(a).swapaxes(0, 1)) for a in _parts(parameters)
        )
        mean, noise = (np.concatenate(parameters[name]) for name in (MEAN, NOISE_SCALE))
        variances = ordered_variance(mean) + novelty, ordered_mean(noise**2)
        scales, df = np.hypot(scales, np.sqrt(novelty)), np.array([np.inf])
        return StudentTMixture(means, scales, df, *variances, weights / ordered_sum(weights))

    def by_draw(self, draws: Parameters, usual: Parameters) -> StudentTMixture:
        return StudentTMixture.gaussian(draws[MEAN], draws[NOISE_SCALE] ** 2)


@dataclass(frozen=True)
class ComponentCalibration(FittedCalibration):
    """Each member's components become Student-t, with a scale of at least `smallest_scale`.

    Their variance is noise_factor × noise_variances + weight_factor × weight_variances.
    """

    df: float
    noise_factor: float
    weight_factor: float
    smallest_scale: float

    @staticmethod
    def summarise(parameters: Parameters, novelty: Any = 0.0) -> Components:
        weights, means, scales = (values.swapaxes(0, 1) for values in _parts(parameters))
        by_member = *map(ordered_mean, (weights, means, scales**2)), ordered_variance(means)
        by_row = [np.ascontiguousarray(values.swapaxes(0, 1)) for values in by_member]
        return Components._make([*by_row, (np.zeros((len(by_row[0]), 1)) + novelty)[..., None]])

    @classmethod
    def fit(cls, rows: OutOfFold, target: Any) -> Self:
        def at(point: np.ndarray) -> Any:
            df, noise_factor, weight_factor = np.exp(point).tolist()
            return cls(2 + df, noise_factor, weight_factor, target.likelihood.smallest_scale)

        def cost(point: np.ndarray) -> float:
            log_density = at(point).around(rows.summary).log_density(rows.y)
            penalty = 0.5 * np.sum(((point - _PRIOR_MEAN) / _PRIOR_STD) ** 2)
            return penalty / len(rows.y) - rows.mean(log_density)

        return at(optimize.minimize(cost, _PRIOR_MEAN, bounds=_BOUNDS).x)

    def around(self, summary: Summary) -> StudentTMixture:
        parts, df = Components(*summary), np.array([self.df])
        stretch = variance_per_squared_scale(df)
        variances = self.noise_factor * parts.noise_variances
        variances = variances + self.weight_factor * parts.weight_variances
        variances = np.maximum(variances, stretch * self.smallest_scale**2) + parts.novelty
        means, within = self._members(parts)
        within += parts.novelty[..., 0]
        spreads = np.sum(parts.weights * (variances + (parts.means - means[..., None]) ** 2), -1)
        epistemic, aleatoric = means.var(axis=1) + within.mean(1), np.mean(spreads - within, axis=1)
        location, scale, weights = map(
            _pooled, (parts.means, (variances / stretch) ** 0.5, parts.weights)
        )
        weights = weights / ordered_sum(weights)
        return StudentTMixture(location, scale, df, epistemic[:, None], aleatoric[:, None], weights)

    def cost(self, rows: OutOfFold, target: Any) -> float:
        return cost_for_numbers(self.around(rows.summary), rows, rows.between_member_variance)

    def for_ensemble(self, rows: OutOfFold, target: Any) -> Self:
        single = self.around(rows.summary)
        variance = single.aleatoric_variance + single.epistemic_variance
        kept = share_kept_by_averaging(rows, variance).item()
        return replace(
            self, noise_factor=kept * self.noise_factor, weight_factor=kept * self.weight_factor
        )

    def by_draw(self, draws: Parameters, usual: Parameters) -> StudentTMixture:
        centres, variances = (a.T[:, None, :, None] for a in self._members(self.summarise(usual)))
        changes = draws[MEAN] - draws[MEAN].mean(axis=1, keepdims=True)
        means = centres + changes * np.sqrt(variances / (changes.var(1, keepdims=True) + 1e-30))
        return StudentTMixture.gaussian(means, self.distribution(usual).aleatoric_variance)

    def _members(self, parts: Components) -> tuple[np.ndarray, np.ndarray]:
        """Return each member's mean, and its variance if the components err independently."""
        variances = self.weight_factor * parts.weights**2 * parts.weight_variances
        return np.sum(parts.weights * parts.means, axis=-1), variances.sum(axis=-1)


def _parts(parameters: Parameters) -> list[np.ndarray]:
    """Return the weights, means and scales of the one target, with the components last."""
    return [
        parameters[name][..., 0] for name in (COMPONENT_WEIGHT, COMPONENT_MEAN, COMPONENT_SCALE)
    ]


def _pooled(values: np.ndarray) -> np.ndarray:
    """Turn (rows, members, components) into a `StudentTMixture`'s shape."""
    return np.ascontiguousarray(values.reshape(len(values), -1).T)[..., None]
