"""From the regressor's `exposure` and `censored` to checked `Qualifiers` of the training rows."""

import warnings
from collections.abc import Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_shrinkage.predict.qualifiers import UNQUALIFIED, Qualifiers
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.predict.targets.numbers import read_numbers
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.columns import Column, LeftOut, Reason
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.exposure import WIDEST_RATIO, Exposure, read_exposure

_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")
# In fewer rows, a column might match the censoring by chance.
_FEWEST_ROWS_TO_MATCH = 20


class Qualification(NamedTuple):
    """Those of every row of the user's table."""

    qualifiers: Qualifiers = UNQUALIFIED
    #: The columns that are no inputs, by name.
    columns: dict[Hashable, Column] = {}  # noqa: RUF012
    #: A mask of the rows whose targets were certain beforehand, and so tell nothing.
    is_idle: Any = False


def qualification(
    table: pd.DataFrame, targets: pd.DataFrame, weights: np.ndarray, exposure: Any, censored: Any
) -> Qualification:
    """A row of weight 0 is as good as absent, so its target is not read."""
    is_censored = None if censored is None else censoring_mask(censored, len(table))
    is_used = weights > 0
    has_censoring = is_censored is not None and is_censored[is_used].any()
    if exposure is None and not has_censoring:
        return Qualification()
    if exposure is not None and has_censoring:
        raise ValueError("exposure and censored cannot be combined. Keep one.")
    if targets.shape[1] > 1:
        name = "censored" if has_censoring else "exposure"
        raise ValueError(f"With {name} the regressor takes one target. Fit one for each.")
    y = np.full(len(table), np.nan)
    y[is_used] = read_numbers(targets[is_used])[:, 0]
    if is_censored is not None and has_censoring:
        # Any time is above 0.
        is_idle = is_censored & (y == 0) & (np.nanmin(y) >= 0)
        return Qualification(Qualifiers(None, is_censored), _leaks(table, is_censored), is_idle)
    return _of_exposure(table, _position(table, exposure), targets.iloc[:, 0], y)


def censoring_mask(censored: Any, rows: int) -> np.ndarray:
    """Check a user's `censored`. One truth value stands for every row."""
    if isinstance(censored, bool | np.bool_):
        return np.full(rows, censored)
    if isinstance(censored, str):
        raise ValueError(
            f"censored takes a truth value for each row, not a name. Pass X[{censored!r}], and "
            "drop that column from X."
        )
    if np.shape(censored := cells.in_pandas(censored)) not in ((rows,), (rows, 1)):
        raise ValueError(f"censored must have shape ({rows},), but has {np.shape(censored)}.")
    column = pd.DataFrame(censored).iloc[:, 0]
    words = np.char.lower(cells.as_text(column).to_numpy(zero_copy_only=False).astype(str))
    remedy = "Give True or 1 where the event had not yet come, and False or 0 where it came."
    cells.refuse(column, "censored", words == "", "a missing value", remedy)
    cells.refuse(column, "censored", ~np.isin(words, _TRUE + _FALSE), "{!r}", remedy)
    return np.isin(words, _TRUE)


def with_censoring(observations: Observations, censored: Any) -> Observations:
    """Mark the rows to be scored that a user's `censored` names, if they gave it."""
    if censored is None:
        return observations
    if observations.values.shape[1] > 1:
        raise ValueError("censored is for one target, but the model has several. Leave it out.")
    is_censored = censoring_mask(censored, len(observations.values))
    return replace(observations, qualifiers=Qualifiers(is_censored=is_censored))


def _position(table: pd.DataFrame, exposure: Any) -> int:
    names = cells.column_names(table)
    if isinstance(exposure, str) and exposure in names:
        return names.index(exposure)
    is_position = isinstance(exposure, Integral) and not isinstance(exposure, bool)
    if is_position and -len(names) <= exposure < len(names):
        return int(exposure) % len(names)
    given = repr(exposure) if np.isscalar(exposure) else f"a {type(exposure).__name__}"
    raise ValueError(
        f"exposure must be the name or the position of one of the {len(names):,} columns of X, "
        f"but it is {given}."
    )


def _of_exposure(
    table: pd.DataFrame, position: int, target: pd.Series, y: np.ndarray
) -> Qualification:
    """`y` holds the target's numbers, with NaN in a row that is not used."""
    is_used, name, values = ~np.isnan(y), table.columns[position], np.zeros(len(y))
    values[is_used] = read_exposure(table[is_used], position)
    remedy = "With an exposure, the target is a count or an amount, which cannot be negative."
    cells.refuse(target, "y", y < 0, "{!r}", remedy)
    remedy = f"Its exposure {name!r} is 0, over which nothing can accrue. Correct one of the two."
    cells.refuse(target, "y", (y > 0) & (values == 0), "{!r}", remedy)
    if len(exposed := values[values > 0]) < 2:
        raise ValueError(f"Fitting needs at least 2 rows whose exposure {name!r} is above 0.")
    if exposed.max() / WIDEST_RATIO > exposed.min():
        raise ValueError(
            f"The exposure {name!r} runs from {exposed.min():g} to {exposed.max():g}, over the "
            f"limit of a factor of {WIDEST_RATIO:g}. Check those values and their units."
        )
    # The network predicts for an exposure at which a target of 0 is still likely, if there is one.
    # At a larger one, the chance of a 0 would be too small to tell of that at any other.
    level = np.clip(np.mean(y[values > 0] == 0), 0.02, 0.5)
    column = Exposure(float(2 ** np.log2(np.quantile(exposed, level)).round()))
    with warnings.catch_warnings(action="ignore"):  # They would speak of it as an input.
        encoder = Encoder.of(pd.DataFrame({"exposure": values[is_used]}))
    if summary := encoder.columns[0].number:
        column = replace(column, summary=summary, imputations=encoder.imputations)
    return Qualification(Qualifiers(column.measure(values, name)), {name: column}, values == 0)


def _leaks(table: pd.DataFrame, is_censored: np.ndarray) -> dict[Hashable, Column]:
    """Leave out any column that says which rows are censored, as no new row could know it."""
    found: dict[Hashable, Column] = {}
    if len(table) < _FEWEST_ROWS_TO_MATCH or is_censored.all():
        return found
    for name, column in table.items():
        codes, values = cells.distinct(column)
        if len(values) <= 2 and np.array_equal(codes != codes[0], is_censored != is_censored[0]):
            found[name] = LeftOut(Reason.CENSORING)
    return found


def check_events(qualifiers: Qualifiers) -> None:
    """Refuse training rows that are all censored."""
    if not np.any(qualifiers.has_density):
        raise ValueError(
            "Every row is censored, so nothing shows when the event comes. censored is True where "
            "it had not yet come: if yours marks the events, pass its opposite."
        )
