"""A file of rows, in which the names of the columns must be found."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import Any, ClassVar

import pandas as pd

from ppl_shrinkage.tables.read.header import (
    ROWS_SAMPLED,
    Row,
    find_header,
    find_units,
    holds_only_numbers,
)
from ppl_shrinkage.tables.read.table import Table


class RowTable(Table):
    ROW_WORD: ClassVar[str]

    @abstractmethod
    def _rows(self) -> Iterator[Row]:
        """Those that are not blank. An empty cell is ""."""

    @abstractmethod
    def _columns(self, rows: Iterator[list[Any]], positions: list[int]) -> list[Any]:
        """The arrays of those columns, from rows that are as wide as the table."""

    def _fitted(self, line: int, cells: list[Any]) -> list[Any]:
        width = len(self.names)
        if len(cells) < width or any(str(cell).strip() for cell in cells[width:]):
            raise ValueError(
                f"{self.ROW_WORD.title()} {line} of {self.origin.name} has {len(cells)} field(s), "
                f"but there are {width} columns. Correct or remove it, quote any cell that holds "
                "the delimiter, or see --delimiter and --header-line."
            )
        return cells if len(cells) == width else cells[:width]

    def _frames(self, size: int, positions: list[int]) -> Iterator[pd.DataFrame]:
        rows = dropwhile(lambda row: row[0] <= self._header_line, self._rows())
        lines: list[int] = []

        def batch(first: Row) -> Iterator[list[Any]]:
            lines.clear()
            for line, cells in chain([first], islice(rows, size - 1)):
                lines.append(line)
                yield self._fitted(line, cells)

        for first in rows:
            columns = dict(zip(positions, self._columns(batch(first), positions), strict=True))
            yield pd.DataFrame(columns, copy=False).set_axis(pd.Index(lines, name=self.ROW_WORD))

    def _without_blanks(self, rows: Iterator[tuple[int, list[Any], bool]]) -> Iterator[Row]:
        blank, is_in_data = None, False
        for line, cells, is_blank in rows:
            if is_blank:
                blank = blank or (f"{self.ROW_WORD} {line}" if is_in_data else None)
                continue
            self.first_blank_row = self.first_blank_row or blank
            is_in_data = self._header_line is not None and line > self._header_line
            yield line, cells

    def _read_header(self, line: int | None) -> None:
        self._header_line: Any = None
        rows = islice(dropwhile(lambda row: row[0] < (line or 0), self._rows()), ROWS_SAMPLED)
        if not (sample := [(number, list(map(str, cells))) for number, cells in rows]):
            raise self._empty()
        position = find_header(sample) if line is None else 0
        self._header_line, names = sample[position]
        place = f"{self.ROW_WORD} {self._header_line}"
        if line is None and holds_only_numbers(names):
            raise ValueError(
                f"{self.origin.name} seems to have no column names: {place} holds only numbers. "
                "Pass --header-line 0 to call the columns column1, column2, ..., or --header-line "
                f"{self._header_line} if those are the names."
            )
        if position:
            self.notes.append(
                f"The column names are in {place}, and what is above was skipped "
                "(see --header-line)."
            )
        if line == 0:
            self._header_line, names = 0, [f"column{i}" for i in range(1, len(names) + 1)]
        elif below := sample[position + 1 :]:
            self.units = [(word, f"{self.ROW_WORD} {below[0][0]}") for word in find_units(below)]
        # Spreadsheets export the empty cells to the right of a table.
        while names[1:] and not any(c[len(names) - 1 :] > [""] for _, c in sample) and line != 0:
            names = names[:-1]
        self._name_columns([name.strip() for name in names])
