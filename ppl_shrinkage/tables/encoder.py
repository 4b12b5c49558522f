"""From a user's table to the network's inputs."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_shrinkage.storage.codec import Saved
from ppl_shrinkage.tables.cells import check_size
from ppl_shrinkage.tables.columns import Column, LeftOut, Reason, column_for
from ppl_shrinkage.tables.features import Features
from ppl_shrinkage.tables.kinds import Cells
from ppl_shrinkage.tables.parser import Parser
from ppl_shrinkage.tables.reading import Origin, Reading

_CELLS_AT_A_TIME = 2**22
_FRAME = Origin("X")
_LEFT_OUT_WITH_A_WARNING = (LeftOut(Reason.IDENTIFIER), LeftOut(Reason.FREE_TEXT))


@dataclass(frozen=True)
class Encoder(Saved):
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

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        """With every input as a feature."""
        parser = Parser(_FRAME, Reading())
        columns = [column_for(*each) for each in parser.parse(parser.cells(table), {}).values()]
        check_size(len(table), _input_count(columns), "With a column for each category, X")
        for name, column in zip(table.columns, columns, strict=True):
            if column in _LEFT_OUT_WITH_A_WARNING:
                warnings.warn(f"Column {name!r} is {column.description}.", stacklevel=4)
        is_numbered = table.columns.equals(pd.RangeIndex(table.shape[1]))
        names = [f"x{name}" if is_numbered else str(name) for name in table.columns]
        is_named = all(isinstance(name, str) for name in table.columns)
        pairs = zip(names, table.columns, strict=True)
        styles = {name: str(parser.styles[key]) for name, key in pairs if key in parser.styles}
        features = Features.plain(np.arange(_input_count(columns)))
        return cls(names, is_named, columns, features, [], styles)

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
        for start, chunk in self.chunks(table):
            x[start : start + len(chunk)] = chunk
        return x

    def chunks(self, table: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
        """`encode` in parts, each after its first row's position: dummies can dwarf their table."""
        width = max(256, len(self.features.sources), _input_count(self.columns))
        size = max(256, _CELLS_AT_A_TIME // width)
        measures = self._measures(table)
        for start in range(0, len(table), size):
            pairs = zip(self.columns, measures, strict=True)
            blocks = [column.encode(values[start : start + size]) for column, values in pairs]
            yield start, self.features.of(np.hstack(blocks, dtype=np.float32))

    def _measures(self, table: pd.DataFrame) -> list[np.ndarray]:
        """Columns that no feature reads are never parsed, and count as zeros."""
        styles = dict(zip(table.columns, map(self.styles.get, self.names), strict=True))
        parser = Parser(_FRAME, Reading(missing_words=self.missing_words), styles)
        cells = [Cells(column, self.missing_words) for _, column in table.items()]
        used = {at: cells[at] for at in np.unique(self.owners)}
        parsed = parser.parse(used, {at: self.columns[at].kind for at in used})
        measures = [np.zeros(len(table), np.int8)] * len(self.columns)
        for at, (_, values) in parsed.items():
            measures[at] = self.columns[at].measure(values, _warner(values.name))
        return measures


def _warner(name: object) -> Callable[[str], None]:
    return lambda message: warnings.warn(f"Column {name!r} {message}", stacklevel=2)


def _input_count(columns: list[Column]) -> int:
    return sum(len(column.suffixes) for column in columns)
