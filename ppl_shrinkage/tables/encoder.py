"""From a user's table to the network's inputs."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.cells import check_size
from ppl_shrinkage.tables.columns import Category, Column, Date, LeftOut, Number, column_for
from ppl_shrinkage.tables.features import MOST_FEATURES

_CELLS_AT_A_TIME = 2**22
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Category, Date, LeftOut, Number)}


@dataclass(frozen=True)
class Encoder:
    """One encoding for each column, by position."""

    columns: list[Column]

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Encoder":
        encoder = cls([column_for(values) for _, values in table.items()])
        check_size(len(table), len(encoder.owners), "With a column for each category, X")
        for name, column in zip(table.columns, encoder.columns, strict=True):
            if isinstance(column, LeftOut) and "identifier" in column.reason:
                warnings.warn(f"Column {name!r} is {column.description}.", stacklevel=4)
        return encoder

    @property
    def owners(self) -> np.ndarray:
        """The position of the column behind each input."""
        return np.repeat(np.arange(len(self.columns)), [len(c.suffixes) for c in self.columns])

    def input_names(self, column_names: list[str]) -> list[str]:
        pairs = zip(column_names, self.columns, strict=True)
        return [name + suffix for name, column in pairs for suffix in column.suffixes]

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Float32 of shape (rows, inputs)."""
        return self._encode(table, set())

    def chunks(self, table: pd.DataFrame) -> Iterator[np.ndarray]:
        """`encode`, some rows at a time, since dummies can be far larger than their table."""
        size, warned = (
            max(256, _CELLS_AT_A_TIME // max(MOST_FEATURES, len(self.owners))),
            set[int](),
        )
        for start in range(0, len(table), size):
            yield self._encode(table.iloc[start : start + size], warned)

    def _encode(self, table: pd.DataFrame, warned: set[int]) -> np.ndarray:
        x, start = np.empty((len(table), len(self.owners)), np.float32), 0
        for position, (_, values) in enumerate(table.items()):
            messages: list[str] = []
            block = self.columns[position].encode(values, messages.append)
            x[:, start : start + block.shape[1]] = block
            start += block.shape[1]
            if messages and position not in warned:
                warned.add(position)
                warnings.warn(messages[0], stacklevel=2)
        return x

    def to_json(self) -> list[dict[str, Any]]:
        return [{"type": type(column).__name__, **asdict(column)} for column in self.columns]  # type: ignore[call-overload]

    @classmethod
    def from_json(cls, specs: list[Mapping[str, Any]]) -> "Encoder":
        def build(type: str, **fields: Any) -> Column:
            nested = {"time": Number(**fields["time"])} if "time" in fields else {}
            return _KINDS[type](**fields | nested)

        return cls([build(**spec) for spec in specs])
