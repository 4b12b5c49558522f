"""New rows, read as a prediction reads them, and kept to be compared with the training table."""

from collections.abc import Callable, Collection
from typing import cast

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.columns import Column
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.exposure import Exposure, read_exposure
from ppl_shrinkage.tables.parsing import Labels, Parser
from ppl_shrinkage.tables.reading import Origin, Reading

# More rows than this would show only changes that are too small to matter.
MOST_ROWS_COMPARED = 20_000
_FEWEST_ROWS_COMPARED, _MOST_CELLS_COMPARED = 1000, 2**24
#: It returns some rows of the columns that it is given, which have the encoder's names.
Reader = Callable[[list[str]], pd.DataFrame]


class NewRows:
    """Every row is parsed, and a random sample is kept, so a table can come a part at a time.

    Attributes:
        columns: The columns that the model reads, by name, but for any that are ignored.
        faults: Why each of those is absent or cannot be read. They are not read again.
        count: The number of rows so far.
    """

    def __init__(self, encoder: Encoder, ignored: Collection[str] = ()) -> None:
        if unknown := [name for name in ignored if name not in encoder.names]:
            raise ValueError(
                f"The model has no column {unknown[0]!r} to ignore. Spell it as in training."
            )
        self.encoder = encoder = encoder.without_unread_columns()
        pairs = zip(encoder.names, encoder.columns, strict=True)
        self.columns: dict[str, Column] = {
            name: column for name, column in pairs if column.kind and name not in ignored
        }
        self.faults: dict[str, str] = {}
        self.count = 0
        self._room = sample_size(len(self.columns))
        # Each row draws a number, which is its index, and the lowest numbers make the sample.
        self._rng = np.random.default_rng(0)
        self._parts: list[pd.DataFrame] = []

    def add(self, read: Reader, count: int) -> None:
        """Take `count` more rows."""
        lots = self._rng.random(count)
        kept = np.sort(lots.argsort()[: self._room])
        names = [name for name in self.columns if name not in self.faults]
        try:
            values = self._values(read(names), kept)
        except (ValueError, TypeError):
            # A prediction stops at the first column that it cannot read, but here each is named.
            values = {}
            for name in names:
                try:
                    values |= self._values(read([name]), kept)
                except (ValueError, TypeError) as error:
                    self.faults[name] = str(error)
        # With its type given, pandas does not turn text into Arrow's, which refuses some.
        index = pd.Index(lots[kept])
        columns = {name: pd.Series(each, index, each.dtype) for name, each in values.items()}
        self._parts.append(pd.DataFrame(columns, index))
        self.count += count
        if sum(map(len, self._parts)) > 2 * self._room:
            self._parts = [self.sample()]

    def sample(self) -> pd.DataFrame:
        """Return the readable columns: numbers as their measures, and labels as text."""
        rows = pd.concat(self._parts, join="inner")
        return rows.iloc[np.sort(rows.index.argsort()[: self._room])]

    def _values(self, table: pd.DataFrame, kept: np.ndarray) -> dict[str, np.ndarray]:
        encoder = self.encoder
        parser = Parser(Origin("X"), Reading(missing_words=encoder.missing_words), encoder.styles)
        kinds = {name: self.columns[name].kind for name in table.columns}
        found = {}
        for key, (_, values) in parser.values(parser.cells(table), kinds).items():
            name = cast(str, key)
            if isinstance(values, Labels):
                # The code of a missing value is -1, which picks the last text.
                found[name] = np.array([*values.texts, ""], object)[values.codes[kept]]
            elif isinstance(self.columns[name], Exposure):
                found[name] = read_exposure(table, table.columns.get_loc(name), parser)[kept]
            else:
                found[name] = self.columns[name].measure(values, name)[kept].astype(float)
        return found


def sample_size(columns: int) -> int:
    """Return how many rows to keep of a long table with so many columns."""
    room = _MOST_CELLS_COMPARED // max(1, columns)
    return int(np.clip(room, _FEWEST_ROWS_COMPARED, MOST_ROWS_COMPARED))


def weights_without_copies(rows: pd.DataFrame) -> np.ndarray:
    """Weigh the rows so that equal ones count once, or as often as chance would bring them about.

    A fit drops copies before it sums up its table, so they are no sign of a change. Its own rule,
    in `repeats.py`, needs the targets and more rows than may come here.
    """
    expected = np.full(len(rows), float(len(rows)))
    row_numbers = np.zeros(len(rows), int)
    for _, column in rows.items():
        codes = pd.factorize(column.to_numpy(), use_na_sentinel=False)[0]
        expected *= np.bincount(codes)[codes] / len(rows)
        row_numbers = pd.factorize(row_numbers * len(rows) + codes)[0]
    counts = np.bincount(row_numbers)[row_numbers]
    return expected.clip(1, counts) / counts
