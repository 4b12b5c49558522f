"""What a column holds: the one place that decides it, for a file and a DataFrame alike."""

import re
from collections.abc import Sequence
from enum import Enum
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.cells import as_text
from ppl_shrinkage.tables.reading import Origin
from ppl_shrinkage.tables.spelling.dates import looks_like_date
from ppl_shrinkage.tables.spelling.labels import NO_VALUE
from ppl_shrinkage.tables.spelling.numbers import matches, plain_numbers, read_numbers
from ppl_shrinkage.tables.spelling.times import DAY, DOTTED_TIME, read_seconds

TIME_DTYPE = pd.ArrowDtype(pa.time64("us"))
_CELLS_THAT_SHOW_A_KIND = 2000
_IDLE_ZEROS = r"(\d)[.,]0{1,2}$"
_NO_VALUE = pa.array(NO_VALUE)


class Kind(Enum):
    NUMBER = "number"
    DATE = "date"
    TIME = "time of day"
    DURATION = "duration"
    LABEL = "label"


class Cells:
    """A column as it came, and what is worked out of it on the way to its kind and its values."""

    def __init__(self, column: pd.Series, missing_words: Sequence[str] = ()) -> None:
        self.column = column
        self._words = [re.sub(_IDLE_ZEROS, r"\1", word.strip().lower()) for word in missing_words]

    @cached_property
    def stored(self) -> pd.Series:
        """With the type that all its cells have, if there is one."""
        column = self.column.infer_objects() if self.column.dtype == object else self.column
        return column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column

    @cached_property
    def texts(self) -> pa.Array:
        """Null where a number or a date would be missing."""
        texts = as_text(self.column)
        is_gap = pc.is_in(lower := pc.ascii_lower(texts), _NO_VALUE)
        if self._words:  # -999.0 is -999
            lower = pc.replace_substring_regex(pc.utf8_lower(lower), _IDLE_ZEROS, r"\1")
            is_gap = pc.or_(is_gap, pc.is_in(lower, pa.array(self._words)))
        return pc.if_else(is_gap, None, texts) if is_gap.true_count else texts

    @cached_property
    def plain(self) -> np.ndarray | None:
        return plain_numbers(self.texts)

    @property
    def is_known(self) -> np.ndarray:
        if self.column.dtype.kind in "iuf":
            return ~np.isnan(self.without_codes(self.column.to_numpy(float, na_value=np.nan)))
        return self.texts.is_valid().to_numpy(zero_copy_only=False)

    def without_codes(self, numbers: np.ndarray) -> np.ndarray:
        """With NaN for any number that the user calls missing."""
        if not self._words:
            return numbers
        codes = pd.to_numeric(self._words, errors="coerce").astype(float)
        codes = np.append(codes, codes[codes % 1 != 0].astype(np.float32))
        return np.where(np.isin(numbers, codes), np.nan, numbers)

    def sample(self) -> pa.Array:
        known = self.texts.drop_null()
        return known[:: 1 + len(known) // _CELLS_THAT_SHOW_A_KIND]


def kind_of(cells: Cells, origin: Origin) -> Kind:
    """Half the cells are enough: the stray words are then refused, and never become categories."""
    dtype = cells.stored.dtype
    if dtype.kind in "biufcMm":
        return {"M": Kind.DATE, "m": Kind.DURATION}.get(dtype.kind, Kind.NUMBER)
    if dtype == TIME_DTYPE:
        return Kind.TIME
    is_dictionary = isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)
    if is_dictionary or isinstance(dtype, pd.CategoricalDtype) or not cells.is_known.any():
        return Kind.LABEL
    if origin.stores_numbers and _are_codes(cells, origin):
        return Kind.LABEL
    if cells.plain is not None:
        return Kind.NUMBER
    sample = cells.sample()
    if matches(sample, r"\d|^(?i:true|false|[-+]?inf)").mean() < 0.5:
        return Kind.LABEL
    texts = pd.Series(sample.to_pylist(), dtype=object)
    # 18.00.00 looks like a date too, but no month is 00.
    is_dotted_time = matches(sample, DOTTED_TIME).all() and matches(sample, r"\.00\.").any()
    if not is_dotted_time and looks_like_date(texts).mean() >= 0.5:
        return Kind.DATE
    if np.mean(~np.isnan(list(read_numbers(sample, None).values())).all(axis=0)) >= 0.5:
        return Kind.NUMBER
    if np.mean(~np.isnan(read_seconds(texts))) < 0.5:
        return Kind.LABEL
    every = pd.Series(cells.texts.drop_null().unique().to_pylist(), dtype=object)
    seconds = read_seconds(every)
    is_duration = ((seconds < 0) | (seconds > DAY) | every.str.contains("day")).any()
    return Kind.DURATION if is_duration else Kind.TIME


def _are_codes(cells: Cells, origin: Origin) -> bool:
    """Whether digits, such as 01234, were stored as text on purpose."""
    is_declared = origin.declares_types and cells.column.dtype.kind == "U"
    is_meant = is_declared or matches(cells.texts, r"^0\d").any()
    return bool(is_meant and matches(cells.texts.drop_null(), r"^\d+$").all())
