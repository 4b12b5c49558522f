"""From a user's table to the network's inputs."""

import warnings
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.cells import check_size, column_names
from ppl_shrinkage.tables.columns import (
    Category,
    Column,
    LeftOut,
    Reason,
    Role,
    Uncached,
    column_for,
)
from ppl_shrinkage.tables.exposure import EXPOSURE_ORIGIN, Exposure, read_exposure
from ppl_shrinkage.tables.features import Features, Shape
from ppl_shrinkage.tables.inputs import InputLayout
from ppl_shrinkage.tables.novelty import Excess, Novelty
from ppl_shrinkage.tables.parsing import Kind, Parser, Values
from ppl_shrinkage.tables.privacy import microaggregated
from ppl_shrinkage.tables.reading import Origin, Reading

IMPUTATIONS = 32
_CELLS_AT_A_TIME = 2**20
_AS_ANY_VALUE = "Each is taken as any of the training values, which adds to the uncertainty."
_AS_THE_AVERAGE = "Each is taken as the average, and the intervals do not widen for that."
_AS_A_RARE_LABEL = "Each is taken as one of the rare ones, and the intervals do not widen for that."
_AS_A_NEW_LABEL = "Each is taken as a new one, whose unknown effect widens its interval."
_FEWEST_ROWS_ALL_OUTSIDE = 10
_FRAME = Origin("X")
_REASONS_TO_WARN = (Reason.IDENTIFIER, Reason.FREE_TEXT, Reason.RARE_LABELS, Reason.CENSORING)


class Chunk(NamedTuple):
    """Some rows of a table, encoded."""

    #: The position of its first row.
    start: int
    features: np.ndarray
    #: A mask, of shape (rows, columns), of the values to impute.
    is_unknown: np.ndarray
    #: What the rows gain by being unlike the training rows, if the encoder knows.
    excess: Excess | None


@dataclass(frozen=True)
class Encoder(Uncached):
    """Each column becomes some inputs, and the network reads features of those."""

    names: list[str]
    #: Whether the table had those names, which every later table must then have too.
    is_named: bool
    columns: list[Column]
    features: Features
    #: Shape (imputations, inputs): each column's quantiles, shuffled apart. They take the place of
    #: an unknown value in turn.
    imputations: np.ndarray
    #: What the command line was told means a missing value, and must at prediction too.
    missing_words: list[str] = field(default_factory=list)
    #: The decimal mark or date order of each column that was text, for cells that suit either.
    styles: dict[str, str] = field(default_factory=dict)
    #: An ensemble has it. A single network's uncertainty is that of its posterior alone.
    novelty: Novelty | None = None

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        labels: Collection[Hashable] = (),
        given: Mapping[Hashable, Column] | None = None,
    ) -> Self:
        """Fit an encoder with every input as a feature.

        The columns in `labels` name groups, so they are categories. Those that are `given` keep
        that encoding.
        """
        parser = Parser(_FRAME, Reading())
        given = given or {}
        kinds = dict.fromkeys(labels, Kind.LABEL) | {n: c.kind for n, c in given.items() if c.kind}
        parsed = parser.values(parser.cells(table), kinds)
        columns = [given.get(name) or column_for(name, *held) for name, held in parsed.items()]
        layout = InputLayout(columns)
        check_size(len(table), layout.width, "With a column for each category, X")

        rng, quantiles = np.random.default_rng(0), []
        for column, (name, (_, values)) in zip(columns, parsed.items(), strict=True):
            if isinstance(column, LeftOut) and column.reason in _REASONS_TO_WARN:
                warnings.warn(f"Column {name!r} is {column.description}.", stacklevel=4)
            quantiles.append(rng.permutation(_quantiles(column, column.measure(values, name))))

        is_numbered = table.columns.equals(pd.RangeIndex(table.shape[1]))
        names = [f"x{key}" if is_numbered else str(key) for key in parsed]
        keys = zip(names, parsed, strict=True)
        return cls(
            names=names,
            is_named=all(isinstance(key, str) for key in parsed),
            columns=columns,
            features=Features.plain(np.arange(layout.width)),
            imputations=layout.inputs(np.array(quantiles, float)),
            styles={name: str(parser.styles[key]) for name, key in keys if key in parser.styles},
        )

    def with_novelty(self, novelty: Novelty) -> Self:
        """An unknown label then gets its random effect's variance, and is no longer imputed."""
        columns = [
            replace(column, pools_unknown=True)
            if isinstance(column, Category) and at in novelty.level_columns
            else column
            for at, column in enumerate(self.columns)
        ]
        return replace(self, columns=columns, novelty=novelty)

    def without_unread_columns(self) -> Self:
        """Return an encoder with the same features, which holds nothing of any other column."""
        read = set(self._needed)
        columns = [
            column if at in read or isinstance(column, LeftOut) else LeftOut(Reason.UNREAD)
            for at, column in enumerate(self.columns)
        ]
        names = {self.names[at] for at in read}
        return replace(
            self,
            columns=columns,
            features=self._features_of_read_columns,
            imputations=self.imputations[:, np.isin(self._input_columns, self._read)],
            styles={name: style for name, style in self.styles.items() if name in names},
            novelty=self.novelty and self.novelty.of_columns(self._read),
        )

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """The position of the column behind each feature."""
        return self._input_columns[self.features.sources]

    @cached_property
    def input_roles(self) -> np.ndarray:
        return np.array([each.role for column in self.columns for each in column.inputs], Role)

    @cached_property
    def imputed_features(self) -> np.ndarray:
        """The features of the imputations, with shape (imputations, features)."""
        return self.features.of(self.imputations)

    @property
    def feature_names(self) -> list[str]:
        pairs = zip(self.names, self.columns, strict=True)
        return self.features.names(
            [name + each.suffix for name, column in pairs for each in column.inputs]
        )

    def are_levels(self, features: Features) -> np.ndarray:
        """Mark the features that each stand for one label, or for one value of an id."""
        is_dummy = self.input_roles[features.sources] == Role.DUMMY
        return is_dummy | (features.shapes == Shape.INDICATOR)

    def widens_outside(self, name: str) -> bool:
        """Whether a value outside that column's range in training widens the row's interval."""
        return self.novelty is not None and self.names.index(name) in self.novelty.gap_columns

    def by_name(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the fit's columns, in order. Those that no feature reads may be absent."""
        if (names := column_names(table)) == self.names:
            return table
        present, needed = set(names), (self.names[at] for at in self._needed)
        if missing := [f"- {name}\n" for name in needed if name not in present]:
            raise ValueError(
                f"X lacks columns that the fit uses. These are missing:\n{''.join(missing[:20])}"
                "Add them, under the names that they had at the fit."
            )
        return table.reindex(columns=self.names)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Return the features that a fit trains on: float32 of shape (rows, features).

        In a column whose rare labels were pooled, an unknown label counts as one of them, without
        a warning. Predictions use `chunks`, which warns of it.
        """
        x = np.empty((len(table), len(self.features.sources)), np.float32)
        for start, features, *_ in self._chunks(table, warns_of_rare_labels=False):
            x[start : start + len(features)] = features
        return x

    def chunks(self, table: pd.DataFrame) -> Iterator[Chunk]:
        """Yield the features some rows at a time, since dummies can dwarf their table.

        It warns of a new or rare label, of a gap in a column that had none, and of a value more
        than a range's width outside the training range. It also warns of a column of ten or more
        values that all lie outside that range, however near. A row with such a gap is predicted
        under each of the 32 imputations, so it takes that many times as long.
        """
        return self._chunks(table, warns_of_rare_labels=True)

    @cached_property
    def exposure_column(self) -> int | None:
        """The position of the column that holds the exposure, if one does."""
        return next((at for at, c in enumerate(self.columns) if isinstance(c, Exposure)), None)

    def exposure(self, table: pd.DataFrame) -> np.ndarray | None:
        """Return each row's, as a multiple of the one that the network predicts for."""
        if (at := self.exposure_column) is None:
            return None
        values = read_exposure(table, at, self._parser(table, EXPOSURE_ORIGIN))
        return self.columns[at].measure(values, self.names[at])

    def measures(self, table: pd.DataFrame) -> np.ndarray:
        """Return one number for each cell, in shape (columns, rows). An unread column has zeros."""
        measures = np.zeros((len(self.columns), len(table)))
        for at, (name, values) in zip(self._read, self._parsed(table, self._read), strict=True):
            measures[at] = self.columns[at].measure(values, name)
        return measures

    def inputs_of(self, measures: np.ndarray) -> np.ndarray:
        """Return the inputs of the columns that are read, in shape (rows, inputs)."""
        return self._layout.inputs(measures[self._read])

    @cached_property
    def _input_columns(self) -> np.ndarray:
        """The position of the column behind each input."""
        return np.repeat(np.arange(len(self.columns)), [len(c.inputs) for c in self.columns])

    @cached_property
    def _read(self) -> list[int]:
        """The positions of the columns that some feature reads. The others are never parsed."""
        return np.unique(self.feature_columns).tolist()

    @cached_property
    def _needed(self) -> list[int]:
        """The positions of the columns that a prediction needs."""
        return self._read if self.exposure_column is None else [*self._read, self.exposure_column]

    @cached_property
    def _layout(self) -> InputLayout:
        return InputLayout([self.columns[at] for at in self._read])

    @cached_property
    def _features_of_read_columns(self) -> Features:
        """The features, with their sources counted among the inputs of the columns they read."""
        positions = np.cumsum(np.isin(self._input_columns, self._read)) - 1
        return replace(self.features, sources=positions[self.features.sources])

    @cached_property
    def _kinds(self) -> list[Kind | None]:
        return [column.kind for column in self.columns]

    def _parsed(
        self, table: pd.DataFrame, positions: Sequence[int]
    ) -> list[tuple[Hashable, Values]]:
        """Return the table's own name and the values of each of those columns."""
        keys, parser = column_names(table), self._parser(table, _FRAME)
        kinds = {keys[at]: self._kinds[at] for at in positions}
        parsed = parser.values(parser.cells(table, positions), kinds)
        return [(name, values) for name, (_, values) in parsed.items()]

    def _parser(self, table: pd.DataFrame, origin: Origin) -> Parser:
        styles = dict(zip(column_names(table), map(self.styles.get, self.names), strict=True))
        return Parser(origin, Reading(missing_words=self.missing_words), styles)

    def _chunks(self, table: pd.DataFrame, warns_of_rare_labels: bool) -> Iterator[Chunk]:
        layout, rows = self._layout, len(table)
        columns, parsed = [self.columns[at] for at in self._read], self._parsed(table, self._read)
        by_column = [
            column.measure(values, name)
            for column, (name, values) in zip(columns, parsed, strict=True)
        ]
        as_imputed = _AS_ANY_VALUE if len(self.imputations) > 1 else _AS_THE_AVERAGE
        as_pooled = _AS_A_RARE_LABEL if self.novelty is None else _AS_A_NEW_LABEL
        warned_far: set[int] = set()
        for at, column in enumerate(columns if rows >= _FEWEST_ROWS_ALL_OUTSIDE else ()):
            if column.number and column.number.count_if_all_outside(by_column[at]) >= (
                _FEWEST_ROWS_ALL_OUTSIDE
            ):
                widens = self.widens_outside(self.names[self._read[at]])
                _warn(parsed[at][0], column.describe_all_outside(by_column[at], widens))
                warned_far.add(at)
        warned_unknown: set[int] = set()
        size = max(256, _CELLS_AT_A_TIME // max(256, len(self.features.sources), layout.width))
        for start in range(0, rows, size):
            stop = min(start + size, rows)
            measures = np.array([each[start:stop] for each in by_column], float)
            measures = measures.reshape(len(columns), stop - start)
            is_unknown = layout.is_unknown(measures)
            for at, row in _first_rows(layout.is_far(measures), warned_far):
                _warn(parsed[at][0], columns[at].describe_far(measures[at, row]))
            for at, row in _first_rows(is_unknown, warned_unknown):
                column, (name, values) = columns[at], parsed[at]
                if warns_of_rare_labels or not (isinstance(column, Category) and column.rare_count):
                    remedy = as_imputed if layout.imputes[at, 0] else as_pooled
                    _warn(name, f"{column.describe_unknown(values, start + row)}. {remedy}")
            unknown = np.zeros((stop - start, len(self.columns)), bool)
            if warned_unknown:
                unknown[:, self._read] = (is_unknown & layout.imputes).T
            features = self._features_of_read_columns.of(layout.inputs(measures))
            yield Chunk(start, features, unknown, self._excess(measures))

    def _excess(self, measures_of_read: np.ndarray) -> Excess | None:
        if self.novelty is None:
            return None
        measures = np.zeros((len(self.columns), measures_of_read.shape[1]))
        measures[self._read] = measures_of_read
        return self.novelty.excess(measures)


def _quantiles(column: Column, measures: np.ndarray) -> np.ndarray:
    """Return the measures at the middles of equal shares of the rows."""
    ordered = microaggregated(measures) if column.number else np.sort(measures)
    return ordered[(2 * np.arange(IMPUTATIONS) + 1) * len(ordered) // (2 * IMPUTATIONS)]


def _first_rows(is_marked: np.ndarray, seen: set[int]) -> list[tuple[int, int]]:
    """Return each column that is marked for the first time, with its first row, and note it."""
    if not is_marked.any():
        return []
    columns = [at for at in np.flatnonzero(is_marked.any(axis=1)).tolist() if at not in seen]
    seen.update(columns)
    return [(at, int(is_marked[at].argmax())) for at in columns]


def _warn(name: Hashable, problem: str) -> None:
    warnings.warn(f"Column {name!r} {problem}", stacklevel=2)
