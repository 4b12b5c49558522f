"""A target that is a count. The network sees it as it is, and the calibration is of its rate."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special, stats

from ppl_shrinkage.estimators.targets.base import LeftOut
from ppl_shrinkage.estimators.targets.numbers import NumberTarget
from ppl_shrinkage.estimators.targets.student_t import StudentTMixture
from ppl_shrinkage.estimators.targets.ties import places_among_ties
from ppl_shrinkage.model.likelihoods.counts import NegativeBinomialLikelihood
from ppl_shrinkage.tables.scaling import Standardiser

#: Float32 holds every whole number up to here.
LARGEST_COUNT = 2**24
_LEAST_MEAN, _CONCENTRATIONS = 1e-12, (1e-6, 1e9)


@dataclass(frozen=True)
class CountPredictive:
    """Poisson counts, at gamma rates with the means and spreads of the components of `rates`."""

    rates: StudentTMixture

    @property
    def mean(self) -> np.ndarray:
        return self.rates.mean

    @property
    def epistemic_variance(self) -> np.ndarray:
        return self.rates.epistemic_variance

    @property
    def aleatoric_variance(self) -> np.ndarray:
        return self.rates.aleatoric_variance + self.mean

    def sample(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.integers(len(self.rates.location), size=draws)
        return rng.negative_binomial(*(values[chosen] for values in self._parameters))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        r, p = self._parameters
        logs = r * np.log(p) + special.xlog1py(y, -p) - np.log(r + y) - special.betaln(r, y + 1)
        return self.rates.log_average(logs[..., 0])

    def below(self, y: np.ndarray) -> np.ndarray:
        return places_among_ties(self._at_most(y - 1), self._at_most(y))

    def quantile(self, probability: float) -> np.ndarray:
        by_component = stats.nbinom.ppf(probability, *self._parameters)
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        while np.any((middle := (low + high) // 2) < high):
            is_enough = (self._at_most(middle) >= probability) | (low >= high)
            low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
        return high

    def _at_most(self, y: np.ndarray) -> np.ndarray:
        return stats.nbinom.cdf(y, *self._parameters).mean(axis=0)

    @property
    def _parameters(self) -> tuple[np.ndarray, np.ndarray]:
        """SciPy's, whose p would round to 1 if the concentration dwarfed the mean."""
        mean = self.rates.location.clip(_LEAST_MEAN, LARGEST_COUNT**2)
        concentration = np.clip((mean / (self.rates.scale + _LEAST_MEAN)) ** 2, *_CONCENTRATIONS)
        concentration = np.minimum(concentration, mean / _LEAST_MEAN)
        return concentration, concentration / (concentration + mean)


@dataclass(frozen=True)
class CountTarget(NumberTarget):
    #: Of the training counts.
    std: float
    has_heavy_tails: ClassVar[bool] = False
    is_latent: ClassVar[bool] = True

    @classmethod
    def of(
        cls, names: list[str], likelihood: Any, numbers: np.ndarray, weights: np.ndarray
    ) -> Self:
        found = Standardiser.of(numbers, weights)
        if likelihood == NegativeBinomialLikelihood(likelihood.noise) and found.center.item():
            # Round numbers let like tables share compiled code.
            sizes = np.r_[found.center, found.center + found.spread]
            typical, linear_from = (2 ** np.log2(sizes).round()).tolist()
            likelihood = replace(likelihood, typical=typical, linear_from=linear_from)
        return cls(names, likelihood, Standardiser(np.zeros(1), np.ones(1)), found.spread.item())

    @classmethod
    def impossible(cls, likelihood: Any, numbers: np.ndarray) -> tuple[np.ndarray, str]:
        return numbers != _nearest_counts(numbers), (
            f"A count is a whole number from 0 to {LARGEST_COUNT:,}. Correct it, or use another "
            "likelihood."
        )

    def nearest_possible(self, numbers: np.ndarray) -> np.ndarray:
        return _nearest_counts(numbers)

    def for_training(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(np.float32)

    @property
    def users_likelihood(self) -> Any:
        return self.likelihood

    @property
    def response_unit(self) -> float:
        return self.std or 1.0

    def outcome(self, predictive: StudentTMixture) -> CountPredictive:
        return CountPredictive(predictive)

    def least_variance(self, left_out: LeftOut) -> float:
        return 0.0

    def is_worse_than_a_constant(self, predicted: np.ndarray, y: np.ndarray) -> bool:
        standard = ((values - y.mean()) / self.response_unit for values in (predicted, y))
        return super().is_worse_than_a_constant(*standard)

    def expected(self, *functions: np.ndarray) -> np.ndarray:
        return functions[0].clip(min=0)


def _nearest_counts(numbers: np.ndarray) -> np.ndarray:
    return numbers.round().clip(0, LARGEST_COUNT)
