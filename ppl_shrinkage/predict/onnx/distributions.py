"""The means and quantiles of the predictive distributions, on tensors."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ppl_shrinkage.predict.distributions import (
    NegativeBinomialMixture,
    StudentTMixture,
)
from ppl_shrinkage.predict.hurdle import _LEAST_CHANCE, HurdleMixture
from ppl_shrinkage.predict.onnx.control import bisect
from ppl_shrinkage.predict.onnx.special import beta_cdf, gamma_cdf, t_cdf

_BISECTIONS = 40
# An amount's logarithm is sought this far below its highest, to about one part in a million.
_RANGE_OF_LOGS, _BISECTIONS_OF_LOGS = 50.0, 26


class Mixture(StudentTMixture):
    @classmethod
    def of(cls, location: Any, scale: Any, df: Any, weights: Any = None) -> Self:
        """A graph does not split the variance into its two kinds."""
        dfs, unknown = np.full(location.shape[-1], df), np.array(np.nan)
        return cls(location, scale, dfs, unknown, unknown, weights)

    def average(self, values: Any) -> Any:
        """The components lie along the axis before the rows."""
        return values.mean(axis=-3) if self.weights is None else (self.weights * values).sum(-3)

    def times(self, factors: Any) -> Self:
        return replace(self, location=factors * self.location, scale=factors * self.scale)

    def _solve(self, levels: np.ndarray, by_component: Any) -> Any:
        (df,) = set(self.df.tolist())

        def is_enough(values: Any) -> Any:
            return self.average(t_cdf(df, (values[:, None] - self.location) / self.scale)) >= levels

        return bisect(is_enough, by_component.min(axis=0), by_component.max(axis=0), _BISECTIONS)


class Counts(NegativeBinomialMixture):
    def quantiles(self, levels: np.ndarray) -> Any:
        r, p = (values[:, None] for values in self._parameters)
        mean, levels = r * (1 - p) / p, levels[:, None, None]
        low, high = _cantelli_bounds(mean, np.sqrt(mean / p), levels)
        low, high = np.floor(low.clip(0, 2.0**52)), np.ceil(high.clip(max=2.0**52))

        def is_enough(values: Any) -> Any:
            return beta_cdf(r, np.floor(values) + 1, p / (1 - p)).mean(axis=0) >= levels

        # These steps leave a bracket narrower than 1.
        steps = np.log((high - low).max() + 1) / np.log(2) + 2
        return np.floor(bisect(is_enough, low, high, steps.astype(np.int64)))


class Amounts(HurdleMixture):
    @property
    def mean(self) -> Any:
        return self._means.mean(axis=0)

    def exposed(self, exposure: Any) -> Self:
        chances = -np.expm1(exposure * np.log1p(-np.minimum(self.chances, 1 - _LEAST_CHANCE)))
        factors = np.where(chances > 0, exposure * self.chances / chances, 1)
        return type(self)(self.sizes.times(factors), chances)

    def quantiles(self, levels: np.ndarray) -> Any:
        concentration, rate, chances = (a[:, None] for a in (*self._gammas, self.chances))
        levels = levels[:, None, None]
        _, high = _cantelli_bounds(concentration / rate, np.sqrt(concentration) / rate, levels)

        def is_enough(logs: Any) -> Any:
            above = chances * (1 - gamma_cdf(concentration, rate * np.exp(logs)))
            return 1 - above.mean(axis=0) >= levels

        highest = np.log(high)
        logs = bisect(is_enough, highest - _RANGE_OF_LOGS, highest, _BISECTIONS_OF_LOGS)
        return np.where(1 - chances.mean(axis=0) >= levels, 0, np.exp(logs))


def _cantelli_bounds(mean: Any, std: Any, levels: np.ndarray) -> tuple[Any, Any]:
    """Bracket the quantiles of a mixture, given the moments of its components."""
    root_odds = np.sqrt(levels / (1 - levels))
    return (mean - std / root_odds).min(axis=0), (mean + std * root_odds).max(axis=0)
