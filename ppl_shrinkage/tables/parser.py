"""From cells to values: the one place that parses them, for a file and a DataFrame alike."""

import warnings
from collections.abc import Hashable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ppl_shrinkage.tables.cells import as_text, distinct, refuse
from ppl_shrinkage.tables.kinds import TIME_DTYPE, Cells, Kind, kind_of
from ppl_shrinkage.tables.reading import DateOrder, DecimalMark, Origin, Reading
from ppl_shrinkage.tables.spelling.dates import SEVERAL_OFFSETS, read_dates, zones_of
from ppl_shrinkage.tables.spelling.labels import MISSING_WORDS
from ppl_shrinkage.tables.spelling.numbers import matches, read_numbers
from ppl_shrinkage.tables.spelling.times import DAY, read_seconds

# Each for a frame, and then for a file.
_FOR_A_STRAY = (
    "Correct it, or leave it empty; if these are categories, use astype('category').",
    "Correct it. If it means a missing value, name it with --na; if the column holds "
    "categories, fit with --categorical.",
)
_FOR_TWO_WAYS = {
    Kind.NUMBER: (
        "Pass decimal= or thousands= to pd.read_csv.",
        "Name the decimal mark with --decimal point or --decimal comma.",
    ),
    Kind.DATE: (
        "Convert the column with pd.to_datetime(..., dayfirst=True or False).",
        "Say which with --date-order dmy or mdy.",
    ),
}
_PLAIN_NUMBER_OR_DATE = r"^(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$|\d{4}-\d\d-\d\d)"
#: What a column's cells mean under each style of writing them.
Meanings = Mapping[Any, np.ndarray]


class Parser:
    """Gives numbers, datetimes, Arrow times, timedeltas and categoricals of text.

    Attributes:
        styles: The decimal mark or date order that each column has shown, kept from chunk to chunk.
    """

    def __init__(
        self, origin: Origin, reading: Reading, fitted_styles: Mapping[Any, Any] | None = None
    ) -> None:
        self.styles: dict[Hashable, Any] = {}
        self._origin, self._fitted_styles = origin, fitted_styles or {}
        self._flags = {Kind.NUMBER: reading.decimal, Kind.DATE: reading.date_order}
        self._words, self._kept = reading.missing_words or (), reading.kept_words or ()

    def cells(self, table: pd.DataFrame) -> dict[Hashable, Cells]:
        return {name: Cells(column, self._words) for name, column in table.items()}

    def parse(
        self, table: Mapping[Hashable, Cells], given: Mapping[Any, Kind | None]
    ) -> dict[Any, tuple[Kind, pd.Series]]:
        """Each column's kind, which is worked out unless it is given, and its values."""
        kinds = {name: given.get(name) or kind_of(c, self._origin) for name, c in table.items()}
        # A column that could be read either way follows the others, so it waits for them.
        meanings = {name: self._meanings(cells, kinds[name]) for name, cells in table.items()}
        parsed = {}
        for name, cells in table.items():
            kind = kinds[name]
            try:
                values = self._values(cells, kind, meanings.pop(name), table)
            except ValueError as error:
                if name in given or not self._may_be_labels(cells, kind):
                    raise
                warnings.warn(f"{error} Until then, it is taken as labels.", stacklevel=2)
                kind, values = Kind.LABEL, self.labels(cells.column)
            parsed[name] = (
                kind,
                pd.Series(values, cells.column.index, name=cells.column.name, copy=False),
            )
        return parsed

    def labels(self, column: pd.Series) -> pd.Categorical:
        codes, values = distinct(column)
        values = values.categories[values.codes] if values.dtype == "category" else values
        if self._origin.is_file or isinstance(values.dtype, pd.ArrowDtype):
            texts = as_text(pd.Series(values, dtype=values.dtype)).to_pylist()
        else:  # A missing value makes pandas turn 3 into 3.0, which is still the same category.
            texts = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]
        gaps = {"", *(set(MISSING_WORDS) - set(self._kept) if self._origin.is_file else ())}
        words, labels = {word.strip().lower() for word in self._words}, dict[str, int]()
        merged = [
            -1 if text in gaps or text.lower() in words else labels.setdefault(text, len(labels))
            for text in texts
        ]
        categories = pd.Index(list(labels), object)
        return pd.Categorical.from_codes(np.array([*merged, -1])[codes], categories, validate=False)

    def _may_be_labels(self, cells: Cells, kind: Kind) -> bool:
        """Ratios look like times, and in a frame anything could be meant as the text that it is."""
        if kind in (Kind.TIME, Kind.DURATION):
            return True
        is_text = cells.stored.dtype.kind in "OU" and not self._origin.is_file
        return is_text and matches(cells.sample(), _PLAIN_NUMBER_OR_DATE).mean() <= 0.5

    def _meanings(self, cells: Cells, kind: Kind) -> Meanings:
        """Empty, unless it is text with a style. If it shows its style, that is noted."""
        meanings: Meanings = {}
        if kind is Kind.NUMBER and cells.stored.dtype.kind in "OU":
            meanings = read_numbers(cells.texts, cells.plain)
            if self._origin.stores_numbers and cells.column.dtype.kind != "U":
                is_stored = [isinstance(value, Real | Decimal) for value in cells.column]
                stored = meanings[DecimalMark.POINT]
                meanings = {m: np.where(is_stored, stored, v) for m, v in meanings.items()}
        elif kind is Kind.DATE and cells.stored.dtype.kind != "M":
            codes, texts = _distinct_texts(cells)
            dates = read_dates(texts, any_iso=not self._origin.is_file)
            meanings = {order: values[codes] for order, values in dates.items()}
        failures = {style: pd.isna(values).sum() for style, values in meanings.items()}
        if len(set(failures.values())) > 1:
            best = min(failures, key=failures.__getitem__)
            is_sure = self._origin.stores_numbers and best is DecimalMark.POINT
            self.styles.setdefault(
                cells.column.name, best if is_sure else self._flags[kind] or best
            )
        return meanings

    def _values(self, cells: Cells, kind: Kind, meanings: Meanings, table: Mapping) -> Any:
        if kind is Kind.LABEL:
            return self.labels(cells.column)
        column = cells.stored
        if (kind, column.dtype.kind) in ((Kind.DATE, "M"), (Kind.DURATION, "m")):
            return pd.DatetimeIndex(column) if kind is Kind.DATE else pd.TimedeltaIndex(column)
        if kind is Kind.TIME and column.dtype == TIME_DTYPE:
            return column.array
        if meanings:
            values = self._in_style(cells, kind, meanings, table)
        elif kind is Kind.TIME or column.dtype.kind in "OU":
            codes, texts = _distinct_texts(cells)
            values = read_seconds(texts)[codes]
        else:
            values = _stored_numbers(column, self._origin.name)
        self._refuse_strays(cells, kind, values)
        if kind is Kind.DATE:
            return _in_their_zone(pd.DatetimeIndex(values), cells)
        if kind is Kind.TIME:
            ticks = pa.array(np.round(1e6 * (values % DAY)), from_pandas=True).cast(pa.int64())
            return pd.array(ticks.cast(TIME_DTYPE.pyarrow_dtype), TIME_DTYPE)
        numbers = cells.without_codes(values)
        return numbers if kind is Kind.NUMBER else pd.to_timedelta(numbers.astype(float), "s")

    def _in_style(self, cells: Cells, kind: Kind, meanings: Meanings, table: Mapping) -> np.ndarray:
        name, origin = cells.column.name, self._origin
        if style := self.styles.get(name) or self._flags[kind]:
            return meanings[style]
        first, second = meanings.values()
        differs = (first != second) & ~pd.isna(first) & ~pd.isna(second)
        if not differs.any():
            return first
        styles, fitted = meanings.keys() & self.styles.values(), self._fitted_styles.get(name)
        if fitted in meanings and not origin.is_file:
            styles = {fitted}
        elif kind is Kind.NUMBER:
            has_no_comma = origin.prefers_point and not matches(cells.texts, ",").any()
            if (len(styles) != 1 and has_no_comma) or (not styles and _stores_fractions(table)):
                styles = {DecimalMark.POINT}
        elif fitted in meanings and not styles:
            styles = {DateOrder(str(fitted))}
            warnings.warn(
                f"Column {name!r} has dates that can be read two ways. They were read as "
                f"{fitted}, as in training (see --date-order).",
                stacklevel=2,
            )
        if len(styles) != 1:
            remedy = _FOR_TWO_WAYS[kind][origin.is_file]
            refuse(cells.column, origin.name, differs, "{!r}, which can be read two ways,", remedy)
        self.styles[name] = style = styles.pop()
        return meanings[style]

    def _refuse_strays(self, cells: Cells, kind: Kind, values: np.ndarray) -> None:
        column, origin = cells.column, self._origin
        if (has_no_value := np.isnan(values)).any():
            others = " like the others" if origin.is_file else ""
            problem = f"{{!r}}, which is no {kind.value}{others},"
            remedy = origin.remedy or _FOR_A_STRAY[origin.is_file]
            refuse(column, origin.name, has_no_value & cells.is_known, problem, remedy)
        refuse(column, origin.name, np.isinf(values), "an infinite value", "Correct or drop it.")


def _distinct_texts(cells: Cells) -> tuple[np.ndarray, pd.Series]:
    encoded = cells.texts.dictionary_encode("encode")
    return encoded.indices.to_numpy(), pd.Series(encoded.dictionary.to_pylist(), dtype=object)


def _in_their_zone(in_utc: pd.DatetimeIndex, cells: Cells) -> pd.DatetimeIndex:
    zones = zones_of(_distinct_texts(cells)[1])
    if zones <= {None}:
        return in_utc
    if None in zones:
        warnings.warn(
            f"Column {cells.column.name!r} has some dates with a time zone and some without, "
            "which are taken as UTC.",
            stacklevel=2,
        )
    return in_utc.tz_localize("UTC").tz_convert(SEVERAL_OFFSETS if len(zones) > 1 else zones.pop())


def _stored_numbers(column: pd.Series, what: str) -> np.ndarray:
    if column.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: column {column.name!r} of {what} is complex."
        )
    if column.dtype.kind == "M":
        raise ValueError(f"Column {column.name!r} of {what} holds dates, but must hold numbers.")
    if column.dtype.kind == "m":
        return pd.TimedeltaIndex(column).to_numpy() / np.timedelta64(1, "s")
    if isinstance(column.dtype, np.dtype):  # A copy in float64 could dwarf the table.
        return column.to_numpy()
    return column.to_numpy(float, na_value=np.nan)


def _stores_fractions(table: Mapping[Hashable, Cells]) -> bool:
    columns = (cells.stored for cells in table.values() if cells.stored.dtype.kind == "f")
    return any((column.dropna().to_numpy(float) % 1).any() for column in columns)
