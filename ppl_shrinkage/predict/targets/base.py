"""What every kind of target provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.predict.calibration.base import Calibration, FittedCalibration
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.qualifiers import UNQUALIFIED, Qualifiers
from ppl_shrinkage.tables.novelty import Excess


@dataclass(frozen=True)
class Observations:
    """All that is known of some rows' outcomes, in the user's units.

    It reaches a target whole, when it is fitted, encoded or scored.
    """

    #: Numbers or class numbers, of shape (rows, targets).
    values: np.ndarray
    #: How much each row counts, of shape (rows,).
    weights: np.ndarray
    qualifiers: Qualifiers = UNQUALIFIED

    @classmethod
    def of(cls, values: np.ndarray, qualifiers: Qualifiers = UNQUALIFIED) -> Self:
        return cls(values, np.ones(len(values)), qualifiers)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Target(ABC):
    """It encodes a user's targets for the network, and decodes the network's predictions."""

    names: list[str]
    #: The network's likelihood, which is in encoded units.
    likelihood: Likelihood
    #: What an ensemble fits on its out-of-fold rows.
    calibration: ClassVar[type[FittedCalibration]]

    @abstractmethod
    def read(self, frame: pd.DataFrame) -> Observations:
        """Read and check targets that are to be scored."""

    @abstractmethod
    def encode(self, observations: Observations) -> np.ndarray:
        """Return the network's `y`."""

    @abstractmethod
    def decode(self, y: np.ndarray) -> np.ndarray:
        """Turn encoded values, of shape (..., rows, targets), into those of `Observations`."""

    @abstractmethod
    def uncalibrated(self) -> Calibration:
        """Return the calibration that leaves the posterior predictive as it is."""

    @abstractmethod
    def predictive(self, distribution: Any) -> Any:
        """Put a calibration's distribution into the user's units.

        The result has `mean` and `log_density(observations)`, and in `encoded` the same
        distribution in the network's units.
        """

    def novelty_of(self, parameters: Parameters, variance: np.ndarray) -> np.ndarray:
        """Turn a variance of the network's output into one of the likelihood's first parameter."""
        return variance

    def widened(self, calibration: Calibration, parameters: Parameters, excess: Excess) -> Any:
        """Return the calibration's distribution for rows that are unlike the training rows."""
        return calibration.distribution(parameters, self.novelty_of(parameters, excess.variance))

    @property
    def users_likelihood(self) -> Likelihood:
        """The likelihood in the user's units."""
        return self.likelihood

    @property
    def encoded_std(self) -> float:
        """The encoded target's standard deviation, which is the unit of relevance."""
        return 1.0


class RowOverflowError(ValueError):
    def __init__(self, row: Any, word: Any = "row") -> None:
        super().__init__(row, word)
        self.row, self.word = row, word

    def __str__(self) -> str:
        return (
            f"In {self.word} {self.row}: A prediction overflows, as that row lies far outside the "
            "training data. Check its values and their units."
        )
