"""A kind of target that a user defines, by its distribution at a given mean and spread."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ppl_shrinkage.predict.distributions import StudentTMixture, ordered_mean
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.numbers import NumberTarget, scaling_of
from ppl_shrinkage.tables.scaling import Standardiser

# Training is in float32, which must hold the square of a target.
_LARGEST = 1e6
_BISECTIONS = 50


@dataclass(frozen=True)
class MatchedMixture:
    """Each component is of one `family`, with the mean and spread of a component of `moments`."""

    moments: StudentTMixture
    family: Callable[[np.ndarray, np.ndarray], Any]

    @property
    def mean(self) -> np.ndarray:
        return self.moments.mean

    @property
    def epistemic_variance(self) -> np.ndarray:
        return self.moments.epistemic_variance

    @property
    def aleatoric_variance(self) -> np.ndarray:
        return self.moments.aleatoric_variance

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.integers(len(self.moments.location), size=draws)
        location = self.moments.location[chosen]
        return self.family(location, self.moments.scale[chosen]).rvs(location.shape, rng)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.moments.log_average(self._components.logpdf(y)[..., 0])

    def at_most(self, y: np.ndarray) -> np.ndarray:
        return ordered_mean(self._components.cdf(y))

    def pit(self, y: np.ndarray) -> np.ndarray:
        return self.at_most(y)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.stack([self._quantile(level) for level in levels])

    def _quantile(self, level: float) -> np.ndarray:
        """A mixture's quantile lies between its components', and is found by bisection."""
        by_component = self._components.ppf(level)
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        for _ in range(_BISECTIONS if len(by_component) > 1 else 0):
            is_enough = self.at_most(middle := (low + high) / 2) >= level
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return low

    @property
    def _components(self) -> Any:
        return self.family(self.moments.location, self.moments.scale)


@dataclass(frozen=True)
class MomentTarget(NumberTarget):
    """Base class for a continuous target of your own: see `register_target`.

    A subclass gives `distribution`, and may set `support`. The network sees the target as it is.
    """

    #: The standard deviation of the training targets.
    std: float
    #: The open interval in which the targets lie.
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    has_heavy_tails: ClassVar[bool] = False
    is_latent: ClassVar[bool] = True
    has_rounding: ClassVar[bool] = False

    @abstractmethod
    def distribution(self, mean: np.ndarray, std: np.ndarray) -> Any:
        """Return a frozen SciPy distribution with these moments, or the nearest that exists."""

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, training: Observations, *, is_chosen: bool = False
    ) -> Self:
        unscaled, limits = Standardiser(np.zeros(1), np.ones(1)), np.array(cls.support)[:, None]
        return cls(names, likelihood, unscaled, scaling_of(training).unit.item(), limits=limits)

    @classmethod
    def impossible(cls, likelihood: Any, values: np.ndarray) -> tuple[np.ndarray, str]:
        low, high = np.clip(cls.support, -_LARGEST, _LARGEST)
        remedy = (
            f"{cls.__name__} lies strictly between {low:g} and {high:g}. Correct or rescale it."
        )
        return (values <= low) | (values >= high), remedy

    def outcome(self, latent: StudentTMixture) -> Any:
        return MatchedMixture(latent, self.distribution)

    def novelty_of(self, parameters: Parameters, variance: np.ndarray) -> np.ndarray:
        """The link is unknown, so a unit of the output is taken as one standard deviation."""
        return self.std**2 * variance

    @property
    def encoded_std(self) -> float:
        return self.std
