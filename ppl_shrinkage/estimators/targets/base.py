"""What every kind of target provides. Unless a method says otherwise, values are encoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.export import Export
from ppl_shrinkage.analysis.forecasts import Forecast
from ppl_shrinkage.model.likelihoods.base import Likelihood

#: The likelihood's `parameter_sites`, each of shape (members, draws, rows, outputs).
Draws = tuple[np.ndarray, ...]
#: All that calibration reads of the draws: arrays with the rows on the first axis.
Summary = tuple[np.ndarray, ...]
#: The positions of some rows, and their predictive. Together they hold each row once.
Blocks = Iterable[tuple[np.ndarray, Any]]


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
    #: The most that a calibration may stretch the members' doubt about their weights.
    most_weight_factor: float = np.inf

    def mean(self, by_row: np.ndarray) -> Any:
        return np.average(by_row, axis=0, weights=self.weights)


class Calibration(ABC):
    """The way from a fit's draws to what it predicts. One that was not fitted mixes them all."""

    @abstractmethod
    def predictive(self, draws: Draws) -> Any:
        """The distribution of each row, with `mean`, `sample` and `log_density`."""

    @abstractmethod
    def functions(self, draws: Draws, usual: Draws) -> Draws:
        """The arguments of `Target.expected`, adjusted as the `usual` draws' predictive is."""


@dataclass(frozen=True)
class Target(ABC):
    names: list[str]
    #: The network's, so in encoded units.
    likelihood: Likelihood

    @abstractmethod
    def observed(self, frame: pd.DataFrame) -> np.ndarray:
        """Targets to score, of shape (rows, targets): numbers in the user's units, or classes."""

    def encode(self, observed: np.ndarray) -> np.ndarray:
        return observed

    def restore(self, y: np.ndarray) -> np.ndarray:
        """From encoded values, of shape (..., rows, targets), to those of `observed`."""
        return y

    def outcome(self, predictive: Any) -> Any:
        """The target's distribution, given a calibration's, which may be of a hidden number."""
        return predictive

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

    @property
    def users_likelihood(self) -> Likelihood:
        return self.likelihood

    @property
    def response_unit(self) -> float:
        """The target's standard deviation in encoded units, or 1 for classes."""
        return 1.0

    @abstractmethod
    def explained(self, predictive: Any) -> np.ndarray:
        """What `explain` shares among the columns: shape (rows, numbers)."""

    @abstractmethod
    def expected(self, *functions: np.ndarray) -> np.ndarray:
        """The mean targets or the class probabilities, with the outputs on the last axis."""

    @abstractmethod
    def expected_labels(self) -> tuple[str, list[str]]:
        """What those numbers are, as in "Average", and the name of each."""

    def log_density(self, predictive: Any, observed: np.ndarray) -> np.ndarray:
        return predictive.log_density(observed)

    @abstractmethod
    def prediction_table(self, predictive: Any, coverage: float) -> pd.DataFrame:
        """What `ppl-shrinkage predict` writes."""

    @abstractmethod
    def forecast(self, blocks: Blocks, observed: np.ndarray) -> Forecast: ...

    @abstractmethod
    def translate(self, export: Export, y: np.ndarray) -> None:
        """Put an export into the user's units and labels."""


class Candidate(NamedTuple):
    """A way to model the training targets."""

    target: Target
    #: Those targets, encoded.
    y: np.ndarray
    #: In standard errors, how far its CRPS must lie below the first candidate's; may be negative.
    margin: float = 0.0
    #: Whether it is tried only at the end, and only if the left-out errors have another shape.
    is_last_resort: bool = False
    #: A warning for the user, should it be the one.
    caveat: str = ""


def in_order(blocks: Blocks, read: Callable[[np.ndarray, Any], Summary]) -> list[np.ndarray]:
    """Each array that `read` makes of the blocks, joined in the order of the rows."""
    found = ((rows, *read(rows, predictive)) for rows, predictive in blocks)
    rows, *arrays = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(rows, kind="stable")
    return [array[order] for array in arrays]
