"""Ways to hold rows out: at random, by group, or the latest. Each also sets up a fit to match."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from ppl_shrinkage.estimators.splits import deal, group_numbers

_PERIODS, _SHARE_IN_A_PERIOD = 4, 0.1
# Errors that are near in time are alike, so only this many stretches count as independent.
_STRETCHES = 12


@dataclass(frozen=True)
class Holdout:
    """Rows are independent, and held out at random."""

    def describe(self) -> str:
        return "chosen at random"

    def fit_arguments(self, rows: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return an estimator's settings, and the keywords of its `fit`, for these rows."""
        return {}, {}

    def choose(self, strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return a mask of about this many rows."""
        return deal(strata, 1, Fraction(count, len(strata)), rng)[0]

    def take(self, rows: np.ndarray) -> Self:
        """Return the same way to hold out some of these rows, which are in ascending order."""
        return self

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        """Number these rows, so that those whose errors are not independent share a number."""
        return rows


@dataclass(frozen=True)
class GroupHoldout(Holdout):
    name: str
    #: The group of each row.
    groups: np.ndarray

    def describe(self) -> str:
        return f"whose values of {self.name} the fit never saw"

    def fit_arguments(self, rows: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {"groups": self.groups[rows]}

    def choose(self, strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        sizes = np.bincount(numbers := group_numbers(self.groups, len(self.groups)))
        order = rng.permutation(len(sizes))
        taken = 1 + np.argmin(np.abs(sizes[order].cumsum() - count))
        return np.isin(numbers, order[: min(taken, len(sizes) - 1)])

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, groups=self.groups[rows])

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        return self.groups[rows]


@dataclass(frozen=True)
class TimeHoldout(Holdout):
    name: str
    #: The time of each row, in ascending order.
    times: np.ndarray

    def describe(self) -> str:
        return f"with the latest values of {self.name}"

    def fit_arguments(self, rows: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        size = max(1, int(_SHARE_IN_A_PERIOD * len(rows)))
        return {"cv": TimeSeriesSplit(_PERIODS, test_size=size)}, {}

    def choose(self, strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.times > self.times[-count - 1]

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, times=self.times[rows])

    def clusters(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(len(rows)) * _STRETCHES // len(rows)
