"""A target that piles up on a bound. The calibration speaks of the number before it is clipped."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from ppl_shrinkage.estimators.targets.numbers import NumberTarget, with_noise_times
from ppl_shrinkage.estimators.targets.student_t import StudentTMixture
from ppl_shrinkage.estimators.targets.ties import places_among_ties
from ppl_shrinkage.model.likelihoods.censored import LOCATION, clipped_moments
from ppl_shrinkage.model.likelihoods.numbers import MEAN
from ppl_shrinkage.tables.scaling import Standardiser

_moments = clipped_moments


@dataclass(frozen=True)
class ClippedPredictive:
    """Of one target. `latent` is a mixture of Gaussians."""

    latent: StudentTMixture
    low: float
    high: float

    @property
    def mean(self) -> np.ndarray:
        return self._by_component[0].mean(axis=0)

    @property
    def epistemic_variance(self) -> np.ndarray:
        return self._by_component[0].var(axis=0) + self._doubt

    @property
    def aleatoric_variance(self) -> np.ndarray:
        return np.maximum(self._by_component[1].mean(axis=0) - self._doubt, 0)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        return self.latent.sample(draws, rng).clip(self.low, self.high)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        z = (y - self.latent.location) / self.latent.scale
        on_a_bound = self.latent.log_average(
            special.log_ndtr(np.where(y <= self.low, z, -z))[..., 0]
        )
        is_inside = (self.low < y) & (y < self.high)
        return np.where(is_inside[:, 0], self.latent.log_density(y), on_a_bound)

    def below(self, y: np.ndarray) -> np.ndarray:
        below = self.latent.below(y)
        ends = np.where(y <= self.low, 0, below), np.where(y >= self.high, 1, below)
        return places_among_ties(*ends)

    def quantile(self, probability: float) -> np.ndarray:
        return self.latent.quantile(probability).clip(self.low, self.high)

    @cached_property
    def _by_component(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _moments(self.latent.location, self.latent.scale, self.low, self.high)

    @property
    def _doubt(self) -> np.ndarray:
        """The mean's slope in the location is the probability between the bounds."""
        return np.mean(self._by_component[2] ** 2, axis=0) * self.latent.doubt


@dataclass(frozen=True)
class CensoredTarget(NumberTarget):
    """The likelihood's bounds are rounded to float32, so that the training rows meet them."""

    #: In the user's units.
    low: float | None
    high: float | None
    has_heavy_tails: ClassVar[bool] = False
    is_latent: ClassVar[bool] = True
    location_sites: ClassVar[tuple[str, ...]] = (MEAN, LOCATION)

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, numbers: np.ndarray, weights: np.ndarray
    ) -> Self:
        scaling, bounds = Standardiser.of(numbers, weights), (likelihood.low, likelihood.high)
        if not scaling.spread.item():
            raise ValueError("The target is constant, so nothing tells its noise from a bound.")
        low, high = (None if b is None else scaling.apply(np.array([b])).item() for b in bounds)
        encoded = replace(with_noise_times(likelihood, 1 / scaling.unit), low=low, high=high)
        return cls(names, encoded, scaling, *bounds)

    @classmethod
    def impossible(cls, likelihood: Any, numbers: np.ndarray) -> tuple[np.ndarray, str]:
        low, high = likelihood.bounds
        remedy = f"The likelihood allows {low:g} to {high:g}. Correct it, or move the bound."
        return (numbers < low) | (numbers > high), remedy

    def nearest_possible(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.clip(*self.users_likelihood.bounds)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        (low, high), (first, last) = self.likelihood.bounds, self.users_likelihood.bounds
        return np.select([numbers <= first, numbers >= last], [low, high], super().encode(numbers))

    def restore(self, y: np.ndarray) -> np.ndarray:
        (low, high), (first, last) = self.likelihood.bounds, self.users_likelihood.bounds
        return np.select([y <= low, y >= high], [first, last], super().restore(y).clip(first, last))

    @property
    def users_likelihood(self) -> Any:
        return replace(super().users_likelihood, low=self.low, high=self.high)

    def outcome(self, predictive: StudentTMixture) -> ClippedPredictive:
        return ClippedPredictive(predictive, *self.likelihood.bounds)

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        low, high = self.likelihood.bounds
        return super().log_stretch(y) * ((low < y) & (y < high))[:, 0]

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        location, variance = functions
        return self.restore(_moments(location, variance**0.5, *self.likelihood.bounds)[0])
