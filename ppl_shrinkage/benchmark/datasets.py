"""The embedded table, and the standard splits of the UCI regression benchmark."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

CONCRETE_TARGET = "compressive_strength"
CONCRETE_CREDIT = "I-Cheng Yeh, 1998; UCI Machine Learning Repository; CC BY 4.0"


def load_concrete() -> tuple[pd.DataFrame, pd.Series]:
    """The inputs, and the compressive strength in MPa, of 1,030 concrete samples."""
    package = Path(__file__).parents[1]
    # A wheel holds data/ inside the package; a checkout holds it beside it.
    folder = package / "data" if (package / "data").is_dir() else package.parent / "data"
    table = pd.read_csv(folder / "concrete.csv")
    return table.drop(columns=CONCRETE_TARGET), table[CONCRETE_TARGET]


def standard_splits(rows: int, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training and test indices of Gal and Ghahramani's first `count` 90/10 splits."""
    rng = np.random.RandomState(1)
    for _ in range(count):
        order = rng.permutation(rows)
        yield order[: round(0.9 * rows)], order[round(0.9 * rows) :]
