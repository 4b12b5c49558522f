"""What every kind of target provides. Unless a method says otherwise, values are encoded."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.export import Export
from ppl_shrinkage.analysis.forecasts import Forecast
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.storage.codec import Saved

#: The likelihood's `parameter_sites`, each of shape (members, draws, rows, outputs).
Draws = tuple[np.ndarray, ...]
#: All that calibration reads of the draws: arrays with the rows on the first axis.
Summary = tuple[np.ndarray, ...]


class RowOverflowError(ValueError):
    def __init__(self, row: Any, word: Any = "row") -> None:
        super().__init__(row, word)
        self.row, self.word = row, word

    def __str__(self) -> str:
        return (
            f"In {self.word} {self.row}: A prediction overflows, as that row lies far outside the "
            "training data. Check its values and their units."
        )


class LeftOut(NamedTuple):
    """Rows, and what single members that left them out say of them."""

    summary: Summary
    y: np.ndarray
    weights: np.ndarray
    #: The variance that averaging the members removes from the first of the draws' arrays.
    luck: np.ndarray

    def mean(self, by_row: np.ndarray) -> Any:
        return np.average(by_row, axis=0, weights=self.weights)


class Calibration(Saved, ABC):
    """The way from a fit's draws to what it predicts. One that was not fitted mixes them all."""

    @abstractmethod
    def predictive(self, draws: Draws) -> Any:
        """The distribution of each row, with `mean`, `sample` and `log_density`."""

    @abstractmethod
    def functions(self, draws: Draws, usual: Draws) -> Draws:
        """The arguments of `Target.expected`, adjusted as the `usual` draws' predictive is."""


@dataclass(frozen=True)
class Target(Saved, ABC):
    names: list[str]
    #: The network's, so in encoded units.
    likelihood: Likelihood

    @abstractmethod
    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Shape (rows, targets)."""

    # What the recipe asks

    @abstractmethod
    def uncalibrated(self) -> Calibration: ...

    @property
    def can_be_calibrated(self) -> bool:
        return True

    @abstractmethod
    def summarise(self, draws: Draws) -> Summary: ...

    @abstractmethod
    def calibrate(self, left_out: LeftOut) -> Calibration: ...

    @abstractmethod
    def trial_cost(self, left_out: LeftOut) -> float:
        """How badly the calibrated ensemble would predict those rows, in nats a row.

        Scored alone, varied members would lose even where their mean is the best.
        """

    @abstractmethod
    def row_loss(self, responses: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A proper score that no single row can dominate, of responses (..., rows, numbers)."""

    @abstractmethod
    def design(self, y: np.ndarray) -> np.ndarray:
        """Columns that stand for the targets in a test of association."""

    def strata(self, y: np.ndarray) -> np.ndarray:
        """What the folds should share out evenly."""
        return np.zeros(len(y))

    def is_worse_than_a_constant(self, predicted: np.ndarray, y: np.ndarray) -> bool:
        return False

    # What the user gets, in their own units

    @abstractmethod
    def expected(self, *functions: np.ndarray) -> np.ndarray:
        """The mean targets or the class probabilities, with the outputs on the last axis."""

    @abstractmethod
    def expected_labels(self) -> tuple[str, list[str]]:
        """What those numbers are, as in "Average", and the name of each."""

    def log_density(self, predictive: Any, y: np.ndarray) -> np.ndarray:
        return predictive.log_density(y)

    @abstractmethod
    def prediction_table(self, predictive: Any, coverage: float) -> pd.DataFrame:
        """What `ppl-shrinkage predict` writes."""

    @abstractmethod
    def forecast(self, blocks: Iterable[tuple[slice, Any]], y: np.ndarray) -> Forecast:
        """From each block's rows and predictive."""

    @abstractmethod
    def translate(self, export: Export, y: np.ndarray) -> None:
        """Put an export into the user's units and labels."""
