"""A table file, read as a saved model expects its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.outputs import output_names
from ppl_shrinkage.tables.parsing import Parser
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import Reading
from ppl_shrinkage.tables.spelling import MISSING_WORDS


class ModelTable:
    """It reads the model's columns that are in `names`, or else all that the model needs."""

    def __init__(
        self, model: FittedModel, table: Table, reading: Reading, names: Sequence[str] | None = None
    ) -> None:
        encoder, self._table = model.encoder, table
        columns = {n: c for n, c in zip(encoder.names, encoder.columns, strict=True) if c.kind}
        names = list(columns if names is None else names)
        #: The table's spelling of each of the model's names.
        self._spellings = spellings = dict(zip(names, table.find(names), strict=True))
        words = [*encoder.missing_words, *(reading.missing_words or ())]
        # The fit's own labels say whether "NA" is one.
        reading = replace(reading, missing_words=words, kept_words=MISSING_WORDS)
        styles = {theirs: encoder.styles.get(ours, "") for ours, theirs in spellings.items()}
        self._kinds = {theirs: columns[ours].kind for ours, theirs in spellings.items()}
        self._parser = Parser(table.origin, reading, styles)
        self._labels = {label for column in columns.values() for label in column.known_labels}
        self._labels |= set(output_names(model.target))
        self._checked = [*encoder.names, *model.target.names]
        # A fit would stop at units, even if they are only under the target.
        table.refuse_units(table.names, [*words, *self._labels])

    def chunks(self, others: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
        """Yield the cells of those columns and of any others, some rows at a time."""
        names = [*self._spellings.values(), *others]
        return self._table.chunks(names, self._labels, also_checked=self._checked)

    def parsed(self, cells: pd.DataFrame, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the values of all of a chunk's columns or of some, under the model's names."""
        spellings = self._spellings if names is None else {n: self._spellings[n] for n in names}
        columns = self._parser.cells(cells[list(spellings.values())])
        parsed = self._parser.parse(columns, self._kinds)
        values = {ours: parsed[theirs][1] for ours, theirs in spellings.items()}
        return pd.DataFrame(values, cells.index)
