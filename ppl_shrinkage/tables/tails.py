"""Telling a wild target, such as a mistyped one, from the end of a long tail."""

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.cells import distinct, names_of_targets
from ppl_shrinkage.tables.scaling import winsorised

_MOST_SHARE_WILD, _SHARE_IN_THE_TAIL, _FEWEST_IN_THE_TAIL = 0.01, 0.1, 10
_MOST_NAMED, _FALSE_ALARM = 3, 0.02
# A tail leaves so wide a gap once in about e to this power.
_LEAST_SURPRISE = 7.0


def wild_values(values: np.ndarray) -> np.ndarray:
    """Mark the few values that lie far from the rest, beyond a gap that no Pareto tail explains.

    In such a tail, the i-th largest distance exceeds the next by a factor whose logarithm is
    exponential with mean ξ / i. The gaps further in estimate ξ (Hill, 1975).
    """
    is_far = winsorised(values[:, None])[:, 0] != values
    if not is_far.any():
        return is_far
    distances = np.abs(values - np.median(values))
    ordered = np.sort(distances[distances > 0])[::-1]
    gaps = np.arange(1, len(ordered)) * -np.diff(np.log(ordered))
    tail = max(_FEWEST_IN_THE_TAIL, int(_SHARE_IN_THE_TAIL * len(ordered)))
    for count in range(min(max(1, int(_MOST_SHARE_WILD * len(values))), len(gaps) - 1), 0, -1):
        gap, index = np.log(ordered[count - 1] / ordered[count]), gaps[count : count + tail].mean()
        if (
            gap > _LEAST_SURPRISE * index / np.sqrt(count)
            and is_far[distances >= ordered[count - 1]].all()
        ):
            return distances >= ordered[count - 1]
    return np.zeros(len(values), bool)


def are_explained(is_far: np.ndarray, table: pd.DataFrame) -> bool:
    """Whether some column sets these rows apart, as a rare flag or an extreme value would."""
    chances = [1.0]
    for _, column in table.items():
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
            shares = (
                np.mean(values >= values[is_far].min()),
                np.mean(values <= values[is_far].max()),
            )
            chances += [2 * share ** is_far.sum() for share in shares if share]
        elif len(set((codes := distinct(column)[0])[is_far])) == 1:
            chances.append(np.mean(codes == codes[is_far][0]) ** (is_far.sum() - 1))
    return min(chances) * table.shape[1] < _FALSE_ALARM


def describe_wild_values(is_wild: np.ndarray, values: np.ndarray, y: pd.DataFrame) -> str:
    """The first two have the shape of `y`."""
    names, word = names_of_targets(y), y.index.name or "row"
    examples = ", ".join(
        f"{names[column]} = {values[row, column]:g} in {word} {y.index[row]}"
        for row, column in np.argwhere(is_wild)[:_MOST_NAMED]
    )
    return (
        f"{is_wild.sum()} value(s) lie far from all the rest, such as {examples}. The fit leaves "
        "their rows out. Correct any errors; if they are real, keep them by naming a likelihood, "
        'such as likelihood="gaussian" (--likelihood gaussian).'
    )
