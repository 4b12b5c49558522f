"""Targets that take the same value in many rows."""

import numpy as np

_LEAST_PILE, _FEWEST_IN_A_PILE = 0.03, 5
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def gap_between_ties(y: np.ndarray) -> float:
    """The median, over the rows whose value repeats, of the distance to the nearest other value.

    It is 0 where hardly any do.
    """
    values, counts = np.unique(y, return_counts=True)
    tied = counts * (counts > 1)
    if len(values) < 2 or tied.sum() < _LEAST_PILE * len(y):
        return 0.0
    gaps = np.r_[np.inf, np.diff(values), np.inf]
    return float(np.median(np.minimum(gaps[:-1], gaps[1:]).repeat(tied)))


def piled_bounds(y: np.ndarray) -> tuple[float | None, float | None]:
    """The lowest value and the highest, each if it is common, and no rarer than the next."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2:
        return None, None
    fewest = max(_FEWEST_IN_A_PILE, _LEAST_PILE * len(y))
    low, high = (
        float(values[end]) if counts[end] >= max(fewest, counts[inner]) else None
        for end, inner in ((0, 1), (-1, -2))
    )
    return low, high


def places_among_ties(under: np.ndarray, at_most: np.ndarray) -> np.ndarray:
    """Probabilities spread evenly between the two, and so uniform if the predictive is right."""
    return under + (at_most - under) * (np.arange(1, len(under) + 1)[:, None] * _GOLDEN_RATIO % 1)
