"""The variance that a row gains from lying where no training row did.

A network's own uncertainty stops growing where its inputs are clipped, and a variational one is
sure of itself even between two clusters. So two terms are added, whatever fitted the network:

- A number outside its column's range, or in a gap within it, gains the variogram of that column's
  effect: the mean squared change in the output over such a distance. A trend then stays inside
  its interval at any distance, though the prediction levels off.
- A label or an id without a dummy of its own gains the variance of that column's random effect.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ppl_shrinkage.tables.privacy import FEWEST_ROWS, microaggregated

#: The variogram is known at 1, 2, ... this many lags, which reach half across a column's range.
#: Beyond, its root grows in proportion to the distance.
LAGS = 8
_LEAST_GAP_IN_LAGS = 2


class Variograms(NamedTuple):
    #: The positions of some columns of numbers.
    columns: np.ndarray
    #: The length of a lag, in each one's own measure.
    lags: np.ndarray
    #: The root of the variogram in each half of each range, in shape (columns, 2, LAGS, targets).
    changes: np.ndarray


class RandomEffect(NamedTuple):
    #: The sorted measures that have an effect of their own. Infinity stands for NaN.
    levels: np.ndarray
    #: Shape (targets,).
    variance: np.ndarray


class Excess(NamedTuple):
    """What some rows gain."""

    #: Variances of the network's outputs, with shape (rows, targets).
    of_distance: np.ndarray
    of_levels: np.ndarray
    #: Whether each cell is out of range, and whether it is a new level: shape (rows, columns).
    is_outside: np.ndarray
    is_new_level: np.ndarray

    @property
    def variance(self) -> np.ndarray:
        return self.of_distance + self.of_levels

    def take(self, rows: np.ndarray) -> "Excess":
        return Excess(*(values[rows] for values in self))


@dataclass(frozen=True, eq=False)
class Novelty:
    #: Each gap is an interval of one column that held no training row. The outer ones have no end.
    gap_columns: np.ndarray
    gap_starts: np.ndarray
    gap_stops: np.ndarray
    gap_lags: np.ndarray
    #: Shape (gaps, LAGS + 1, targets), from a distance of 0.
    gap_changes: np.ndarray
    #: These three have an entry for each column with a random effect.
    level_columns: np.ndarray
    levels: list[np.ndarray]
    level_variances: np.ndarray

    @classmethod
    def of(
        cls, measures: np.ndarray, variograms: Variograms, effects: Mapping[int, RandomEffect]
    ) -> Self:
        """Find the gaps and the levels of training measures, of shape (columns, rows)."""
        gaps = list(map(_gaps, measures[variograms.columns], variograms.lags))
        owners = np.repeat(np.arange(len(gaps)), list(map(len, gaps))).astype(int)
        starts, stops, heights = np.concatenate([np.zeros((0, 3)), *gaps]).T
        lower, upper = variograms.changes[owners].swapaxes(0, 1)
        changes = np.pad(lower + heights[:, None, None] * (upper - lower), [(0, 0), (1, 0), (0, 0)])
        levels = [
            np.intersect1d(effect.levels, _without_nan(measures[at]))
            for at, effect in effects.items()
        ]
        variances = np.reshape(
            [effect.variance for effect in effects.values()], (-1, changes.shape[2])
        )
        return cls(
            variograms.columns[owners],
            starts,
            stops,
            variograms.lags[owners],
            changes,
            np.array(list(effects), int),
            levels,
            variances,
        )

    def of_columns(self, columns: list[int]) -> Self:
        """Return a copy that holds nothing of any other column."""
        gaps, effects = (np.isin(each, columns) for each in (self.gap_columns, self.level_columns))
        of_gaps = {k: values[gaps] for k, values in vars(self).items() if k.startswith("gap_")}
        return replace(
            self,
            **of_gaps,
            level_columns=self.level_columns[effects],
            levels=[self.levels[at] for at in np.flatnonzero(effects)],
            level_variances=self.level_variances[effects],
        )

    def excess(self, measures: np.ndarray) -> Excess:
        """Judge measures of shape (columns, rows)."""
        of_distance, of_levels = np.zeros((2, measures.shape[1], self.gap_changes.shape[2]))
        is_outside, is_new_level = np.zeros((2, *measures.T.shape), bool)

        values, starts, stops = measures[self.gap_columns].T, self.gap_starts, self.gap_stops
        rows, gaps = np.nonzero((starts < values) & (values < stops))
        if len(rows):
            inside = values[rows, gaps]
            distances = np.minimum(inside - starts[gaps], stops[gaps] - inside)
            np.add.at(of_distance, rows, self._changes(gaps, distances) ** 2)
            is_outside[rows, self.gap_columns[gaps]] = True

        for at, levels, values in zip(
            self.level_columns, self.levels, _without_nan(measures[self.level_columns]), strict=True
        ):
            is_new_level[:, at] = levels.searchsorted(values) == levels.searchsorted(
                values, "right"
            )
        for at in np.flatnonzero(is_new_level[:, self.level_columns].any(axis=0)):
            of_levels[is_new_level[:, self.level_columns[at]]] += self.level_variances[at]
        return Excess(of_distance, of_levels, is_outside, is_new_level)

    def _changes(self, gaps: np.ndarray, distances: np.ndarray) -> np.ndarray:
        # The limit keeps the square of an absurd distance finite.
        lags = np.minimum(distances / self.gap_lags[gaps], 1e50)[:, None]
        before = np.minimum(lags, LAGS - 1).astype(int)
        low, high = (self.gap_changes[gaps, before[:, 0] + step] for step in (0, 1))
        return np.where(lags < LAGS, low + (lags - before) * (high - low), high * lags / LAGS)


def _gaps(values: np.ndarray, lag: float) -> np.ndarray:
    """Return each gap's start, its stop, and its place from 0 to 1 along the range.

    No end is a value that few rows have.
    """
    ordered = np.sort(values[~np.isnan(values)])
    if len(ordered) < FEWEST_ROWS:
        return np.zeros((0, 3))
    # Clusters are averaged apart, or a mean across a gap would land within it.
    cuts = [0]
    for cut in np.flatnonzero(np.diff(ordered) > _LEAST_GAP_IN_LAGS * lag) + 1:
        if min(cut - cuts[-1], len(ordered) - cut) >= FEWEST_ROWS:
            cuts.append(int(cut))
    known = np.concatenate([microaggregated(each) for each in np.split(ordered, cuts[1:])])
    ends = np.r_[-np.inf, known, np.inf]
    wide = np.flatnonzero(np.diff(ends) > _LEAST_GAP_IN_LAGS * lag)
    places = np.interp(ends[wide] / 2 + ends[wide + 1] / 2, known[[0, -1]], [0, 1])
    return np.column_stack([ends[wide], ends[wide + 1], places])


def _without_nan(measures: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(measures), np.inf, measures)
