"""Numbers that are probably mistakes, though nothing forbids them."""

import warnings

import numpy as np

_FEWEST_REPEATS, _FEWEST_OTHERS = 3, 5
_GAP_IN_STEPS = 10


def warn_of_a_code(numbers: np.ndarray, name: object) -> None:
    """A repeated whole number far from the rest, such as -200, mostly stands for "unknown"."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= _FEWEST_OTHERS:
        return
    # The other end may be a code too.
    low, high = values[1], values[-2]
    for end, gap in ((0, low - values[0]), (-1, values[-1] - high)):
        code = values[end]
        if counts[end] < _FEWEST_REPEATS or code % 1 or not code:
            continue
        is_only_negative = code < 0 <= low and gap > _GAP_IN_STEPS * np.median(np.diff(values))
        if gap > high - low or is_only_negative:
            warnings.warn(
                f"Column {name!r} has the value {code:.15g} in {counts[end]:,} rows, far from its "
                "other values. If that is a code for a missing value, replace it with NaN "
                f"(--na {code:.15g}).",
                stacklevel=2,
            )
