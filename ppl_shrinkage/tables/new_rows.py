"""New rows, read as a prediction reads them, and kept to be compared with the training table."""

from collections.abc import Callable, Collection
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.columns import Column
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.exposure import Exposure, read_exposure
from ppl_shrinkage.tables.lottery import Lottery
from ppl_shrinkage.tables.parsing import Labels, Parser
from ppl_shrinkage.tables.reading import Origin, Reading

#: It returns some rows of the columns that it is given, which have the encoder's names.
Reader = Callable[[list[str]], pd.DataFrame]


class NewRows:
    """Every row is parsed, and a random sample is kept, so a table can come a part at a time.

    Attributes:
        columns: The columns that the model reads, by name, but for any that are ignored.
        faults: Why each of those is absent or cannot be read. They are not read again.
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
        self._lottery = Lottery(len(self.columns))

    @property
    def count(self) -> int:
        """The number of rows so far."""
        return self._lottery.count

    def add(self, read: Reader, count: int) -> None:
        """Take `count` more rows."""
        self._lottery.add(partial(self._readable, read), count)

    def sample(self) -> pd.DataFrame:
        """Return the readable columns: numbers as their measures, and labels as text."""
        return self._lottery.sample().reset_index(drop=True)

    def _readable(self, read: Reader, kept: np.ndarray) -> pd.DataFrame:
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
        columns = {name: pd.Series(each, kept, each.dtype) for name, each in values.items()}
        return pd.DataFrame(columns, kept)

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
