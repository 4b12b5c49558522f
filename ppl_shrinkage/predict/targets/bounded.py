"""Targets that have a probability on a bound: counts, and censored numbers.

Their calibration speaks of a hidden number: a count's rate, or the value before it is clipped.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.predict.distributions import (
    LARGEST_COUNT,
    ClippedMixture,
    NegativeBinomialMixture,
    StudentTMixture,
)
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.numbers import NumberTarget, scaling_of, with_noise_times
from ppl_shrinkage.tables.scaling import Standardiser


@dataclass(frozen=True)
class CountTarget(NumberTarget):
    """The network sees a count as it is."""

    #: The standard deviation of the training counts.
    std: float
    has_heavy_tails: ClassVar[bool] = False
    is_latent: ClassVar[bool] = True
    is_discrete: ClassVar[bool] = True

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        moments = scaling_of(training)
        if likelihood == NegativeBinomialLikelihood(likelihood.noise) and moments.center.item() > 0:
            # They are rounded to powers of two, so that similar tables share compiled code.
            sizes = np.r_[moments.center, moments.center + moments.spread]
            typical, linear_from = (2 ** np.log2(sizes).round()).tolist()
            likelihood = replace(likelihood, typical=typical, linear_from=linear_from)
        unscaled = Standardiser(np.zeros(1), np.ones(1))
        return cls(names, likelihood, unscaled, moments.spread.item(), is_chosen=is_chosen)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        return values != _nearest_counts(values), (
            f"A count is a whole number from 0 to {LARGEST_COUNT:,}. Correct it, or use another "
            "likelihood."
        )

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        return _nearest_counts(values)

    def outcome(self, latent: StudentTMixture) -> NegativeBinomialMixture:
        return NegativeBinomialMixture(latent)

    @property
    def users_likelihood(self) -> Any:
        return self.likelihood

    @property
    def encoded_std(self) -> float:
        return self.std or 1.0


@dataclass(frozen=True)
class CensoredTarget(NumberTarget):
    """The likelihood's bounds are rounded to float32, so that the training rows meet them."""

    #: The bounds in the user's units.
    low: float | None
    high: float | None
    has_heavy_tails: ClassVar[bool] = False
    is_latent: ClassVar[bool] = True

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        scaling = scaling_of(training)
        if not scaling.spread.item():
            raise ValueError("The target is constant, so nothing tells its noise from a bound.")
        bounds = likelihood.low, likelihood.high
        low, high = (None if b is None else scaling.apply(np.array([b])).item() for b in bounds)
        encoded = replace(with_noise_times(likelihood, 1 / scaling.unit), low=low, high=high)
        return cls(names, encoded, scaling, *bounds, is_chosen=is_chosen)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        low, high = likelihood.bounds
        remedy = f"The likelihood allows {low:g} to {high:g}. Correct it, or move the bound."
        return (values < low) | (values > high), remedy

    def nearest_possible(self, values: np.ndarray) -> np.ndarray:
        return values.clip(*self._users_bounds)

    def encode(self, observations: Observations) -> np.ndarray:
        (low, high), (first, last) = self.likelihood.bounds, self._users_bounds
        values, inside = observations.values, super().encode(observations)
        return np.where(values <= first, low, np.where(values >= last, high, inside))

    def decode(self, y: np.ndarray) -> np.ndarray:
        (low, high), (first, last) = self.likelihood.bounds, self._users_bounds
        inside = super().decode(y).clip(first, last)
        return np.where(y <= low, first, np.where(y >= high, last, inside))

    def log_jacobian(self, y: np.ndarray) -> np.ndarray:
        low, high = self.likelihood.bounds
        return super().log_jacobian(y) * ((low < y) & (y < high))[:, 0]

    def outcome(self, latent: StudentTMixture) -> ClippedMixture:
        return ClippedMixture(latent, *self.likelihood.bounds)

    @property
    def users_likelihood(self) -> Any:
        return replace(super().users_likelihood, low=self.low, high=self.high)

    @property
    def _users_bounds(self) -> tuple[float, float]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high


def _nearest_counts(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, LARGEST_COUNT)
