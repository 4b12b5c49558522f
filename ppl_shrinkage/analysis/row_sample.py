"""Means over rows that have weights and may come in groups, with their sampling errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special


@dataclass(frozen=True)
class RowSample:
    weights: np.ndarray
    #: Rows that share a number are not independent.
    groups: np.ndarray

    @classmethod
    def independent(cls, rows: int) -> "RowSample":
        return cls(np.ones(rows), np.arange(rows))

    def take(self, rows: np.ndarray) -> "RowSample":
        return RowSample(self.weights[rows], self.groups[rows])

    def mean(self, values: np.ndarray) -> float:
        return float(values @ self._shares)

    def error(self, values: np.ndarray) -> float:
        """The standard error of `mean`, as the values themselves show it."""
        by_group = np.bincount(self._numbers, (values - self.mean(values)) * self._shares)
        return float(np.sqrt(by_group @ by_group))

    def stated_error(self, variances: np.ndarray) -> float:
        """The standard error of `mean`, if the values were independent with these variances."""
        return float(np.sqrt(variances @ self._shares**2))

    def errors_for(self, chance: float, most_freedom: float = np.inf) -> float:
        """How many standard errors a mean lies above the truth with this chance."""
        return float(-special.stdtrit(max(1, min(self._numbers.max(), most_freedom)), chance))

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.unique(self.groups, return_inverse=True)[1]
