"""From a user's table to the network's inputs."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_shrinkage.storage.codec import Saved
from ppl_shrinkage.tables.cells import check_size
from ppl_shrinkage.tables.columns import Column, LeftOut, column_for
from ppl_shrinkage.tables.features import MOST_FEATURES, Features

_CELLS_AT_A_TIME = 2**22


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

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        """With every input as a feature."""
        columns = [column_for(values) for _, values in table.items()]
        check_size(len(table), _input_count(columns), "With a column for each category, X")
        for name, column in zip(table.columns, columns, strict=True):
            if isinstance(column, LeftOut) and "identifier" in column.reason:
                warnings.warn(f"Column {name!r} is {column.description}.", stacklevel=4)
        is_numbered = table.columns.equals(pd.RangeIndex(table.shape[1]))
        names = [f"x{name}" if is_numbered else str(name) for name in table.columns]
        is_named = all(isinstance(name, str) for name in table.columns)
        return cls(names, is_named, columns, Features.plain(np.arange(_input_count(columns))))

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

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Float32 of shape (rows, features)."""
        x = np.empty((len(table), len(self.features.sources)), np.float32)
        for start, chunk in self.chunks(table):
            x[start : start + len(chunk)] = chunk
        return x

    def chunks(self, table: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
        """`encode` in parts, each after its first row's position: dummies can dwarf their table."""
        size = max(256, _CELLS_AT_A_TIME // max(MOST_FEATURES, _input_count(self.columns)))
        warned: set[int] = set()
        for start in range(0, len(table), size):
            yield start, self.features.of(self._inputs(table.iloc[start : start + size], warned))

    def _inputs(self, table: pd.DataFrame, warned: set[int]) -> np.ndarray:
        blocks = []
        for position, (_, values) in enumerate(table.items()):
            messages: list[str] = []
            blocks.append(self.columns[position].encode(values, messages.append))
            if messages and position not in warned:
                warned.add(position)
                warnings.warn(messages[0], stacklevel=2)
        return np.hstack(blocks, dtype=np.float32)


def _input_count(columns: list[Column]) -> int:
    return sum(len(column.suffixes) for column in columns)
