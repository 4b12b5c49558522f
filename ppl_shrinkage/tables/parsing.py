"""What each column holds, and its values: the one parser, for a file and a DataFrame alike."""

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.arrays import DatetimeArray

from ppl_shrinkage.tables.cells import Array, as_text, coded, column_arrays, column_names, refuse
from ppl_shrinkage.tables.date_forms import are_dates
from ppl_shrinkage.tables.reading import DateOrder, DecimalMark, Origin, Reading
from ppl_shrinkage.tables.spelling import (
    DAY,
    DOTTED_TIME,
    FULL_WIDTH,
    MISSING_WORDS,
    NO_VALUE,
    SEVERAL_OFFSETS,
    looks_like_date,
    matches,
    narrowed,
    plain_dates,
    plain_numbers,
    read_dates,
    read_numbers,
    read_seconds,
    zones_of,
)
from ppl_shrinkage.tables.strays import describe_stray
from ppl_shrinkage.tables.units import are_quantities

TIME_DTYPE = pd.ArrowDtype(pa.time64("us"))
_CELLS_THAT_SHOW_A_KIND = 2000
_IDLE_ZEROS = r"(\d)[.,]0{1,2}$"
_NO_VALUE = pa.array(NO_VALUE)
_TYPES_OF_NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean")


class Kind(Enum):
    NUMBER = "number"
    DATE = "date"
    TIME = "time of day"
    DURATION = "duration"
    LABEL = "label"


@dataclass(slots=True)
class Labels:
    """A column of labels, like a `pd.Categorical` but far quicker to build."""

    #: Each row's position among the texts, or -1 if it is missing.
    codes: np.ndarray
    texts: list[str]

    def __len__(self) -> int:
        return len(self.codes)

    def categorical(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.texts, object), validate=False)


#: A parsed column: numbers, datetimes, Arrow times, timedeltas or labels.
Values: TypeAlias = Array | Labels


class Cells:
    """A column as it came, and what is worked out of it on the way to its kind and its values.

    Each step is taken only when it is needed, so a column that has its type already costs little.
    """

    def __init__(
        self, array: Array, name: Hashable, index: pd.Index, missing_words: Sequence[str] = ()
    ) -> None:
        self.array, self.name, self.index, self._words = array, name, index, missing_words

    @cached_property
    def column(self) -> pd.Series:
        return pd.Series(self.array, self.index, self.array.dtype, self.name, copy=False)

    @cached_property
    def stored(self) -> Array:
        """The cells, with the type that all of them have, if there is one."""
        array = self.array
        if isinstance(array, pd.arrays.PeriodArray):
            return array.to_timestamp()
        if not isinstance(array, np.ndarray) or array.dtype.kind != "O":
            return array
        held = pd.api.types.infer_dtype(array, skipna=False)
        if held in _TYPES_OF_NUMBERS:
            return np.array(array.tolist())
        if held in ("string", "date"):
            return array
        (inferred,) = column_arrays(self.column.infer_objects().to_frame(), [0])
        return inferred.to_timestamp() if isinstance(inferred, pd.arrays.PeriodArray) else inferred

    @cached_property
    def texts(self) -> pa.Array:
        """The cells as text, which is null where a number or a date would be missing."""
        texts = as_text(self.column)
        if pc.string_is_ascii(texts).false_count and matches(texts, FULL_WIDTH).any():
            texts = pa.array(map(narrowed, texts.to_pylist()), pa.string())
        is_gap = pc.is_in(lower := pc.ascii_lower(texts), _NO_VALUE)
        if self._words:  # -999.0 is -999
            lower = pc.replace_substring_regex(pc.utf8_lower(lower), _IDLE_ZEROS, r"\1")
            is_gap = pc.or_(is_gap, pc.is_in(lower, pa.array(self._words)))
        return pc.if_else(is_gap, None, texts) if is_gap.true_count else texts

    @cached_property
    def plain_numbers(self) -> np.ndarray | None:
        return plain_numbers(self.texts)

    @cached_property
    def plain_dates(self) -> np.ndarray | None:
        return plain_dates(self.texts)

    @property
    def is_known(self) -> np.ndarray:
        if self.column.dtype.kind in "iuf":
            return ~np.isnan(self.without_codes(self.column.to_numpy(float, na_value=np.nan)))
        return self.texts.is_valid().to_numpy(zero_copy_only=False)

    def without_codes(self, numbers: np.ndarray) -> np.ndarray:
        """Return the numbers with NaN for any number that the user calls missing."""
        if not self._words:
            return numbers
        codes = pd.to_numeric(self._words, errors="coerce").astype(float)
        codes = np.append(codes, codes[codes % 1 != 0].astype(np.float32))
        return np.where(np.isin(numbers, codes), np.nan, numbers)

    def sample(self) -> pa.Array:
        """Return enough of the known cells to tell their kind."""
        return _thinned(self.texts.drop_null())


def _thinned(cells: Any) -> Any:
    return cells[:: 1 + len(cells) // _CELLS_THAT_SHOW_A_KIND]


def kind_of(cells: Cells, origin: Origin) -> Kind:
    """Decide what a column holds.

    Half of the cells are enough, so that stray words are refused and never become categories.
    """
    dtype = cells.stored.dtype
    # Single precision cannot hold a date such as 20240315.
    if dtype.kind in "iu" or (dtype.kind == "f" and getattr(dtype, "itemsize", 8) > 4):
        numbers = _stored_numbers(_thinned(cells.stored), cells.name, origin.name)
        return Kind.DATE if are_dates(cells.without_codes(numbers)) else Kind.NUMBER
    if dtype.kind in "bfcMm":
        return {"M": Kind.DATE, "m": Kind.DURATION}.get(dtype.kind, Kind.NUMBER)
    if dtype == TIME_DTYPE:
        return Kind.TIME
    is_dictionary = isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)
    if is_dictionary or isinstance(dtype, pd.CategoricalDtype) or not cells.is_known.any():
        return Kind.LABEL
    if cells.plain_numbers is not None:
        if are_dates(_thinned(cells.plain_numbers)):
            return Kind.DATE
        return Kind.LABEL if _are_codes(cells, origin) else Kind.NUMBER
    sample = cells.sample()
    if matches(sample, r"\d|^(?i:true|false|[-+]?inf)").mean() < 0.5:
        return Kind.LABEL
    texts = pd.Series(sample.to_pylist(), dtype=object)
    # 18.00.00 looks like a date too, but no month is 00.
    is_dotted_time = matches(sample, DOTTED_TIME).all() and matches(sample, r"\.00\.").any()
    if not is_dotted_time and looks_like_date(texts).mean() >= 0.5:
        return Kind.DATE
    is_number = ~np.isnan(list(read_numbers(sample, None).values())).all(axis=0)
    # One number among words that repeat, as in 4, f and r, is a label like them.
    words = texts[~is_number].value_counts()
    is_a_label = texts[is_number].nunique() == 1 and (words > 2).any()
    if is_number.mean() >= 0.5 and not is_a_label:
        return Kind.NUMBER
    if np.mean(~np.isnan(read_seconds(texts))) < 0.5:
        return Kind.NUMBER if are_quantities(sample) else Kind.LABEL
    every = pd.Series(cells.texts.drop_null().unique().to_pylist(), dtype=object)
    seconds = read_seconds(every)
    is_duration = ((seconds < 0) | (seconds > DAY) | every.str.contains("day")).any()
    return Kind.DURATION if is_duration else Kind.TIME


def _are_codes(cells: Cells, origin: Origin) -> bool:
    """Tell whether digits, such as 01234, are meant as text."""
    is_declared = origin.declares_types and cells.column.dtype.kind == "U"
    from_zero = cells.texts.filter(pc.starts_with(cells.texts, "0"))
    is_meant = is_declared or matches(from_zero, r"^0\d").any()
    return bool(is_meant and matches(cells.texts.drop_null(), r"^\d+$").all())


# Each for a frame, and then for a file.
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
Table = Mapping[Hashable, Cells]


class Parser:
    """Turns the cells of a table into values.

    Attributes:
        styles: The decimal mark or date order that each column has shown, kept from chunk to chunk.
    """

    def __init__(
        self, origin: Origin, reading: Reading, fitted_styles: Mapping[Any, Any] | None = None
    ) -> None:
        self.styles: dict[Hashable, Any] = {}
        self._origin, self._fitted_styles = origin, fitted_styles or {}
        self._flags = {Kind.NUMBER: reading.decimal, Kind.DATE: reading.date_order}
        words = [word.strip().lower() for word in reading.missing_words or ()]
        self._label_words = set(words)
        numbers = [re.sub(_IDLE_ZEROS, r"\1", word) for word in words]
        self._number_words = numbers + [re.sub(r"(?<=\d)\.(?=\d)", ",", n) for n in numbers]
        gaps = set(MISSING_WORDS) - set(reading.kept_words or ()) if origin.is_file else ()
        self._gaps = {"", *gaps}

    def cells(
        self, table: pd.DataFrame, positions: Sequence[int] | None = None
    ) -> dict[Hashable, Cells]:
        """Return the columns at those positions, or else all of them, by name."""
        names, index = column_names(table), table.index
        positions = range(len(names)) if positions is None else positions
        return {
            names[at]: Cells(array, names[at], index, self._number_words)
            for at, array in zip(positions, column_arrays(table, positions), strict=True)
        }

    def parse(
        self, table: Table, given: Mapping[Any, Kind | None]
    ) -> dict[Any, tuple[Kind, pd.Series]]:
        """Return what `values` does, with each column as a Series."""
        parsed = {}
        for name, (kind, values) in self.values(table, given).items():
            array = values.categorical() if isinstance(values, Labels) else values
            parsed[name] = kind, pd.Series(array, table[name].index, name=name, copy=False)
        return parsed

    def values(
        self, table: Table, given: Mapping[Any, Kind | None]
    ) -> dict[Hashable, tuple[Kind, Values]]:
        """Return each column's kind, which is worked out unless it is given, and its values."""
        kinds = {name: given.get(name) or kind_of(c, self._origin) for name, c in table.items()}
        # A column that could be read either way follows the others, so it waits for them.
        meanings = {name: self._meanings(cells, kinds[name]) for name, cells in table.items()}
        parsed: dict[Hashable, tuple[Kind, Values]] = {}
        for name, cells in table.items():
            kind = kinds[name]
            try:
                values = self._values(cells, kind, meanings.pop(name), table)
            except ValueError as error:
                if name in given or not self._may_be_labels(cells, kind):
                    raise
                warnings.warn(f"{error} Until then, it is taken as labels.", stacklevel=2)
                kind, values = Kind.LABEL, self.labels(cells)
            parsed[name] = kind, values
        return parsed

    def labels(self, cells: Cells) -> Labels:
        codes, values = coded(cells.array, cells.name)
        dtype = values.categories.dtype if isinstance(values, pd.Categorical) else values.dtype
        if self._origin.is_file or isinstance(dtype, pd.ArrowDtype):
            texts = as_text(_without_categories(values)).to_pylist()
        else:
            texts = [_label_of(value) for value in values]
        positions: dict[str, int] = {}
        merged = [
            -1
            if text in self._gaps or text.lower() in self._label_words
            else positions.setdefault(text, len(positions))
            for text in texts
        ]
        return Labels(np.array([*merged, -1])[codes], list(positions))

    def _may_be_labels(self, cells: Cells, kind: Kind) -> bool:
        """Ratios look like times, and in a frame anything could be meant as the text that it is."""
        if kind in (Kind.TIME, Kind.DURATION):
            return True
        is_text = cells.stored.dtype.kind in "OU" and not self._origin.is_file
        if not is_text or matches(cells.sample(), _PLAIN_NUMBER_OR_DATE).mean() > 0.5:
            return False
        # Prices such as $5 are read, so their fault is a stray word and no unit.
        unread = np.isnan(list(read_numbers(sample := cells.sample(), None).values())).all(axis=0)
        return not are_quantities(sample.filter(pa.array(unread)))

    def _meanings(self, cells: Cells, kind: Kind) -> Meanings:
        """Read text in each style that its kind has, and note the style if the cells show it."""
        meanings: Meanings
        if kind is Kind.NUMBER and cells.stored.dtype.kind in "OU":
            meanings = read_numbers(cells.texts, cells.plain_numbers)
            if self._origin.stores_numbers and cells.column.dtype.kind != "U":
                is_stored = [isinstance(value, Real | Decimal) for value in cells.column]
                stored = meanings[DecimalMark.POINT]
                meanings = {m: np.where(is_stored, stored, v) for m, v in meanings.items()}
        elif kind is Kind.DATE and cells.stored.dtype.kind != "M" and cells.plain_dates is None:
            codes, texts = _distinct_texts(cells)
            dates = read_dates(texts, any_iso=not self._origin.is_file)
            meanings = {order: values[codes] for order, values in dates.items()}
        else:
            return {}
        failures = {style: pd.isna(values).sum() for style, values in meanings.items()}
        if len(set(failures.values())) > 1:
            best = min(failures, key=failures.__getitem__)
            is_sure = self._origin.stores_numbers and best is DecimalMark.POINT
            self.styles.setdefault(cells.name, best if is_sure else self._flags[kind] or best)
        return meanings

    def _values(self, cells: Cells, kind: Kind, meanings: Meanings, table: Table) -> Values:
        if kind is Kind.LABEL:
            return self.labels(cells)
        stored = cells.stored
        if kind is Kind.DATE and stored.dtype.kind == "M":
            return stored if isinstance(stored, DatetimeArray) else pd.DatetimeIndex(stored).array
        if kind is Kind.DATE and not meanings:
            return pd.array(cells.plain_dates)
        if kind is Kind.DURATION and stored.dtype.kind == "m":
            return pd.TimedeltaIndex(stored).array
        if kind is Kind.TIME and stored.dtype == TIME_DTYPE:
            return stored
        if meanings:
            values = self._in_style(cells, kind, meanings, table)
        elif kind is Kind.TIME or stored.dtype.kind in "OU":
            codes, texts = _distinct_texts(cells)
            values = read_seconds(texts)[codes]
        else:
            values = _stored_numbers(stored, cells.name, self._origin.name)
        self._refuse_strays(cells, kind, values)
        if kind is Kind.DATE:
            return _in_their_zone(pd.DatetimeIndex(values), cells).array
        if kind is Kind.TIME:
            ticks = pa.array(np.round(1e6 * (values % DAY)), from_pandas=True).cast(pa.int64())
            return pd.array(ticks.cast(TIME_DTYPE.pyarrow_dtype), TIME_DTYPE)
        numbers = cells.without_codes(values)
        return numbers if kind is Kind.NUMBER else pd.to_timedelta(numbers.astype(float), "s").array

    def _in_style(self, cells: Cells, kind: Kind, meanings: Meanings, table: Table) -> np.ndarray:
        name, origin = cells.name, self._origin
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
        if values.dtype.kind in "biu" or np.count_nonzero(np.isfinite(values)) == len(values):
            return
        origin = self._origin
        # A NaN that was stored as a number is a missing value, and no stray word.
        is_stored = kind is Kind.NUMBER and cells.stored.dtype.kind == "f"
        if not is_stored and (has_no_value := np.isnan(values)).any():
            is_stray = has_no_value & cells.is_known
            if is_stray.any():
                strays = cells.texts.filter(pa.array(is_stray))
                problem, remedy = describe_stray(strays, kind.value, origin)
                refuse(cells.column, origin.name, is_stray, problem, remedy)
        if (is_infinite := np.isinf(values)).any():
            refuse(
                cells.column, origin.name, is_infinite, "an infinite value", "Correct or drop it."
            )


def _distinct_texts(cells: Cells) -> tuple[np.ndarray, pd.Series]:
    encoded = cells.texts.dictionary_encode("encode")
    return encoded.indices.to_numpy(), pd.Series(encoded.dictionary.to_pylist(), dtype=object)


def _in_their_zone(in_utc: pd.DatetimeIndex, cells: Cells) -> pd.DatetimeIndex:
    zones = zones_of(_distinct_texts(cells)[1])
    if zones <= {None}:
        return in_utc
    if None in zones:
        warnings.warn(
            f"Column {cells.name!r} has some dates with a time zone and some without, "
            "which are taken as UTC.",
            stacklevel=2,
        )
    return in_utc.tz_localize("UTC").tz_convert(SEVERAL_OFFSETS if len(zones) > 1 else zones.pop())


def _label_of(value: object) -> str:
    if isinstance(value, str):
        return str(value)
    if pd.isna(value) is True:
        return ""
    value = value.item() if isinstance(value, np.floating) else value
    # A missing value makes pandas turn 3 into 3.0, which is still the same category.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _without_categories(values: Array) -> pd.Series:
    """Return the values in their own type. A missing one does not change the others' type."""
    if not isinstance(values, pd.Categorical):
        return pd.Series(values, dtype=values.dtype)
    categories = values.categories
    if isinstance(categories.dtype, np.dtype):
        categories = categories.astype(object)
    plain = categories.array.take(values.codes, allow_fill=True)
    return pd.Series(plain, dtype=categories.dtype)


def _stored_numbers(stored: Array, name: Hashable, what: str) -> np.ndarray:
    kind = stored.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r} of {what} is complex.")
    if kind == "M":
        raise ValueError(f"Column {name!r} of {what} holds dates, but must hold numbers.")
    if kind == "m":
        return pd.TimedeltaIndex(stored).to_numpy() / np.timedelta64(1, "s")
    if isinstance(stored, np.ndarray):  # A copy in float64 could dwarf the table.
        return stored
    return stored.to_numpy(float, na_value=np.nan)


def _stores_fractions(table: Table) -> bool:
    floats = (cells.stored for cells in table.values() if cells.stored.dtype.kind == "f")
    return any((pd.Series(stored).dropna().to_numpy(float) % 1).any() for stored in floats)
