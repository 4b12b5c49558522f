"""Finding rows that are copies of another, as after a bad join or oversampling.

A copy is no new evidence, and would leak between training rows and left-out ones. But where the
columns take few values, rows coincide by chance, and each one counts.
"""

import numpy as np
import pandas as pd

_FEWEST_DISTINCT_ROWS = 30
# Rows are copies if so many times more coincide than chance explains, and their own chance is low.
_EXCESS, _MOST_CHANCE = 3.0, 0.5


def copy_numbers(columns: list[np.ndarray]) -> np.ndarray:
    """Number the rows from 0, so that only copies of one row share a number."""
    codes = [pd.factorize(column, use_na_sentinel=False)[0] for column in columns]
    rng = np.random.default_rng(0)
    tags = [rng.integers(2**64, size=each.max() + 1, dtype=np.uint64) for each in codes]
    # A sum of random tags tells rows apart, and a column is taken out of it by subtraction.
    sums = np.zeros(len(codes[0]), np.uint64)
    for tag, each in zip(tags, codes, strict=True):
        sums += tag[each]
    _, firsts, numbers, counts = np.unique(sums, True, True, True)
    if len(firsts) == len(sums) or len(firsts) < _FEWEST_DISTINCT_ROWS:
        return np.arange(len(sums))

    # Correlated columns coincide more often than independent ones. Rows that differ in only one
    # column show by how much.
    if_independent, from_neighbours = np.full(len(firsts), float(len(sums))), np.zeros(len(firsts))
    for tag, each in zip(tags, codes, strict=True):
        share = (np.bincount(each)[each[firsts]] - counts) / (len(sums) - counts)
        if_independent *= share
        others = pd.factorize(sums[firsts] - tag[each[firsts]])[0]
        from_neighbours += (np.bincount(others)[others] - 1) * share / np.maximum(1 - share, 1e-9)
    chances = -np.expm1(-np.maximum(if_independent, from_neighbours))
    if np.sum(counts > 1) <= _EXCESS * chances.sum():
        return np.arange(len(sums))
    is_natural = chances[numbers] > _MOST_CHANCE
    return pd.factorize(np.where(is_natural, -1 - np.arange(len(sums)), numbers))[0]
