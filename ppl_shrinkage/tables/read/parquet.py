"""A Parquet file, with the types that it has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ppl_shrinkage.tables.cells import check_size
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import Origin, Reading


class ParquetTable(Table):
    NOUN, IDLE_FLAGS = "a Parquet file", ("delimiter", "encoding", "header_line", "sheet")

    def __init__(self, path: Path, name: str, reading: Reading) -> None:
        import pyarrow.parquet as pq

        self.origin, self.notes = Origin(name, is_file=True, declares_types=True), []
        with self._reading():
            self._file = pq.ParquetFile(path)
        # pandas stores an unnamed index under such a name.
        self._fields = [
            f for f in self._file.schema_arrow if not f.name.startswith("__index_level")
        ]
        self._name_columns([field.name for field in self._fields])

    def read(self, names: list[str]) -> pd.DataFrame:
        check_size(self._file.metadata.num_rows, len(names), self.origin.name)
        return super().read(names)

    def _check_readable(self, positions: list[int]) -> None:
        if nested := [self.names[p] for p in positions if pa.types.is_nested(self._fields[p].type)]:
            raise ValueError(
                f"Column {nested[0]!r} holds lists or records. Leave it out with --ignore."
            )

    def _frames(self, size: int, positions: list[int]) -> Iterator[pd.DataFrame]:
        names, done = {p: self._fields[p].name for p in positions}, 0
        with self._reading():
            for batch in self._file.iter_batches(size, columns=list(names.values())):
                index = pd.RangeIndex(done + 1, (done := done + len(batch)) + 1, name="row")
                columns = {p: _in_pandas(batch[name]) for p, name in names.items()}
                yield pd.DataFrame(columns, index, copy=False)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"Cannot read {self.origin.name} as Parquet: {cause}") from error


def _in_pandas(column: pa.Array) -> pd.api.extensions.ExtensionArray:
    """Keep Arrow's types where they serve, since NumPy's would round a long code beside a gap."""
    is_special = isinstance(column.type, pa.BaseExtensionType) or pa.types.is_duration(column.type)
    return column.to_pandas().array if is_special else pd.arrays.ArrowExtensionArray(column)
