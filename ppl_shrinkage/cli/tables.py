"""Reading a delimited text file with a header. What it cannot read for sure, it refuses."""

import codecs
import csv
import difflib
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ppl_shrinkage.estimators.encoding import numeric_table

_DELIMITERS = ",\t;|"


@dataclass(frozen=True)
class TextTable:
    """A file's cells as text, indexed by line number so that errors can point into the file."""

    path: Path
    cells: pd.DataFrame

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def numbers(self, names: Sequence[str]) -> pd.DataFrame:
        """The named columns, in that order."""
        wanted = [name.strip() for name in names]
        if missing := [name for name in wanted if name not in self.cells]:
            others = {name.lower(): name for name in self.names if name not in wanted}
            close = difflib.get_close_matches(missing[0].lower(), others, n=1)
            shown = ", ".join(map(repr, self.names[:20])) + (", ..." if self.names[20:] else "")
            hint = f"Did you mean {others[close[0]]!r}?" if close else f"Its columns are {shown}."
            raise ValueError(f"{self.path} has no column {', '.join(map(repr, missing))}. {hint}")
        if "" in wanted:
            raise ValueError(
                f"Column {self.names.index('') + 1} of {self.path} has no name. "
                "Name it, or remove it if it only numbers the rows."
            )
        if repeated := [
            name for name, n in Counter(self.names).items() if n > 1 and name in wanted
        ]:
            raise ValueError(f"{self.path} has several columns named {repeated[0]!r}. Rename them.")
        cells = self.cells[wanted]
        return pd.DataFrame(numeric_table(cells.mask(cells == ""), str(self.path)), columns=wanted)


def read_table(path: Path) -> TextTable:
    text = _decode(path)
    header = text.lstrip().partition("\n")[0]
    # Quoted names may hold any delimiter, so count fields and not characters.
    delimiter = max(_DELIMITERS, key=lambda d: len(next(csv.reader([header], delimiter=d), [])))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    try:
        for row in reader:
            # A line of empty cells is a row with missing values; only a bare line is no row.
            if len(row) > 1 or "".join(row).strip():
                rows[reader.line_num] = [cell.strip() for cell in row]
    except csv.Error as error:
        raise ValueError(f"Cannot read {path} at line {reader.line_num}: {error}.") from error
    if len(rows) < 2:
        raise ValueError(f"{path} needs a line of column names and at least one row of data.")
    names = rows.pop(min(rows))
    for line, row in rows.items():
        if len(row) != len(names):
            raise ValueError(
                f"Line {line} of {path} has {len(row)} field(s), but the header has {len(names)}. "
                "The first line must name the columns, and every other line give a value for each."
            )
    cells = pd.DataFrame(rows.values(), pd.Index(rows, name="line"), names, dtype=object)
    # Spreadsheets export the empty cells that follow a table, to the right and below.
    filled = (cells != "").to_numpy()
    is_column = filled.any(axis=0) | (cells.columns != "")
    is_row = filled.any(axis=1)[::-1].cumsum()[::-1] > 0
    return TextTable(path, cells.loc[is_row, is_column])


def _decode(path: Path) -> str:
    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as a CSV file in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
