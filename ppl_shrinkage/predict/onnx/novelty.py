"""The variance that a row gains from lying where no training row did: see `tables/novelty.py`."""

from typing import Any, NamedTuple

import numpy as np

from ppl_shrinkage.predict.onnx.tensor import as_tensor
from ppl_shrinkage.tables.novelty import LAGS, Novelty


class Excess(NamedTuple):
    """Variances of the network's outputs. Each is 0, or has shape (rows, targets)."""

    of_distance: Any = 0.0
    of_levels: Any = 0.0

    @property
    def variance(self) -> Any:
        return self.of_distance + self.of_levels


def excess_of(measures: Any, read: list[int], novelty: Novelty | None) -> Excess:
    """Judge the measures of the columns at the positions `read`."""
    if novelty is None:
        return Excess()
    of_distance = of_levels = 0.0
    if len(novelty.gap_columns):
        of_distance = _of_distance(measures[np.searchsorted(read, novelty.gap_columns)].T, novelty)
    effects = zip(novelty.level_columns, novelty.levels, novelty.level_variances, strict=True)
    for column, levels, variance in effects:
        values = measures[read.index(column)]
        is_known = np.isin(np.where(np.isnan(values), np.inf, values), levels)
        of_levels = of_levels + ~is_known[:, None] * variance
    return Excess(of_distance, of_levels)


def _of_distance(values: Any, novelty: Novelty) -> Any:
    """`values` has shape (rows, gaps)."""
    starts, stops = novelty.gap_starts, novelty.gap_stops
    is_inside = (starts < values) & (values < stops)
    distances = np.where(is_inside, np.minimum(values - starts, stops - values), 0)
    lags = np.minimum(distances / novelty.gap_lags, 1e50)
    before = np.floor(np.minimum(lags, LAGS - 1))

    gaps, _, targets = novelty.gap_changes.shape
    table = as_tensor(values.graph, novelty.gap_changes.reshape(-1, targets))
    places = before.astype(np.int64) + (LAGS + 1) * np.arange(gaps)
    low, high = table[places], table[places + 1]
    lags, before = lags[..., None], before[..., None]
    changes = np.where(lags < LAGS, low + (lags - before) * (high - low), high * lags / LAGS)
    return (changes**2).sum(axis=1)
