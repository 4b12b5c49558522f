"""A file of rows, in which the header must be found below any title.

Below the names, rows of units are refused, and a row of dashes is skipped.
"""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, dropwhile, islice, takewhile
from typing import Any, ClassVar

import pandas as pd

from ppl_shrinkage.tables.read.table import Table

#: A row's line number, and its cells.
Row = tuple[int, list[Any]]
ROWS_SAMPLED = 200
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")
_DASHES = re.compile(r"[\[(:]?(?:[-–—−]+|={2,})[\]):]?")
# Not such units as 1/s and 10^3.
_STARTS_AS_A_NUMBER = re.compile(r"\W*(?!1/\D|10\^)\d")
_MOST_ROWS_OF_UNITS = 5


class RowTable(Table):
    ROW_WORD: ClassVar[str]

    @abstractmethod
    def _rows(self) -> Iterator[Row]:
        """Yield the rows that are not blank. An empty cell is ""."""

    @abstractmethod
    def _columns(self, rows: Iterator[list[Any]], positions: list[int]) -> list[Any]:
        """Return the arrays of those columns, from rows that are as wide as the table."""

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
        # Spreadsheets export the empty cells to the right of a table.
        while names[1:] and not any(c[len(names) - 1 :] > [""] for _, c in sample) and line != 0:
            names = names[:-1]
        self._name_columns([name.strip() for name in names])
        if line != 0:
            self._read_below_header(sample[position + 1 :])

    def _read_below_header(self, rows: list[Row]) -> None:
        while rows and _is_a_rule(rows[0][1]):
            (self._header_line, _), *rows = rows
            self.notes.append(
                f"{self.ROW_WORD.title()} {self._header_line} holds only dashes, and was skipped."
            )
        self._units = [
            (self.names[position], word, f"{self.ROW_WORD} {line}")
            for line, position, word in _find_units(rows)
            if position < len(self.names)
        ]


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def holds_only_numbers(cells: Sequence[str]) -> bool:
    return all(is_number(cell) for cell in cells if cell.strip())


def find_header(rows: Sequence[Row]) -> int:
    """Return the position of the first row that spans the table."""
    filled = [list(compress(count(), map(str.strip, cells))) or [0] for _, cells in rows]
    ends = Counter(positions[-1] for positions in filled)
    # Whole rows outvote any title lines, and a last column may well be mostly empty.
    end = max(ends, key=lambda position: (ends[position], position))
    start = min(positions[0] for positions in filled if positions[-1] >= end)
    width = end - start + 1
    for index, positions in enumerate(filled):
        # The column that numbers the rows often has no name.
        if positions[-1] >= end and 2 * len({start, *positions}) > width:
            holds_data = any(map(is_number, rows[index][1]))
            lacks_one_name = index > 0 and len(filled[index - 1]) >= max(2, width - 1)
            return index - (holds_data and lacks_one_name)
    return 0


def _is_a_rule(cells: Sequence[str]) -> bool:
    """Tell whether a row only underlines the names, or says that no column has a unit."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    return len(filled) > 1 and all(map(_DASHES.fullmatch, filled))


def _find_units(rows: Sequence[Row]) -> list[tuple[int, int, str]]:
    """Return the line, column and word of what stands above numbers, in first rows without any."""
    wordy = list(takewhile(lambda row: not any(map(_STARTS_AS_A_NUMBER.match, row[1])), rows))
    columns = zip(*(cells for _, cells in rows[len(wordy) :]), strict=False)
    numeric = [
        at for at, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)
    ]
    return [
        (line, at, cells[at].strip())
        for line, cells in (wordy if len(wordy) <= _MOST_ROWS_OF_UNITS else ())
        for at in numeric
        if at < len(cells)
    ]
