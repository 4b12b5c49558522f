"""Standardising numbers so that a few wild ones do no harm."""

from dataclasses import dataclass

import numpy as np

# A column whose spread is below this share of its size differs only by rounding.
_ROUNDING = 8 * np.finfo(float).eps
# Keeps absurd inputs, far outside anything seen in training, finite in float32.
_FARTHEST = 1e6
_FENCE = 5
_FEWEST_ROWS_TO_TAME = 20


def describe_wild_values(columns: np.ndarray, names: list[str]) -> str | None:
    """A sentence on the values that lie far from all the rest, if any do."""
    wild = np.argwhere(_tamed(columns) != columns)
    if len(wild) == 0:
        return None
    row, column = wild[0]
    return (
        f"{len(wild)} value(s) lie far from all the rest, such as {names[column]} = "
        f"{columns[row, column]:g} in data row {row} (counted from 0)."
    )


def _tamed(columns: np.ndarray) -> np.ndarray:
    """Clipped to fences far outside the central 98% of each column, where that has any width."""
    if len(columns) < _FEWEST_ROWS_TO_TAME:
        return columns
    low, high = (
        np.quantile(columns, 0.01, 0, method="higher"),
        np.quantile(columns, 0.99, 0, method="lower"),
    )
    margin = np.where(high > low, _FENCE * (high - low), np.inf)
    return np.clip(columns, low - margin, high + margin)


@dataclass(frozen=True)
class Standardiser:
    """Each column's mean and standard deviation, in float64. A constant column's is exactly 0.

    Wild values are pulled in first, or one of them would squash the rest of its column to a point.
    """

    center: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, weights: np.ndarray | None = None) -> "Standardiser":
        columns = _tamed(columns)
        # In units of the largest value, no square overflows or underflows.
        size = np.abs(columns).max(axis=0)
        size[size == 0] = 1.0
        relative = columns / size
        is_constant = np.ptp(relative, axis=0) <= _ROUNDING
        mean = np.average(relative, 0, weights)
        std = np.sqrt(np.average((relative - mean) ** 2, 0, weights))
        return cls(
            np.where(is_constant, columns[0], mean * size), np.where(is_constant, 0.0, std * size)
        )

    @property
    def unit(self) -> np.ndarray:
        """What one standardised unit is worth. A constant's is tiny, so densities stay finite."""
        return np.where(self.spread > 0, self.spread, 1e-9 * np.maximum(np.abs(self.center), 1))

    def apply(self, columns: np.ndarray) -> np.ndarray:
        """A column that was constant maps to 0, since the fit knows nothing of its effect."""
        standard = np.where(self.spread > 0, (columns - self.center) / self.unit, 0.0)
        return np.clip(standard, -_FARTHEST, _FARTHEST).astype(np.float32)

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return self.center + standard * self.unit
