"""From a user's table to the network's inputs."""

import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.cells import check_size
from ppl_shrinkage.tables.column_choice import column_for
from ppl_shrinkage.tables.columns import Category, Column, LeftOut, Reason
from ppl_shrinkage.tables.features import Features
from ppl_shrinkage.tables.kinds import Cells, Kind
from ppl_shrinkage.tables.parser import Parser
from ppl_shrinkage.tables.reading import Origin, Reading

STAND_INS = 32
_CELLS_AT_A_TIME, _MOST_ROWS_FOR_STAND_INS = 2**22, 8192
_AS_ANY_VALUE = "Each is taken as any of the training values, which adds to the uncertainty."
_AS_THE_AVERAGE = "Each is taken as the average, and the intervals do not widen for that."
_FRAME = Origin("X")
_LEFT_OUT_WITH_A_WARNING = (LeftOut(Reason.IDENTIFIER), LeftOut(Reason.FREE_TEXT))


@dataclass(frozen=True)
class Encoder:
    """Each column becomes some inputs, and the network reads features of those."""

    names: list[str]
    #: Whether the table had those names, which every later table must then have too.
    is_named: bool
    columns: list[Column]
    features: Features
    #: What the command line was told means a missing value, and must at prediction too.
    missing_words: list[str] = field(default_factory=list)
    #: The decimal mark or date order of each column that was text, for cells that suit either.
    styles: dict[str, str] = field(default_factory=dict)
    #: Shape (`STAND_INS`, inputs): each column's quantiles, shuffled apart. They take the place of
    #: an unknown value in turn. Earlier files have none, and take it as the average.
    stand_ins: np.ndarray | None = None

    @classmethod
    def of(cls, table: pd.DataFrame, labels: Collection[object] = ()) -> Self:
        """With every input as a feature. The columns named in `labels` are categories."""
        parser = Parser(_FRAME, Reading())
        parsed = parser.parse(parser.cells(table), dict.fromkeys(labels, Kind.LABEL)).values()
        columns = [column_for(*each) for each in parsed]
        check_size(len(table), _input_count(columns), "With a column for each category, X")
        for name, column in zip(table.columns, columns, strict=True):
            if column in _LEFT_OUT_WITH_A_WARNING:
                warnings.warn(f"Column {name!r} is {column.description}.", stacklevel=4)
        is_numbered = table.columns.equals(pd.RangeIndex(table.shape[1]))
        names = [f"x{name}" if is_numbered else str(name) for name in table.columns]
        is_named = all(isinstance(name, str) for name in table.columns)
        keys = zip(names, table.columns, strict=True)
        styles = {name: str(parser.styles[key]) for name, key in keys if key in parser.styles}
        features = Features.plain(np.arange(_input_count(columns)))
        rng, pairs = np.random.default_rng(0), zip(columns, parsed, strict=True)
        stand_ins = [rng.permutation(_quantiles(column, values)) for column, (_, values) in pairs]
        return cls(names, is_named, columns, features, [], styles, np.hstack(stand_ins, dtype="f4"))

    @property
    def stand_in_features(self) -> np.ndarray | None:
        return None if self.stand_ins is None else self.features.of(self.stand_ins)

    def with_every_input(self) -> Self:
        return replace(self, features=Features.plain(np.arange(_input_count(self.columns))))

    @property
    def owners(self) -> np.ndarray:
        """The position of the column behind each feature."""
        counts = [len(column.suffixes) for column in self.columns]
        return np.repeat(np.arange(len(counts)), counts)[self.features.sources]

    @property
    def feature_names(self) -> list[str]:
        pairs = zip(self.names, self.columns, strict=True)
        return self.features.names(
            [name + end for name, column in pairs for end in column.suffixes]
        )

    def by_name(self, table: pd.DataFrame) -> pd.DataFrame:
        """With the fit's columns, in order. Those that no feature reads may be absent."""
        used = [self.names[position] for position in np.unique(self.owners)]
        if missing := [f"- {name}\n" for name in used if name not in table.columns]:
            raise ValueError(
                f"X lacks columns that the fit uses. These are missing:\n{''.join(missing[:20])}"
                "Add them, under the names that they had at the fit."
            )
        return table if table.columns.tolist() == self.names else table.reindex(columns=self.names)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Float32 of shape (rows, features)."""
        x = np.empty((len(table), len(self.features.sources)), np.float32)
        for start, chunk, _ in self.chunks(table):
            x[start : start + len(chunk)] = chunk
        return x

    def chunks(self, table: pd.DataFrame) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """`encode` in parts, since dummies can dwarf their table.

        Each has its first row's position, and a mask (rows, columns) of the values to stand in for.
        """
        width = max(256, len(self.features.sources), _input_count(self.columns))
        size = max(256, _CELLS_AT_A_TIME // width)
        measures = self._measures(table, np.unique(self.owners))
        for start in range(0, len(table), size):
            pairs = [
                (c, m[start : start + size]) for c, m in zip(self.columns, measures, strict=True)
            ]
            inputs = np.hstack([column.encode(own) for column, own in pairs], dtype=np.float32)
            unknown = np.column_stack([column.is_unknown(own) for column, own in pairs])
            yield start, self.features.of(inputs), unknown & (self.stand_ins is not None)

    def label_numbers(self, table: pd.DataFrame) -> dict[int, np.ndarray]:
        """Each row's category, by the position of its column."""
        positions = [at for at, column in enumerate(self.columns) if isinstance(column, Category)]
        measures = self._measures(table, positions)
        return {at: measures[at] for at in positions}

    def _measures(self, table: pd.DataFrame, positions: Collection[int]) -> list[np.ndarray]:
        """The other columns are never parsed, and count as zeros."""
        styles = dict(zip(table.columns, map(self.styles.get, self.names), strict=True))
        parser = Parser(_FRAME, Reading(missing_words=self.missing_words), styles)
        cells = [Cells(column, self.missing_words) for _, column in table.items()]
        used: dict[Any, Cells] = {at: cells[at] for at in positions}
        parsed = parser.parse(used, {at: self.columns[at].kind for at in used})
        measures = [np.zeros(len(table), np.int8)] * len(self.columns)
        for at, (_, values) in parsed.items():
            column, warn = self.columns[at], _warner(values.name)
            measures[at] = column.measure(values, warn)
            if (is_unknown := column.is_unknown(measures[at])).any():
                remedy = _AS_THE_AVERAGE if self.stand_ins is None else _AS_ANY_VALUE
                warn(f"{column.describe_unknown(values.iloc[is_unknown.argmax()])}. {remedy}")
        return measures


def _quantiles(column: Column, values: pd.Series) -> np.ndarray:
    """The inputs at the middles of equal shares of the rows."""
    rows = np.random.default_rng(0).choice(
        len(values), min(len(values), _MOST_ROWS_FOR_STAND_INS), replace=False
    )
    measures = np.sort(column.measure(values.iloc[rows], lambda _: None))
    return column.encode(measures[(2 * np.arange(STAND_INS) + 1) * len(rows) // (2 * STAND_INS)])


def _warner(name: object) -> Callable[[str], None]:
    return lambda message: warnings.warn(f"Column {name!r} {message}", stacklevel=2)


def _input_count(columns: list[Column]) -> int:
    return sum(len(column.suffixes) for column in columns)
