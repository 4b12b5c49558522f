"""A table file, read as a saved model expects its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.outputs import output_names
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.cells import as_text
from ppl_shrinkage.tables.columns import numbers_of
from ppl_shrinkage.tables.parsing import Cells, Kind, Parser, kind_of
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import Reading
from ppl_shrinkage.tables.spelling import MISSING_WORDS


class ModelTable:
    """It reads the model's columns that are in `names`, or else all that the model needs."""

    def __init__(
        self, model: FittedModel, table: Table, reading: Reading, names: Sequence[str] | None = None
    ) -> None:
        encoder, self._table = model.encoder, table
        self._target = model.target
        columns = {n: c for n, c in zip(encoder.names, encoder.columns, strict=True) if c.kind}
        self.names = names = list(columns if names is None else names)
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

    def has_target(self, cells: pd.DataFrame, name: str) -> np.ndarray:
        """Mark the rows with a value in that column. A word such as NA is one if it is a class."""
        column = self._parser.cells(cells[[name]])[name]
        if self._kind_of_target(column) is not Kind.LABEL:
            return column.is_known
        gaps = set(MISSING_WORDS) - set(output_names(self._target))
        is_word = pd.Series(as_text(cells[name]).to_pylist()).isin(gaps).to_numpy()
        return (self._parser.labels(column).codes >= 0) & ~is_word

    def target(self, cells: pd.DataFrame, name: str) -> pd.Series:
        """Return that column as the fit had it: as its classes, or as numbers."""
        columns = self._parser.cells(cells[[name]])
        kind, values = self._parser.parse(columns, {name: self._kind_of_target(columns[name])})[
            name
        ]
        if kind is not Kind.LABEL:
            values = pd.Series(numbers_of(values), cells.index, name=name)
        if not isinstance(self._target, ClassTarget):
            return values
        labels = self._target.classes.tolist()
        classes = {str(each).strip() if kind is Kind.LABEL else each: each for each in labels}
        return values.astype(object).map(lambda value: classes.get(value, value))

    def _kind_of_target(self, column: Cells) -> Kind:
        if isinstance(self._target, ClassTarget):
            return Kind.NUMBER if self._target.classes.dtype.kind in "biuf" else Kind.LABEL
        # Durations that are all under a day look like times of day.
        is_duration = kind_of(column, self._table.origin) in (Kind.DURATION, Kind.TIME)
        return Kind.DURATION if is_duration else Kind.NUMBER


def not_found(table: Table, names: list[str]) -> dict[str, str]:
    """Say why each name that does not match one column of the table does not."""
    exact = [name for name in names if table.names.count(name) == 1]
    reasons = {}
    for name in set(names) - set(exact):
        try:
            table.find([*exact, name])
        except ValueError as error:
            reasons[name] = str(error)
    return reasons
