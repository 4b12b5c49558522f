"""The arithmetic from the columns' measures to their inputs, done for all columns at once.

A measure is one number for a cell: the number itself, a date's seconds, or a label's position. It
is NaN for a missing number and for an unknown label.
"""

from collections.abc import Sequence

import numpy as np

from ppl_shrinkage.tables.columns import Category, Column, Role
from ppl_shrinkage.tables.scaling import standardised

#: Standardising a rare flag would make it huge, so every flag gets the scale of an even one.
FLAG_HEIGHT = np.float32(2)


class InputLayout:
    """The parameters of some columns, as arrays. Measures have the shape (columns, rows)."""

    def __init__(self, columns: Sequence[Column]) -> None:
        inputs = [each for column in columns for each in column.inputs]
        counts = np.array([len(column.inputs) for column in columns], int)
        roles = np.array([each.role for each in inputs], object)
        shares = np.array([each.share for each in inputs], np.float32)
        self.width = len(inputs)
        self._column_of = np.repeat(np.arange(len(columns)), counts)
        self._first_inputs = np.cumsum(counts) - counts
        #: The inputs of a row in which no flag and no dummy is set.
        self._baseline = -FLAG_HEIGHT * shares

        self._values = np.flatnonzero(roles == Role.VALUE)
        numbers = [columns[at].number for at in self._column_of[self._values]]
        parameters = [(n.center, n.spread, n.median, n.core_spread or 0) for n in numbers if n]
        self._center, self._spread, median, core_spread = _as_columns(parameters, 4)
        self._heavy = np.flatnonzero(core_spread)
        self._median, self._core_spread = median[self._heavy], core_spread[self._heavy]

        self._flags = np.flatnonzero(roles == Role.MISSING)
        self._sines = np.flatnonzero(roles == Role.SINE)
        (self._periods,) = _as_columns([(inputs[at].period,) for at in self._sines], 1)
        self._categories = np.flatnonzero([isinstance(c, Category) for c in columns])
        self._dummy_counts = counts[self._categories, None]
        self._averages_unknown = np.array(
            [isinstance(c, Category) and not c.rare_count for c in columns], bool
        )

        #: Whether each column's unknown values are imputed, with shape (columns, 1).
        self.imputes = np.array(
            [not (isinstance(c, Category) and c.pools_unknown) for c in columns], bool
        )[:, None]
        self._had_gaps = np.isin(np.arange(len(columns)), self._column_of[self._flags])[:, None]
        limits = [c.number.limits if c.number else (-np.inf, np.inf) for c in columns]
        self._lowest, self._highest = _as_columns(limits, 2)

    def is_unknown(self, measures: np.ndarray) -> np.ndarray:
        """Mark each unknown label, and each gap in a column that had none in training."""
        return np.isnan(measures) & ~self._had_gaps

    def is_far(self, measures: np.ndarray) -> np.ndarray:
        """Mark each number that lies far outside its column's range in training."""
        return (measures < self._lowest) | (measures > self._highest)

    def inputs(self, measures: np.ndarray) -> np.ndarray:
        """Return float32 of shape (rows, inputs), centred on the training rows."""
        inputs = np.empty((measures.shape[1], self.width), np.float32)
        inputs[:] = self._baseline
        if len(self._values):
            inputs[:, self._values] = self._standardised(measures).T
        if len(self._flags):
            is_missing = np.isnan(measures[self._column_of[self._flags]])
            inputs[:, self._flags] += FLAG_HEIGHT * is_missing.T
        if len(self._sines):
            angles = 2 * np.pi * measures[self._column_of[self._sines]] / self._periods
            # Each cosine follows its sine.
            for offset, wave in enumerate((np.sin, np.cos)):
                waves = np.where(np.isnan(angles), 0, 2**0.5 * wave(angles))
                inputs[:, self._sines + offset] = waves.T
        if len(self._categories):
            self._set_dummies(inputs, measures[self._categories])
        return inputs

    def _standardised(self, measures: np.ndarray) -> np.ndarray:
        numbers = measures[self._column_of[self._values]]
        if len(self._heavy):
            relative = (numbers[self._heavy] - self._median) / self._core_spread
            numbers[self._heavy] = np.arcsinh(relative)
        standard = standardised(numbers, self._center, self._spread)
        standard[np.isnan(standard)] = 0
        return standard

    def _set_dummies(self, inputs: np.ndarray, positions: np.ndarray) -> None:
        first_dummies = self._first_inputs[self._categories]
        # Places in the flattened inputs, visited row by row, are several times quicker to write to.
        places = positions.T + first_dummies + self.width * np.arange(len(inputs))[:, None]
        has_dummy = (positions < self._dummy_counts).T
        inputs.reshape(-1)[places[has_dummy].astype(int)] += FLAG_HEIGHT
        is_unknown = np.isnan(positions)
        for at in np.flatnonzero(is_unknown.any(axis=1) & self._averages_unknown[self._categories]):
            first = first_dummies[at]
            inputs[is_unknown[at], first : first + self._dummy_counts[at, 0]] = 0


def _as_columns(records: Sequence[tuple[float, ...]], fields: int) -> np.ndarray:
    """Return shape (fields, records, 1), so that each field broadcasts over the rows."""
    return np.array(records, float).reshape(len(records), fields).T[..., None]
