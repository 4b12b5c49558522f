"""Calibrating a hurdle. The sizes are calibrated as any location and scale, on rows above 0."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ppl_shrinkage.model.likelihoods.hurdle import PROBABILITY, SIZE, SIZE_SCALE
from ppl_shrinkage.model.likelihoods.numbers import NOISE_SCALE
from ppl_shrinkage.predict.calibration.base import (
    Calibration,
    FittedCalibration,
    OutOfFold,
    Summary,
    cost_for_numbers,
)
from ppl_shrinkage.predict.calibration.variance import MixtureOfDraws, VarianceCalibration
from ppl_shrinkage.predict.distributions import StudentTMixture, ordered_mean, ordered_variance
from ppl_shrinkage.predict.hurdle import HurdleMixture, at_exposure
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.qualifiers import UNQUALIFIED


@dataclass(frozen=True)
class MixtureOfHurdles(Calibration):
    """No calibration: the posterior predictive itself."""

    def distribution(self, parameters: Parameters, novelty: Any = 0.0) -> HurdleMixture:
        sizes = MixtureOfDraws(np.inf).distribution(_of_sizes(parameters), novelty)
        return HurdleMixture(sizes, np.concatenate(parameters[PROBABILITY]))

    def by_draw(self, draws: Parameters, usual: Parameters) -> HurdleMixture:
        sizes = MixtureOfDraws(np.inf).by_draw(_of_sizes(draws), _of_sizes(usual))
        return HurdleMixture(sizes, draws[PROBABILITY][None])


class _Sizes:
    """The rows above 0, as the target that a `VarianceCalibration` asks about."""

    has_heavy_tails, is_latent, has_rounding = False, True, False

    @staticmethod
    def outcome(sizes: StudentTMixture) -> HurdleMixture:
        return HurdleMixture(sizes, np.ones_like(sizes.location))


@dataclass(frozen=True)
class HurdleCalibration(FittedCalibration):
    sizes: VarianceCalibration

    @staticmethod
    def summarise(parameters: Parameters, novelty: Any = 0.0) -> Summary:
        """Return the sizes' `Moments`, and then the mean and variance of the probability."""
        chances = np.concatenate(parameters[PROBABILITY])
        of_sizes = VarianceCalibration.summarise(_of_sizes(parameters), novelty)
        return *of_sizes, ordered_mean(chances), ordered_variance(chances)

    @classmethod
    def fit(cls, rows: OutOfFold, target: Any) -> Self:
        return cls(VarianceCalibration.fit(_above_zero(rows), _Sizes))

    def around(self, summary: Summary) -> HurdleMixture:
        *moments, chance, variance = summary
        return HurdleMixture(self.sizes.around(tuple(moments)), chance[None], variance)

    def cost(self, rows: OutOfFold, target: Any) -> float:
        averaged_away = rows.summary[-2] ** 2 * rows.between_member_variance
        return cost_for_numbers(self.around(rows.summary), rows, averaged_away)

    def for_ensemble(self, rows: OutOfFold, target: Any) -> Self:
        return type(self)(self.sizes.for_ensemble(_above_zero(rows), _Sizes))

    def by_draw(self, draws: Parameters, usual: Parameters) -> HurdleMixture:
        sizes = self.sizes.by_draw(_of_sizes(draws), _of_sizes(usual))
        return HurdleMixture(sizes, draws[PROBABILITY][None].clip(0, 1))


def _of_sizes(parameters: Parameters) -> Parameters:
    return {SIZE: parameters[SIZE], NOISE_SCALE: parameters[SIZE_SCALE]}


def _above_zero(rows: OutOfFold) -> OutOfFold:
    """If no left-out row is above 0, the predicted sizes stand in, and the prior decides."""
    if rows.qualifiers:
        _, factors = at_exposure(rows.summary[-2], rows.qualifiers.mean_factor)
        rows = rows._replace(y=rows.y / factors, qualifiers=UNQUALIFIED)
    is_above = rows.y[:, 0] > 0
    y, kept = (rows.y, is_above) if is_above.any() else (rows.summary[0], slice(1))
    return rows._replace(
        summary=tuple(values[kept] for values in rows.summary[:-2]),
        y=y[kept],
        weights=rows.weights[kept],
        between_member_variance=rows.between_member_variance[kept],
    )
