"""Standardising numbers so that a few wild ones do no harm, and warning of such numbers."""

import re
import warnings
from dataclasses import dataclass

import numpy as np

# A column whose spread is below this share of its size differs only by rounding.
_ROUNDING = 8 * np.finfo(float).eps
# Keeps absurd inputs, far outside anything seen in training, finite in float32.
_FARTHEST = 1e6
# A value is wild if it lies outside the central 98% of its column by this many times their range.
_WILD_DISTANCE = 5
_FEWEST_ROWS_TO_CLIP = 20
_FEWEST_REPEATS, _FEWEST_OTHERS, _MOST_CODES = 3, 5, 3
_GAP_IN_STEPS = 10
# As in -9.5, 97, 888.8, and the largest integers of 8 and 16 bits. A highest dose such as 12.5, or
# a largest size such as 64000, is repeated and far from the rest too.
_LIKE_A_CODE = re.compile(r"-.*|9\d*|(\d)\.?\1.*|127|255|32767|65535")


def warn_of_a_code(numbers: np.ndarray, name: object) -> None:
    """Warn of a repeated number far from the rest, such as -200 or -9.99: it may mean "unknown"."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= _FEWEST_OTHERS:
        return
    is_repeated = (counts >= _FEWEST_REPEATS) & (values != 0)
    # The other end may hold a code too, and one end may hold several, as in -99 and -98.
    most = min(_MOST_CODES, len(values) - _FEWEST_OTHERS)
    for order in (np.arange(len(values)), np.arange(len(values))[::-1]):
        for count in range(1, most + 1):
            codes, rest = order[:count], values[order[count:-1]]
            if not is_repeated[codes].all() or (count > 1 and len(rest) < _FEWEST_OTHERS):
                break
            if _stands_apart(values[codes[-1]], rest, is_alone=count == 1):
                for at in codes:
                    warnings.warn(
                        f"Column {name!r} has the value {_typed(values[at])} in {counts[at]:,} "
                        "rows, far from its other values. If that is a code for a missing value, "
                        f"replace it with NaN (--na {_typed(values[at])}).",
                        stacklevel=2,
                    )
                break


def _stands_apart(code: float, rest: np.ndarray, is_alone: bool) -> bool:
    """`rest` starts with the value that is nearest to the code."""
    gap, width = abs(rest[0] - code), np.ptp(rest)
    if not _LIKE_A_CODE.fullmatch(_typed(code)):
        return bool(is_alone and code % 1 == 0 and gap > _WILD_DISTANCE * width)
    if gap > width or not is_alone:
        return bool(gap > width)
    is_only_negative = code < 0 <= rest.min()
    is_all_nines = set(_typed(code)) <= set("-9.") and gap > width / 4
    steps = gap / np.median(abs(np.diff(rest)))
    return bool((is_only_negative or is_all_nines) and steps > _GAP_IN_STEPS)


def _typed(number: float) -> str:
    """Spell a number as it was typed, even if it has been through single precision."""
    with np.errstate(over="ignore"):
        single = np.float32(number)
    return f"{float(str(single)) if number % 1 and float(single) == number else number:.15g}"


def winsorised(columns: np.ndarray) -> np.ndarray:
    """Clip the wild values of each column whose central 98% has any width."""
    if len(columns) < _FEWEST_ROWS_TO_CLIP:
        return columns
    low, high = (
        np.quantile(columns, 0.01, 0, method="higher"),
        np.quantile(columns, 0.99, 0, method="lower"),
    )
    margin = np.where(high > low, _WILD_DISTANCE * (high - low), np.inf)
    return np.clip(columns, low - margin, high + margin)


def standardised(values: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return float32. A constant column maps to 0, since the fit knows nothing of its effect."""
    varies = spread > 0
    standard = np.where(varies, (values - center) / np.where(varies, spread, 1), 0.0)
    return standard.clip(-_FARTHEST, _FARTHEST, out=standard).astype(np.float32)


@dataclass(frozen=True)
class Standardiser:
    """Each column's mean and standard deviation, in float64. A constant column's is exactly 0.

    Wild values are pulled in first, or one of them would squash the rest of its column to a point.
    """

    center: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, weights: np.ndarray | None = None) -> "Standardiser":
        columns = winsorised(columns)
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
        return standardised(columns, self.center, self.spread)

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return self.center + standard * self.unit


def weighted_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation. Unlike a scaling's, they keep any tail."""
    means = np.average(values, 0, weights)
    sizes = np.abs(values - means).max(axis=0) + np.finfo(float).tiny  # They keep squares finite.
    return means, sizes * np.sqrt(np.average(((values - means) / sizes) ** 2, 0, weights))
