"""A table file of any format, as named columns of text."""

import difflib
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.cells import check_size
from ppl_shrinkage.tables.read.excel import ExcelFile
from ppl_shrinkage.tables.read.header import (
    ROWS_SAMPLED,
    Row,
    find_header,
    holds_only_numbers,
    is_blank,
)
from ppl_shrinkage.tables.read.parquet import ParquetFile
from ppl_shrinkage.tables.read.reading import Reading
from ppl_shrinkage.tables.read.text import TextFile

_CELLS_AT_A_TIME = 2**19
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


class Table:
    """Rows are indexed by their place in the file, so that errors can point to it.

    Attributes:
        names: A column without a name is called "column1", "column2", ... by its position.
        unnamed: Those names.
        notes: Sentences on how the file was read.
        prefers_point: Whether its form says that 1.234 has a decimal point.
        stores_numbers: Whether its cells can be numbers, which no decimal mark concerns.
        first_blank_row: The place of the first blank row that was skipped between others.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        self.name = str(path)
        if path.is_fifo():
            path = self._copy_of_pipe(path)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == _OLD_EXCEL:
            raise ValueError(
                f"{self.name} is an old (.xls) or encrypted workbook. Save it as .xlsx or CSV."
            )
        is_excel, is_parquet = magic == b"PK\x03\x04", magic == b"PAR1"
        _check_flags_apply(reading, self.name, is_excel, is_parquet)
        self.notes: list[str] = []
        self.prefers_point, self.stores_numbers = True, is_excel or is_parquet
        self.first_blank_row: str | None = None
        self._source: ParquetFile | ExcelFile | TextFile
        if is_parquet:
            self._source = ParquetFile(path, self.name)
            names = self._source.names
        else:
            self._source = (ExcelFile if is_excel else TextFile)(path, self.name, reading)
            self.prefers_point = getattr(self._source, "delimiter", ",") not in ";\t"
            self.notes += self._source.notes
            names = self._read_header(self._source, reading.header_line)
        check_size(1, len(names), self.name)
        self.names = [_tidy(name) or f"column{i}" for i, name in enumerate(names, 1)]
        self.unnamed = [ours for ours, name in zip(self.names, names, strict=True) if not name]

    def find(self, wanted: Sequence[str]) -> list[str]:
        """This table's spelling of each name. Case and spacing count only to break a tie."""
        exact: dict[str, list[str]] = {}
        loose: dict[str, list[str]] = {}
        for name in self.names:
            exact.setdefault(name, []).append(name)
            loose.setdefault(_key(name), []).append(name)
        taken = {_tidy(name) for name in wanted}
        found = [
            exact.get(_tidy(name)) or [n for n in loose.get(_key(name), []) if n not in taken]
            for name in wanted
        ]
        if missing := [name for name, matches in zip(wanted, found, strict=True) if not matches]:
            raise self._missing(missing, [n for n in self.names if [n] not in found])
        for name, matches in zip(wanted, found, strict=True):
            if len(matches) > 1:
                raise ValueError(f"{self.name} has several columns named {name!r}. Rename them.")
        return [matches[0] for matches in found]

    def chunks(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        """The named columns, without padding, some rows at a time."""
        names = list(dict.fromkeys(names))
        positions = [self.names.index(name) for name in names]
        size, is_empty = max(64, _CELLS_AT_A_TIME // len(self.names)), True
        for index, columns in self._batches(size, positions):
            is_empty = False
            texts = (pd.arrays.ArrowExtensionArray(pc.utf8_trim_whitespace(c)) for c in columns)
            yield pd.DataFrame(dict(zip(names, texts, strict=True)), index)
        if is_empty:
            raise self._empty()

    def read(self, names: Sequence[str]) -> pd.DataFrame:
        check_size(getattr(self._source, "row_count", 0), len(names), self.name)
        chunks, rows = [], 0
        for chunk in self.chunks(names):
            rows += len(chunk)
            check_size(rows, len(names), f"So far, {self.name}")
            chunks.append(chunk)
        return pd.concat(chunks)

    def _batches(
        self, size: int, positions: list[int]
    ) -> Iterator[tuple[pd.Index, list[pa.Array]]]:
        source, done = self._source, 0
        if isinstance(source, ParquetFile):
            for columns in source.batches(size, [source.names[p] for p in positions]):
                yield pd.RangeIndex(done + 1, done + 1 + len(columns[0]), name="row"), columns
                done += len(columns[0])
            return
        rows = self._noting_gaps(dropwhile(lambda row: row[0] <= self._header_line, source.rows()))
        while batch := [(line, self._fitted(line, cells)) for line, cells in islice(rows, size)]:
            index = pd.Index([line for line, _ in batch], name=self._row_word)
            yield (
                index,
                [pa.array([cells[p] for _, cells in batch], pa.string()) for p in positions],
            )

    def _noting_gaps(self, rows: Iterator[Row]) -> Iterator[Row]:
        expected, is_text = None, isinstance(self._source, TextFile)
        for line, cells in rows:
            if expected is not None and line > expected:
                self.first_blank_row = self.first_blank_row or f"{self._row_word} {expected}"
            expected = line + 1 + is_text * "".join(cells).count("\n")
            yield line, cells

    @property
    def _row_word(self) -> str:
        return "line" if isinstance(self._source, TextFile) else "row"

    def _read_header(self, source: TextFile | ExcelFile, line: int | None) -> list[str]:
        rows = dropwhile(lambda row: row[0] < (line or 0), source.rows())
        sample = list(islice(rows, ROWS_SAMPLED))
        if not sample:
            raise self._empty()
        position = find_header(sample) if line is None else 0
        self._header_line, names = sample[position]
        if line is None and holds_only_numbers(names):
            raise ValueError(
                f"{self.name} seems to have no column names: {self._row_word} {self._header_line} "
                "holds only numbers. Pass --header-line 0 to call the columns column1, column2, "
                f"..., or --header-line {self._header_line} if those are the names."
            )
        if position:
            self.notes.append(
                f"The column names are in {self._row_word} {self._header_line}, and what is above "
                "was skipped (see --header-line)."
            )
        if line == 0:
            self._header_line = 0
            return [f"column{i}" for i in range(1, len(names) + 1)]
        # Spreadsheets export the empty cells to the right of a table.
        while not (names[-1].strip() or any(c[len(names) - 1 :] > [""] for _, c in sample)):
            names = names[:-1]
        return [name.strip() for name in names]

    def _fitted(self, line: int, cells: list[str]) -> list[str]:
        width = len(self.names)
        if len(cells) >= width and is_blank(cells[width:]):
            return cells
        if len(cells) < width and isinstance(self._source, ExcelFile):
            return cells + [""] * (width - len(cells))
        raise ValueError(
            f"{self._row_word.title()} {line} of {self.name} has {len(cells)} field(s), but there "
            f"are {width} columns. Correct or remove it, quote any cell that holds the delimiter, "
            "or see --delimiter and --header-line."
        )

    def _copy_of_pipe(self, path: Path) -> Path:
        """A table is read more than once, which a pipe does not allow."""
        self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
        with path.open("rb") as pipe:
            shutil.copyfileobj(pipe, self._copy)
        self._copy.flush()
        return Path(self._copy.name)

    def _empty(self) -> ValueError:
        return ValueError(f"{self.name} needs a line of column names and at least one row of data.")

    def _missing(self, missing: list[str], others: list[str]) -> ValueError:
        by_key = {_key(name): name for name in others}
        close = difflib.get_close_matches(_key(missing[0]), by_key, n=1)
        hint = f"Did you mean {by_key[close[0]]!r}?" if close else ""
        hint = hint or f"Its columns are {_listed(self.names)}."
        return ValueError(f"{self.name} has no column {_listed(missing)}. {hint}")


def _check_flags_apply(reading: Reading, name: str, is_excel: bool, is_parquet: bool) -> None:
    applies = {
        "delimiter": not (is_excel or is_parquet),
        "encoding": not (is_excel or is_parquet),
        "header_line": not is_parquet,
        "sheet": is_excel,
    }
    kind = "an Excel" if is_excel else "a Parquet" if is_parquet else "a text"
    for flag, is_allowed in applies.items():
        if getattr(reading, flag) is not None and not is_allowed:
            raise ValueError(f"{name} is {kind} file, so it takes no --{flag.replace('_', '-')}.")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


def _key(name: str) -> str:
    return "".join(_tidy(name).casefold().replace("_", " ").replace("-", " ").split())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (", ..." if names[20:] else "")
