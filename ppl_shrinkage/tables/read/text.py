"""A delimited text file."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.read.encoding import checked_encoding, find_encoding
from ppl_shrinkage.tables.read.rows import (
    ROWS_SAMPLED,
    Row,
    RowTable,
    find_header,
    holds_only_numbers,
    is_blank,
    is_number,
)
from ppl_shrinkage.tables.reading import Origin, Reading

# In order of preference, as a file with semicolons often has commas inside its numbers.
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_ONE_COLUMN = "\x1f"
_LONGEST_LINE = 2**24
_IF_NOT_TEXT = (
    "It may be neither a text table, an Excel workbook (.xlsx) nor a Parquet file. Unpack it if it "
    "is compressed, or save it in one of those forms."
)


class TextTable(RowTable):
    NOUN, IDLE_FLAGS, ROW_WORD = "a text file", ("sheet",), "line"

    def __init__(self, path: Path, name: str, reading: Reading) -> None:
        self._path, self._name, self.notes = path, name, []
        self._encoding = checked_encoding(reading.encoding) or find_encoding(path)
        if self._encoding == "cp1252" and reading.encoding is None:
            self.notes.append("It is not UTF-8, so it was read as Windows-1252 (see --encoding).")
        self._delimiter = _chosen(reading.delimiter) or self._guess_delimiter(reading.header_line)
        prefers_point = self._delimiter not in ";\t"
        self.origin = Origin(name, is_file=True, stores_numbers=False, prefers_point=prefers_point)
        self._read_header(reading.header_line)

    def _rows(self) -> Iterator[Row]:
        return self._without_blanks(self._checked_records())

    def _columns(self, rows: Iterator[list[Any]], positions: list[int]) -> list[Any]:
        # Arrow splits a row faster than it converts the row's cells, and no cell holds a NUL.
        cells = pc.split_pattern(pa.array(map("\0".join, rows), pa.string()), "\0").flatten()
        starts = np.arange(0, len(cells), len(self.names))
        return [pd.arrays.ArrowExtensionArray(cells.take(starts + p)) for p in positions]

    def _checked_records(self) -> Iterator[tuple[int, list[str], bool]]:
        for start, cells, lines in self._split(self._lines(), self._delimiter):
            if lines[1:] and (stray := _stray_quote(lines, cells, self._delimiter)):
                message = (
                    f"A quotation mark opens in line {start} of {self._name} and joins it with "
                    f"what look like other rows, up to line {start + len(lines) - 1}. Remove it "
                    "if it is a stray one."
                )
                if stray is _StrayQuote.LIKELY:
                    raise ValueError(f"{message} If the cell is so long, save the table as .xlsx.")
                warnings.warn(message, stacklevel=1)
            yield start, cells, _is_blank_row(cells, self._delimiter, start)

    def _lines(self) -> Iterator[str]:
        try:
            with self._path.open(encoding=self._encoding) as file:
                for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                    if "\0" in line:
                        remedy = _IF_NOT_TEXT if number == 1 else "Remove it."
                        raise ValueError(
                            f"{self._name} has a NUL character in line {number}, which is no text. "
                            + remedy
                        )
                    if len(line) == _LONGEST_LINE:
                        raise ValueError(
                            f"{self._name} has more characters in line {number} than the limit of "
                            f"{_LONGEST_LINE:,}. Shorten it, or save the table as Parquet."
                        )
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except UnicodeError as error:
            raise ValueError(
                f"{self._name} is not {self._encoding} text. Name its encoding with --encoding. "
                + _IF_NOT_TEXT
            ) from error

    def _split(
        self, lines: Iterable[str], delimiter: str
    ) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yield each record's first line number, its cells and its lines."""
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
        taken: list[str] = []

        def watched() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line
            if taken:
                raise csv.Error("a quotation mark opens there, and none closes")

        start = 1
        try:
            for cells in csv.reader(watched(), delimiter=delimiter, skipinitialspace=True):
                yield start, cells, taken
                start, taken = start + len(taken), []
        except csv.Error as error:
            raise ValueError(
                f"Cannot read line {start} of {self._name}: {error}. Check its quotation marks."
            ) from error

    def _guess_delimiter(self, header_line: int | None) -> str:
        skipped = max(0, (header_line or 0) - 1)
        lines = list(islice(self._lines(), skipped, skipped + ROWS_SAMPLED))
        text = "".join(lines).replace("\t", "\t ")  # Tabs may stand for spaces.

        def merit(delimiter: str, pieces: list[list[str]]) -> tuple[bool, int]:
            rows: list[Row] = []
            for piece in pieces if delimiter in text else ():
                # The sample may end inside quotes. Reading the file reports any real fault.
                with suppress(ValueError):
                    for start, cells, _ in self._split(piece, delimiter):
                        rows += [] if is_blank(cells) else [(start, cells)]
            widths = Counter(len(cells) for _, cells in rows)
            width = max(widths, key=lambda width: (widths[width], width), default=0)
            if width < 2:
                return False, 0
            position = find_header(rows) if header_line is None else 0
            header = rows[position][1]
            # Ragged rows must not hand the file to a character that their cells happen to hold.
            if delimiter == " " or position:
                preferred = takewhile(delimiter.__ne__, DELIMITERS.values())
                if any(_runs_through(other, header, lines) for other in preferred):
                    return False, 0
            has_names = header_line is not None or not holds_only_numbers(header)
            return has_names and len(header) > 1, widths[width]

        # Line by line too, or a stray quotation mark would hide rows from the true delimiter.
        ways = [[lines], [[line] for line in lines]] if '"' in text else [[lines]]
        merits = {d: max(merit(d, pieces) for pieces in ways) for d in DELIMITERS.values()}
        best = max(merits, key=merits.__getitem__)
        first_line = next((line for line in lines if line.strip()), "")
        is_one_column = merits[best][1] == 0 or not (merits[best][0] or best in first_line)
        return _ONE_COLUMN if is_one_column else best


def _runs_through(delimiter: str, header: list[str], lines: list[str]) -> bool:
    """Tell whether a character stands among the names, and in most lines."""
    is_in_line = [delimiter in line for line in lines if line.strip()]
    return delimiter in "".join(header) and 2 * sum(is_in_line) > len(is_in_line)


def _is_blank_row(cells: list[str], delimiter: str, line: int) -> bool:
    """In a table of one column, "" is how a missing value is written."""
    return is_blank(cells) and not (delimiter == _ONE_COLUMN and cells == [""] and line > 1)


def _chosen(delimiter: str | None) -> str | None:
    delimiter = (DELIMITERS | {r"\t": "\t"}).get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"--delimiter takes one character, or one of {', '.join(DELIMITERS)}.")
    return delimiter


class _StrayQuote(Enum):
    POSSIBLE = auto()
    LIKELY = auto()


def _stray_quote(lines: list[str], cells: list[str], delimiter: str) -> _StrayQuote | None:
    """Tell a cell of several lines from rows that a stray quotation mark has swallowed."""
    try:
        unpadded = (re.sub(r'" +', '" ' if delimiter == " " else '"', line) for line in lines)
        list(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # The mark that closes it stands inside a cell.
        return _StrayQuote.LIKELY
    rows = [line.replace('"', "").split(delimiter) for line in lines if line.strip()]
    whole = [row for row in rows if len(row) >= len(cells)]
    if 2 * len(whole) <= len(rows):
        return None
    if numbered := [position for position, cell in enumerate(cells) if is_number(cell)]:
        alike = sum(any(is_number(row[position]) for position in numbered) for row in whole)
        return _StrayQuote.LIKELY if 2 * alike > len(rows) else _StrayQuote.POSSIBLE
    return _StrayQuote.LIKELY if len(whole) > 2 and cells[1:] else _StrayQuote.POSSIBLE
