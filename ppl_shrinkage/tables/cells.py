"""Reading a user's arrays and frames as numbers, dates or labels, with errors that say where."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

MOST_COLUMNS = 20_000
MOST_CELLS = 10**9


def as_frame(table: Any, what: str) -> pd.DataFrame:
    if sparse.issparse(table):
        raise TypeError(f"{what} is sparse, which is not supported. Pass {what}.toarray().")
    if not isinstance(table, pd.DataFrame):
        table = _frame_of(table, what)
    rows, columns = table.shape
    if rows == 0 or columns == 0:
        raise ValueError(
            f"{what} has {rows} rows and {columns} feature(s) (shape={table.shape}) while a "
            "minimum of 1 is required of each."
        )
    check_size(rows, columns, what)
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{what} has several columns named {name!r}. Rename them.")
    return table


def check_size(rows: int, columns: int, what: str) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"{what} has {rows:,} rows and {columns:,} columns. The limits are {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells. Use fewer columns, or a part of the rows at a time."
        )


def _frame_of(table: Any, what: str) -> pd.DataFrame:
    if hasattr(table, "to_pandas") and np.ndim(table) == 2:
        return table.to_pandas()
    try:
        array = np.asanyarray(table)
        if array.dtype.kind == "U" and not isinstance(table, np.ndarray):
            array = np.array(table, object)  # or NumPy would spell out its numbers and NaNs
    except ValueError as error:
        raise ValueError(f"The rows of {what} differ in length. Give each every column.") from error
    if array.ndim != 2:
        raise ValueError(
            f"{what} must have shape (rows, columns), but it has {array.shape}. Reshape your data "
            "with reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    return pd.DataFrame(array, copy=False)


def target_frame(y: Any, rows: int, owner: str) -> pd.DataFrame:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series):
        y = y.to_frame()
    elif not isinstance(y, pd.DataFrame):
        y = np.asanyarray(y) if hasattr(y, "__array__") else pd.DataFrame(list(y)).to_numpy()
        y = y[:, None] if y.ndim == 1 else y
    frame = as_frame(y, "y")
    if len(frame) != rows:
        raise ValueError(f"X has {rows} rows, but y has {len(frame)}. They must match.")
    return frame


def names_of_targets(frame: pd.DataFrame) -> list[str]:
    return [name if isinstance(name, str) else f"y{i}" for i, name in enumerate(frame.columns)]


def is_missing(column: pd.Series) -> np.ndarray:
    missing = column.isna()
    if column.dtype.kind in "OU":
        missing |= column.astype(object).isin([""])
    return missing.to_numpy()


def numbers_or_nan(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    elif column.dtype.kind not in "biuf":
        column = pd.to_numeric(column.astype(object), errors="coerce")
    return column.to_numpy(float, na_value=np.nan)


def read_numbers(column: pd.Series, what: str) -> np.ndarray:
    """Float64, with NaN where a value is missing."""
    if column.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: column {column.name!r} of {what} is complex."
        )
    if column.dtype.kind == "M":
        raise ValueError(f"Column {column.name!r} of {what} holds dates, but must hold numbers.")
    numbers = numbers_or_nan(column)
    refuse(column, what, np.isinf(numbers), "an infinite value", "Correct or drop such rows.")
    remedy = "Correct it, or leave it empty; if these are categories, use astype('category')."
    is_stray = np.isnan(numbers) & ~is_missing(column)
    if is_stray.any():
        read_labels(column[is_stray])  # a list or a dictionary gets its own error
    refuse(column, what, is_stray, "{!r}, which is no number,", remedy)
    return numbers


def read_dates(column: pd.Series, what: str) -> pd.DatetimeIndex:
    """In UTC, where they have a time zone."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    parsed = column if column.dtype.kind == "M" else column.astype(str)
    dates = pd.DatetimeIndex(pd.to_datetime(parsed, errors="coerce", utc=True, format="ISO8601"))
    remedy = "Write it like 2024-12-31, or leave it empty."
    refuse(column, what, dates.isna() & ~is_missing(column), "{!r}, which is no date,", remedy)
    return dates.tz_localize(None)


def read_labels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the labels, and the labels as text. "" is a missing value."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} holds lists or dictionaries, but each cell of the argument "
            "must be a string, a number or a date. Split it into columns."
        ) from error
    # A missing value makes pandas turn 3 into 3.0, which is still the same category.
    texts = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values]
    merged, labels = pd.factorize(np.array([*texts, ""], object))
    return merged[codes], list(labels)


def refuse_missing(column: pd.Series, what: str) -> None:
    refuse(column, what, is_missing(column), "a missing value (NaN)", "Drop such rows.")


def refuse(column: pd.Series, what: str, is_bad: np.ndarray, problem: str, remedy: str) -> None:
    """Raise if any cell is bad. `problem` may hold a place for the first one's value."""
    bad = np.flatnonzero(is_bad)
    if len(bad):
        value = column.iloc[bad[:1]].tolist()[0]
        row = f"{column.index.name or 'row'} {column.index[bad[0]]}"
        others = f", and {len(bad) - 1} more such value(s)" if len(bad) > 1 else ""
        where = f"Column {column.name!r} of {what}"
        raise ValueError(f"{where} has {problem.format(value)} in {row}{others}. {remedy}")
