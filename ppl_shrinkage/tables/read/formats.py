"""Telling a table file's format by its content."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ppl_shrinkage.tables.read.excel import ExcelTable
from ppl_shrinkage.tables.read.parquet import ParquetTable
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.read.text import TextTable
from ppl_shrinkage.tables.reading import Reading

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_FORMATS = {b"PK\x03\x04": ExcelTable, b"PAR1": ParquetTable}


@contextmanager
def open_table(path: Path, reading: Reading) -> Iterator[Table]:
    name = str(path)
    with ExitStack() as stack:
        if path.is_fifo():  # A table is read more than once, which a pipe does not allow.
            copy = stack.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(stack.enter_context(path.open("rb")), copy)
            copy.flush()
            path = Path(copy.name)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == _OLD_EXCEL:
            raise ValueError(
                f"{name} is an old (.xls) or encrypted workbook. Save it as .xlsx or CSV."
            )
        form = _FORMATS.get(magic, TextTable)
        for flag in form.IDLE_FLAGS:
            if vars(reading)[flag] is not None:
                raise ValueError(
                    f"{name} is {form.NOUN}, so it takes no --{flag.replace('_', '-')}."
                )
        yield form(path, name, reading)
