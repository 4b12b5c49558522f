"""The predictive distribution of an amount that may be 0."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from ppl_shrinkage.predict.distributions import (
    StudentTMixture,
    ordered_mean,
    ordered_variance,
    spread_over_ties,
)

_LEAST_SIZE, _CONCENTRATIONS, _LEAST_CHANCE = 1e-12, (1e-3, 1e8), 1e-12
_BISECTIONS = 40


@dataclass(frozen=True)
class HurdleMixture:
    """Each component is 0, or else gamma with the mean and spread of a component of `sizes`."""

    sizes: StudentTMixture
    #: The probability of an amount above 0, in the shape of `sizes.location`.
    chances: np.ndarray
    #: Any variance of that probability that the components do not show.
    chance_variance: Any = 0.0

    @property
    def mean(self) -> np.ndarray:
        return ordered_mean(self._means)

    @property
    def epistemic_variance(self) -> np.ndarray:
        return ordered_variance(self._means) + self._epistemic_variance_within

    @property
    def aleatoric_variance(self) -> np.ndarray:
        squares = self.sizes.scale**2 + (1 - self.chances) * self._sizes**2
        return np.maximum(ordered_mean(self.chances * squares) - self._epistemic_variance_within, 0)

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.integers(len(self.chances), size=draws)
        concentration, rate = (values[chosen] for values in self._gammas)
        is_above = rng.uniform(size=rate.shape) < self.chances[chosen]
        return is_above * rng.gamma(concentration) / rate

    def log_density(self, y: np.ndarray) -> np.ndarray:
        (concentration, rate), amount = self._gammas, np.where(y > 0, y, 1.0)
        chances = self.chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        of_size = concentration * np.log(rate * amount) - rate * amount - np.log(amount)
        of_size += np.log(chances) - special.gammaln(concentration)
        return self.sizes.log_average(np.where(y > 0, of_size, np.log1p(-chances))[..., 0])

    def exposed(self, exposure: np.ndarray) -> Self:
        """Return the amounts over so many units of exposure, which has shape (rows, 1)."""
        chances, factors = at_exposure(self.chances, exposure)
        # The mean is proportional to the exposure, and so is the spread that the chance gives it.
        variance = self.chance_variance * ordered_mean((exposure / factors) ** 2)
        return type(self)(self.sizes.times(factors), chances, variance)

    def at_most(self, y: np.ndarray) -> np.ndarray:
        return self._at_most(y[None])[0] * (y >= 0)

    def pit(self, y: np.ndarray) -> np.ndarray:
        at_most = self.at_most(y)
        return spread_over_ties(np.where(y > 0, at_most, 0), at_most)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """A mixture's quantile lies between its components', and is found by bisection."""
        concentration, rate, chances = (a[:, None] for a in (*self._gammas, self.chances))
        levels = levels[:, None, None]
        among_sizes = (1 - (1 - levels) / chances.clip(min=_LEAST_CHANCE)).clip(min=0)
        by_component = special.gammaincinv(concentration, among_sizes) / rate
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        for _ in range(_BISECTIONS if len(by_component) > 1 else 0):
            is_enough = self._at_most(middle := (low + high) / 2) >= levels
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return low

    def _at_most(self, y: np.ndarray) -> np.ndarray:
        """Take and return shape (any, rows, 1)."""
        concentration, rate, chances = (a[:, None] for a in (*self._gammas, self.chances))
        return ordered_mean(1 - chances * special.gammaincc(concentration, rate * y.clip(min=0)))

    @property
    def _means(self) -> np.ndarray:
        return self.chances * self._sizes

    @property
    def _sizes(self) -> np.ndarray:
        return self.sizes.location.clip(min=_LEAST_SIZE)

    @property
    def _epistemic_variance_within(self) -> np.ndarray:
        of_size = ordered_mean(self.chances**2) * self.sizes.epistemic_variance_within
        return of_size + ordered_mean(self._sizes**2) * self.chance_variance

    @cached_property
    def _gammas(self) -> tuple[np.ndarray, np.ndarray]:
        concentration = np.clip((self._sizes / (self.sizes.scale + 1e-30)) ** 2, *_CONCENTRATIONS)
        return concentration, concentration / self._sizes


def at_exposure(chances: np.ndarray, exposure: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the chance of an amount above 0, and the factor on its size, from the chance at 1.

    Events come at a steady rate, so the chance of none is raised to the power of the exposure. The
    size takes up the rest, so that the mean is proportional to it.
    """
    exposed = -np.expm1(exposure * np.log1p(-np.minimum(chances, 1 - _LEAST_CHANCE)))
    factors = np.divide(exposure * chances, exposed, out=np.ones_like(exposed), where=exposed > 0)
    return exposed, factors
