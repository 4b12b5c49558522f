"""Recognising a column that numbers the rows, whatever its name."""

import numpy as np

# Where chance would make this many pairs equal, it makes none once in a thousand times.
_LEAST_PAIRS_BY_CHANCE = 7.0


def are_serial_numbers(measures: np.ndarray) -> np.ndarray:
    """Mark whole numbers that never repeat, though they lie so densely that chance ones would.

    `measures` has the shape (columns, rows).
    """
    rows = measures.shape[1]
    pairs_by_chance = rows * (rows - 1) / 2 / (np.ptp(measures, axis=1) + 1)
    is_serial = pairs_by_chance > _LEAST_PAIRS_BY_CHANCE
    for at in np.flatnonzero(is_serial):
        is_serial[at] = np.all(measures[at] % 1 == 0) and len(np.unique(measures[at])) == rows
    return is_serial
