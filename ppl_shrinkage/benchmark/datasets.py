"""Benchmark data sets, their standard splits, and the embedded Concrete table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

CONCRETE_TARGET = "compressive_strength"
CONCRETE_CREDIT = "I-Cheng Yeh, 1998; UCI Machine Learning Repository; CC BY 4.0"


@dataclass(frozen=True)
class Dataset:
    """Holds a whole table, and says how it is split into training and test rows."""

    name: str
    #: An array, or for a real table a DataFrame.
    x: Any
    #: Numbers, or text for classes.
    y: np.ndarray
    sha256: str
    splits: int = 20
    training_share: float = 0.9
    #: The largest number of training rows that a split uses, or None for all of them.
    most_rows: int | None = None

    def rows_of_split(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        *_, (train, test) = standard_splits(len(self.y), number + 1, self.training_share)
        return train[: self.most_rows], test


def load_concrete() -> tuple[pd.DataFrame, pd.Series]:
    """Load the inputs, and the compressive strength in MPa, of 1,030 concrete samples."""
    package = Path(__file__).parents[1]
    # A wheel holds data/ inside the package; a checkout holds it beside it.
    folder = package / "data" if (package / "data").is_dir() else package.parent / "data"
    table = pd.read_csv(folder / "concrete.csv")
    return table.drop(columns=CONCRETE_TARGET), table[CONCRETE_TARGET]


def standard_splits(
    rows: int, count: int, share: float = 0.9
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the training and test indices of Gal and Ghahramani's first `count` splits."""
    rng = np.random.RandomState(1)
    for _ in range(count):
        order = rng.permutation(rows)
        yield order[: round(share * rows)], order[round(share * rows) :]
