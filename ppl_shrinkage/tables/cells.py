"""A user's arrays and frames as DataFrames, and errors that say which cell is wrong."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

MOST_COLUMNS = 20_000
MOST_CELLS = 10**9
# Up to this many rows, finding a column's distinct values takes longer than reading every cell.
_FEW_ROWS = 8
#: The cells of a column, as pandas stores them.
Array: TypeAlias = np.ndarray | ExtensionArray


def as_frame(table: object, what: str) -> pd.DataFrame:
    """Return any kind of table as a DataFrame. Errors call it `what`."""
    if hasattr(type(table), "toarray"):
        raise TypeError(f"{what} is sparse, which is not supported. Pass {what}.toarray().")
    if not isinstance(frame := in_pandas(table), pd.DataFrame):
        frame = _frame_of(frame, what)
    rows, columns = frame.shape
    if rows == 0 or columns == 0:
        raise ValueError(
            f"{what} has {rows} rows and {columns} feature(s) (shape={frame.shape}) while a "
            "minimum of 1 is required of each."
        )
    check_size(rows, columns, what)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"{what} has several columns named {name!r}. Rename them.")
    return frame


def column_names(table: pd.DataFrame) -> list[Hashable]:
    return np.asarray(table.columns, object).tolist()


def column_arrays(table: pd.DataFrame, positions: Iterable[int]) -> list[Array]:
    """Return the cells of those columns, which must not be written to.

    The public way builds a Series for each column, which takes most of the time of a prediction
    for one row. So it serves only if pandas should drop its own accessor.
    """
    array_at = getattr(table, "_get_column_array", None)
    return [array_at(at) if array_at else _array_of(table.iloc[:, at]) for at in positions]


def _array_of(column: pd.Series) -> Array:
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind not in "Mm"
    return column.to_numpy() if is_plain else column.array


def check_size(rows: int, columns: int, what: str) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"{what} has {rows:,} rows and {columns:,} columns. The limits are {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells. Use fewer columns, or a part of the rows at a time."
        )


def in_pandas(data: Any) -> Any:
    """Convert a table or column of polars, Arrow or xarray, and return anything else as it is."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    data = data.collect() if hasattr(data, "collect") else data
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def _frame_of(table: object, what: str) -> pd.DataFrame:
    try:
        array = np.asanyarray(table)
        if array.dtype.kind == "U" and not isinstance(table, np.ndarray):
            array = np.array(table, object)  # or NumPy would spell out its numbers and NaNs
    except ValueError as error:
        raise ValueError(f"The rows of {what} differ in length. Give each every column.") from error
    if array.ndim != 2:
        column, row = "reshape(-1, 1)", "reshape(1, -1)"
        if isinstance(table, pd.Series):
            column, row = f"{what}[[name]]", f"{what}.iloc[[0]]"
        raise ValueError(
            f"{what} must have shape (rows, columns), but it has {array.shape}. Reshape your data "
            f"with {column} if it is one column, or {row} if it is one row."
        )
    return pd.DataFrame(array, copy=False)


def target_frame(y: Any, rows: int, owner: str) -> pd.DataFrame:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if isinstance(y := in_pandas(y), pd.Series):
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
    if column.dtype.kind in "OU":
        return as_text(column).to_numpy(zero_copy_only=False) == ""
    return column.isna().to_numpy()


def as_text(column: pd.Series) -> pa.Array:
    """Return the cells as text without padding, with "" for a missing value."""
    if isinstance(column.dtype, pd.ArrowDtype | pd.StringDtype):
        with suppress(pa.ArrowNotImplementedError):
            texts = pa.array(column.array)
            texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
            texts = pc.utf8_trim_whitespace(texts.cast(pa.string()))
            return texts.fill_null("") if texts.null_count else texts
    codes, values = distinct(column)
    texts = [str(value).strip().encode(errors="replace") for value in values]
    return pa.array([*texts, ""], pa.string()).take(codes % (len(texts) + 1))


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return each row's position among the values, or -1 if it is missing, and the values."""
    return _factorised(column, column.name)


def coded(cells: Array, name: Hashable) -> tuple[np.ndarray, Array]:
    """Return a code for each row, and the values that the codes index.

    A missing value either has the code -1 or is among the values, which may repeat.
    """
    if len(cells) <= _FEW_ROWS:
        with suppress(TypeError):  # Lists and dictionaries are refused below.
            set(cells)
            return np.arange(len(cells)), cells
    return _factorised(cells, name)


def _factorised(cells: Array | pd.Series, name: Hashable) -> tuple[np.ndarray, Array]:
    try:
        return pd.factorize(cells)
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise TypeError(
            f"Column {name!r} holds lists or dictionaries, but each cell of the argument "
            "must be a string, a number or a date. Split it into columns."
        ) from error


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
