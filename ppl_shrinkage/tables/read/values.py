"""From a table's text to numbers, dates and labels, read one way throughout the file."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.cells import refuse
from ppl_shrinkage.tables.read.dates import looks_like_date, read_dates
from ppl_shrinkage.tables.read.numbers import read_numbers, replaced
from ppl_shrinkage.tables.read.reading import DecimalMark, Reading
from ppl_shrinkage.tables.read.table import Table

_MISSING = ("", "na", "n/a", "n.a.", "?", "nan", "nat", "null", "#n/a", "<na>", r"\n")
# Among labels, these may well be a label.
_MISSING_AMONG_NUMBERS = ("none", "-", "--", "–", "—", ".")
_IDLE_ZEROS = r"(\d)[.,]0{1,2}$"
_CELLS_THAT_SHOW_A_KIND = 2000


class Kind(Enum):
    NUMBER = auto()
    DATE = auto()
    LABEL = auto()


class ValueReader:
    """It remembers how each column writes numbers or dates, from one chunk to the next."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self._table = table
        self._flags = {Kind.NUMBER: reading.decimal, Kind.DATE: reading.date_order}
        self._missing = [*_MISSING, *(word.strip().lower() for word in reading.missing_words or ())]
        self._styles: dict[Kind, dict[str, Any]] = {Kind.NUMBER: {}, Kind.DATE: {}}

    @property
    def uses_decimal_commas(self) -> bool:
        return DecimalMark.COMMA in self._styles[Kind.NUMBER].values()

    def kind_of(self, texts: pd.Series) -> Kind:
        """Half is enough: the stray words are then refused, and never become categories."""
        known = texts[~self.is_missing(texts, Kind.NUMBER)]
        known = known.iloc[:: 1 + len(known) // _CELLS_THAT_SHOW_A_KIND]
        if known.empty:
            return Kind.LABEL
        if looks_like_date(known.astype(object)).mean() >= 0.5:
            return Kind.DATE
        is_number = ~np.isnan(list(read_numbers(known).values())).all(axis=0)
        return Kind.NUMBER if is_number.mean() >= 0.5 else Kind.LABEL

    def is_missing(self, texts: pd.Series, kind: Kind) -> np.ndarray:
        words = self._missing + ([] if kind is Kind.LABEL else list(_MISSING_AMONG_NUMBERS))
        if kind is Kind.NUMBER and len(self._missing) > len(_MISSING):
            texts = replaced(texts, _IDLE_ZEROS, r"\1")  # -999.0 is -999
            words += [re.sub(_IDLE_ZEROS, r"\1", word) for word in words]
        return texts.str.lower().isin(words).to_numpy(bool)

    def read(self, cells: pd.DataFrame, kinds: Mapping[str, Kind]) -> pd.DataFrame:
        texts = {n: cells[n].mask(self.is_missing(cells[n], k), "") for n, k in kinds.items()}
        columns, unsure = {}, {}
        for name, kind in kinds.items():
            if kind is Kind.LABEL:
                columns[name] = pd.Categorical(texts[name].astype(object).replace("", None))
                continue
            read: Any = read_numbers if kind is Kind.NUMBER else read_dates
            meanings = {style: np.asarray(values) for style, values in read(texts[name]).items()}
            if style := self._own_style(name, kind, meanings):
                columns[name] = self._checked(texts[name], kind, meanings[style])
            else:
                unsure[name] = meanings
        # A column that could be read either way follows the others, so it waits for them.
        for name, meanings in unsure.items():
            values = self._either_way(texts[name], kinds[name], meanings)
            columns[name] = self._checked(texts[name], kinds[name], values)
        return pd.DataFrame({name: columns[name] for name in kinds}, cells.index)

    def _own_style(self, name: str, kind: Kind, meanings: Mapping[Any, np.ndarray]) -> Any:
        failures = {style: pd.isna(values).sum() for style, values in meanings.items()}
        if len(set(failures.values())) > 1:
            best = min(failures, key=failures.__getitem__)
            is_stored = self._table.stores_numbers and best is DecimalMark.POINT
            self._styles[kind].setdefault(name, best if is_stored else self._flags[kind] or best)
        return self._styles[kind].get(name) or self._flags[kind]

    def _either_way(
        self, texts: pd.Series, kind: Kind, meanings: Mapping[Any, np.ndarray]
    ) -> np.ndarray:
        first, second = meanings.values()
        differs = (first != second) & ~pd.isna(first) & ~pd.isna(second)
        if not differs.any():
            return first
        styles = set(self._styles[kind].values())
        is_plain = kind is Kind.NUMBER and not texts.str.contains(",", regex=False).any()
        if len(styles) != 1 and is_plain and self._table.prefers_point:
            styles = {DecimalMark.POINT}
        if len(styles) != 1:
            remedy = "Say which with --date-order dmy or mdy."
            if kind is Kind.NUMBER:
                remedy = "Name the decimal mark with --decimal point or --decimal comma."
            refuse(texts, self._table.name, differs, "{!r}, which can be read two ways,", remedy)
        self._styles[kind][texts.name] = style = styles.pop()
        return meanings[style]

    def _checked(self, texts: pd.Series, kind: Kind, values: np.ndarray) -> np.ndarray:
        is_stray = pd.isna(values) & (texts != "").to_numpy(bool)
        problem = f"{{!r}}, which is no {kind.name.lower()} like the others,"
        remedy = (
            "Correct it. If it means a missing value, name it with --na; if the column holds "
            "categories, fit with --categorical."
        )
        refuse(texts, self._table.name, is_stray, problem, remedy)
        if kind is Kind.NUMBER:
            refuse(texts, self._table.name, np.isinf(values), "an infinite value", "Correct it.")
        return values


def respelt(labels: pd.Series, known: Sequence[str]) -> pd.Series:
    """Spell labels as in training, where they differ only by case, padding or a trailing .0."""

    def key(label: str) -> str:
        return label.strip().casefold().removesuffix(".0")

    exact, by_key = set(known), {key(label): label for label in reversed(known)}
    spellings = {v: v if v in exact else by_key.get(key(v), v) for v in labels.cat.categories}
    return labels.astype(object).map(spellings)
