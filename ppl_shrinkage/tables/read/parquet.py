"""The columns of a Parquet file, with each cell spelt as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ppl_shrinkage.tables.read.numbers import unambiguous


class ParquetFile:
    def __init__(self, path: Path, name: str) -> None:
        self._name = name
        with self._reading():
            self._file = pq.ParquetFile(path)
        # pandas stores an unnamed index under such a name.
        self.names = [n for n in self._file.schema_arrow.names if not n.startswith("__index_level")]
        self.row_count = self._file.metadata.num_rows

    def batches(self, rows: int, names: list[str]) -> Iterator[list[pa.Array]]:
        with self._reading():
            for batch in self._file.iter_batches(rows, columns=names):
                yield [_as_text(batch[name], name) for name in names]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split())
            raise ValueError(f"Cannot read {self._name} as Parquet: {cause}") from error


def _as_text(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_nested(column.type):
        raise ValueError(f"Column {name!r} holds lists or records. Leave it out with --ignore.")
    if pa.types.is_duration(column.type):
        column = pa.array(column.to_pandas().dt.total_seconds())
    if getattr(column.type, "extension_name", "") == "pandas.period":
        column = pa.array(column.to_pandas().dt.to_timestamp())
    texts = column.cast(pa.string()).fill_null("")
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return pa.array(list(map(unambiguous, texts.to_pylist())), pa.string())
    return texts
