"""The rows of a sheet of an Excel workbook, with each cell spelt as text."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from ppl_shrinkage.tables.read.header import Row, is_blank
from ppl_shrinkage.tables.read.numbers import unambiguous
from ppl_shrinkage.tables.read.reading import Reading

MOST_UNPACKED_BYTES = 4 * 2**30


class ExcelFile:
    def __init__(self, path: Path, name: str, reading: Reading) -> None:
        self._path, self._name = path, name
        with self._workbook() as book:
            titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            heights = {title: _height_up_to(book[title], 20) for title in titles}
        if reading.sheet is not None and reading.sheet not in titles:
            raise ValueError(f"{name} has no sheet {reading.sheet!r}. Its sheets are {titles}.")
        tables = [title for title in titles if heights[title] > 1] or titles
        if reading.sheet is None and len(tables) != 1:
            raise ValueError(f"{name} has the sheets {tables}. Choose one with --sheet.")
        self._sheet = reading.sheet or tables[0]
        self.notes = [f"The sheet {self._sheet!r} was read."] if titles[1:] else []

    def rows(self) -> Iterator[Row]:
        with self._workbook() as book:
            yield from _rows(book[self._sheet])

    @contextmanager
    def _workbook(self) -> Iterator[Any]:
        from openpyxl import load_workbook

        try:
            with self._path.open("rb") as file:
                if sum(m.file_size for m in zipfile.ZipFile(file).infolist()) > MOST_UNPACKED_BYTES:
                    raise ValueError("it unpacks to more than the limit of 4 GiB")
                with warnings.catch_warnings(action="ignore"):  # they speak of styles
                    book = load_workbook(file, read_only=True, data_only=True)
                yield book
        except Exception as error:  # zipfile, the XML parser and openpyxl each raise several kinds
            raise ValueError(
                f"Cannot read {self._name} as an Excel workbook ({error}). "
                "Save the table as .xlsx or CSV."
            ) from error


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state them wrongly
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(map(_as_text, values))
        if not is_blank(cells):
            yield number, cells


def _as_text(value: Any) -> str:
    if isinstance(value, float):
        return unambiguous(str(value))
    return "" if value is None else str(value)


def _height_up_to(sheet: Any, most: int) -> int:
    """The number of rows with several cells: a sheet of notes has none."""
    return sum(sum(map(bool, cells)) > 1 for _, cells in islice(_rows(sheet), most))
