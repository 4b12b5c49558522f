"""A sheet of an Excel workbook, with the type that each cell has.

A formula with no stored value is refused. So is a column of formulas that all store 0, in a
workbook that asks to be recalculated, as those of XlsxWriter do.
"""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring, iterparse

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.read.rows import Row, RowTable
from ppl_shrinkage.tables.reading import Origin, Reading

MOST_UNPACKED_BYTES = 4 * 2**30
_TAG = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


class ExcelTable(RowTable):
    NOUN, IDLE_FLAGS, ROW_WORD = "an Excel file", ("delimiter", "encoding"), "row"

    def __init__(self, path: Path, name: str, reading: Reading) -> None:
        self._path, self.origin = path, Origin(name, is_file=True)
        with self._workbook() as reader:
            sheets = {s.title: s for s in reader.wb.worksheets if s.sheet_state == "visible"}
            titles, tables = list(sheets), [t for t, s in sheets.items() if _holds_a_table(s)]
        if reading.sheet is not None and reading.sheet not in titles:
            raise ValueError(f"{name} has no sheet {reading.sheet!r}. Its sheets are {titles}.")
        if reading.sheet is None and len(tables := tables or titles) != 1:
            raise ValueError(f"{name} has the sheets {tables}. Choose one with --sheet.")
        self._sheet = reading.sheet or tables[0]
        self.notes = [f"The sheet {self._sheet!r} was read."] if titles[1:] else []
        self._find_merges_and_formulas()
        self._read_header(reading.header_line)

    def _rows(self) -> Iterator[Row]:
        return self._without_blanks(self._merged_rows())

    def _fitted(self, line: int, cells: list[Any]) -> list[Any]:
        return super()._fitted(line, cells + [""] * (len(self.names) - len(cells)))

    def _columns(self, rows: Iterator[list[Any]], positions: list[int]) -> list[Any]:
        cells = np.array(
            [[None if row[p] == "" else row[p] for p in positions] for row in rows], object
        )
        return [pd.Series(column, dtype=object) for column in cells.T]

    def _check_readable(self, positions: list[int]) -> None:
        for position in positions:
            row, cell = self._uncomputed.get(position, (0, ""))
            if row > self._header_line:
                raise ValueError(
                    f"Column {self.names[position]!r} of {self.origin.name} has formulas with no "
                    f"stored value, such as in {cell}. Open the workbook in a spreadsheet program, "
                    "recalculate it and save it."
                )

    def _merged_rows(self) -> Iterator[tuple[int, list[Any], bool]]:
        spreading: dict[int, tuple[int, Any]] = {}
        with self._workbook() as reader:
            for number, cells in enumerate(_cells(reader.wb[self._sheet]), 1):
                is_blank = not any(str(cell).strip() for cell in cells)
                for position, last_row in self._merges.get(number, ()):
                    spreading[position] = last_row, (cells[position:] or [""])[0]
                for position, (last_row, value) in spreading.items():
                    if number <= last_row:
                        cells += [""] * (position + 1 - len(cells))
                        cells[position] = value
                yield number, cells, is_blank

    def _find_merges_and_formulas(self) -> None:
        """openpyxl tells of neither while it streams values."""
        from openpyxl.utils import range_boundaries

        #: For each first row, the columns that are merged downwards, with their last rows.
        self._merges: dict[int, list[tuple[int, int]]] = {}
        #: For each column, the row and name of its last formula without a value.
        self._uncomputed: dict[int, tuple[int, str]] = {}
        zeros: dict[int, tuple[int, str]] = {}
        computed: set[int] = set()
        with self._workbook() as reader:
            parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
            for _, element in iterparse(reader.archive.open(parts[self._sheet])):
                if element.tag == f"{_TAG}mergeCell":
                    column, first, _, last = range_boundaries(element.get("ref"))
                    self._merges.setdefault(first, []).append((column - 1, last))
                elif element.tag == f"{_TAG}row":
                    for cell in element.iterfind(f"{_TAG}c[@r][{_TAG}f]"):
                        value, name = cell.findtext(f"{_TAG}v"), cell.attrib["r"]
                        # An array formula fills a range.
                        array = cell.find(f"{_TAG}f[@t='array'][@ref]")
                        filled = name if array is None else array.get("ref")
                        left, _, right, row = range_boundaries(filled)
                        for position in range(left - 1, right):
                            if not value and cell.get("t") != "str":
                                self._uncomputed[position] = row, name
                            elif value in (None, "", "0"):
                                zeros[position] = row, name
                            else:
                                computed.add(position)
                    element.clear()
            # XlsxWriter stores 0 for every result. Among other results, a 0 is a result too.
            if _awaits_calculation(reader):
                self._uncomputed |= {p: cell for p, cell in zeros.items() if p not in computed}

    @contextmanager
    def _workbook(self) -> Iterator[Any]:
        from openpyxl.reader.excel import ExcelReader

        try:
            with self._path.open("rb") as file:
                if sum(m.file_size for m in zipfile.ZipFile(file).infolist()) > MOST_UNPACKED_BYTES:
                    raise ValueError("it unpacks to more than the limit of 4 GiB")
                reader = ExcelReader(file, read_only=True, data_only=True)
                with warnings.catch_warnings(action="ignore"):  # they speak of styles
                    reader.read()
                yield reader
        except Exception as error:  # zipfile, the XML parser and openpyxl each raise several kinds
            raise ValueError(
                f"Cannot read {self.origin.name} as an Excel workbook ({error}). "
                "Save the table as .xlsx or CSV."
            ) from error


def _cells(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    return (["" if v is None else v for v in row] for row in sheet.iter_rows(values_only=True))


def _awaits_calculation(reader: Any) -> bool:
    """openpyxl's own `fullCalcOnLoad` is true even where the file does not say so."""
    book = fromstring(reader.archive.read(reader.parser.workbook_part_name))
    return any(
        settings.get("fullCalcOnLoad") in ("1", "true")
        or settings.get("calcOnSave") in ("0", "false")
        for settings in book.iter(f"{_TAG}calcPr")
    )


def _holds_a_table(sheet: Any) -> bool:
    """Tell whether two of its first rows have several cells, unlike a sheet of notes."""
    widths = (sum(cell != "" for cell in cells) for cells in _cells(sheet))
    return sum(width > 1 for width in islice(filter(None, widths), 20)) > 1
