"""The rows of a delimited text file."""

import codecs
import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ppl_shrinkage.tables.read.header import (
    ROWS_SAMPLED,
    Row,
    find_header,
    holds_only_numbers,
    is_blank,
)
from ppl_shrinkage.tables.read.reading import Reading

# In order of preference, as a file with semicolons often has commas inside its numbers.
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_ONE_COLUMN = "\x1f"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LONGEST_LINE = 2**24
_BLOCK_BYTES = 2**20


class TextFile:
    """Attributes:
    notes: What was worked out that the user may want to check.
    """

    def __init__(self, path: Path, name: str, reading: Reading) -> None:
        self._path, self._name = path, name
        self.encoding = _checked(reading.encoding) or self._guess_encoding()
        self.delimiter = _chosen(reading.delimiter) or self._guess_delimiter(reading.header_line)
        self.notes = []
        if self.encoding == "cp1252" and reading.encoding is None:
            self.notes.append("It is not UTF-8, so it was read as Windows-1252 (see --encoding).")

    def rows(self) -> Iterator[Row]:
        return self._split(self._lines(), self.delimiter)

    def _lines(self) -> Iterator[str]:
        try:
            with self._path.open(encoding=self.encoding) as file:
                while line := file.readline(_LONGEST_LINE):
                    if "\0" in line or len(line) == _LONGEST_LINE:
                        raise self._not_text()
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except UnicodeError as error:
            raise ValueError(
                f"{self._name} is not {self.encoding} text. Name its encoding with --encoding."
            ) from error

    def _split(self, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip().removeprefix("# ") + "\n" for line in lines)
        ran_out = False

        def watched() -> Iterator[str]:
            nonlocal ran_out
            yield from lines
            ran_out = True

        reader, start = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                if ran_out:
                    raise csv.Error("a quotation mark opens there, and none closes")
                # In a table of one column, "" is how a missing value is written.
                if not is_blank(cells) or (
                    delimiter == _ONE_COLUMN and cells == [""] and start > 1
                ):
                    yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"Cannot read line {start} of {self._name}: {error}. Check its quotation marks."
            ) from error

    def _guess_encoding(self) -> str:
        with self._path.open("rb") as file:
            block = file.read(_BLOCK_BYTES)
            for mark, encoding in _MARKS.items():
                if block.startswith(mark):
                    return encoding
            even, odd = block[::2].count(0), block[1::2].count(0)
            if abs(even - odd) > len(block) / 4:
                return "utf-16-be" if even > odd else "utf-16-le"
            if even or odd:
                raise self._not_text()
            decoder = codecs.getincrementaldecoder("utf-8")()
            try:
                while block:
                    decoder.decode(block)
                    block = file.read(_BLOCK_BYTES)
                decoder.decode(b"", final=True)
            except UnicodeDecodeError:
                return "cp1252"
        return "utf-8"

    def _guess_delimiter(self, header_line: int | None) -> str:
        skipped = max(0, (header_line or 0) - 1)
        lines = list(islice(self._lines(), skipped, skipped + ROWS_SAMPLED))

        def merit(delimiter: str) -> tuple[bool, int]:
            rows: list[Row] = []
            # The sample may end inside quotes. Reading the file reports any real fault.
            with suppress(ValueError):
                rows.extend(self._split(lines, delimiter))
            widths = Counter(len(cells) for _, cells in rows)
            width = max(widths, key=lambda width: (widths[width], width), default=0)
            if width < 2:
                return False, 0
            header = rows[find_header(rows) if header_line is None else 0][1]
            has_names = header_line is not None or not holds_only_numbers(header)
            return has_names and len(header) > 1, widths[width]

        merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS.values()}
        best = max(merits, key=merits.__getitem__)
        first_line = next((line for line in lines if line.strip()), "")
        is_one_column = merits[best][1] == 0 or not (merits[best][0] or best in first_line)
        return _ONE_COLUMN if is_one_column else best

    def _not_text(self) -> ValueError:
        return ValueError(
            f"{self._name} is neither a text table, an Excel workbook (.xlsx) nor a Parquet file. "
            "Unpack it if it is compressed, or save it in one of those forms."
        )


def _checked(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError as error:
        raise ValueError(f"--encoding {encoding} is unknown. Try utf-8 or cp1250.") from error
    return encoding


def _chosen(delimiter: str | None) -> str | None:
    delimiter = (DELIMITERS | {r"\t": "\t"}).get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"--delimiter takes one character, or one of {', '.join(DELIMITERS)}.")
    return delimiter
