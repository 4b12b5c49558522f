"""Encoded training rows."""

from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    #: Shape (rows, inputs).
    x: np.ndarray
    #: Standardised targets or class numbers, of shape (rows, targets).
    y: np.ndarray
    #: With a mean of 1.
    weights: np.ndarray
    #: The fold of each row. Member i of an ensemble leaves out fold i.
    folds: np.ndarray
    #: Each row's position in the user's table.
    positions: np.ndarray
    #: Rows that share a number are not independent.
    groups: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(*(values[rows] for values in self))

    def at_most(self, count: int, rng: np.random.Generator) -> "Rows":
        """Chosen at random, and kept in order."""
        return self.take(np.sort(rng.permutation(len(self.x))[:count]))
