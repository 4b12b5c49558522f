"""Which encoding suits a training column, or why it is left out."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.columns import (
    Category,
    Column,
    Date,
    LeftOut,
    Number,
    Reason,
    TimeOfDay,
    numbers_of,
)
from ppl_shrinkage.tables.doubts import warn_of_a_code
from ppl_shrinkage.tables.kinds import Kind
from ppl_shrinkage.tables.spelling.labels import label_key, warn_of_twins

MOST_CATEGORIES = 100_000
_SHARE_DISTINCT_IN_AN_IDENTIFIER = 0.95
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]"
    r"|^(index|key|row|row[\W_]?(no|num|number)|unnamed: \d+)$)"
    r"|[a-z](Id|ID)$"
)


def column_for(kind: Kind, values: pd.Series) -> Column:
    """Fit the encoding of a training column, from its parsed values."""
    if not values.count():
        return LeftOut(Reason.EMPTY)
    if kind is Kind.LABEL:
        return _category_for(values)
    column: Column
    if kind is Kind.DATE:
        column = date = Date.of(pd.DatetimeIndex(values))
        number = date.time
    else:
        numbers = numbers_of(values).astype(float)
        number = replace(Number.of(numbers), is_duration=kind is Kind.DURATION)
        column = TimeOfDay(number) if kind is Kind.TIME else number
    if kind is Kind.NUMBER:
        # Distinct whole numbers may well be a year or a price, so the name must agree.
        is_named_so, known = _IDENTIFIER_NAME.search(str(values.name)), numbers[~np.isnan(numbers)]
        if is_named_so and np.all(known % 1 == 0) and _are_distinct(len(set(known)), len(known)):
            return LeftOut(Reason.IDENTIFIER)
        warn_of_a_code(known, values.name)
    return column if number.spread or number.share_missing else LeftOut(Reason.CONSTANT)


def _category_for(values: pd.Series) -> Column:
    if _are_distinct(len(values.cat.categories), values.count()):
        return LeftOut(Reason.FREE_TEXT)
    labels = pd.Index(["", *values.cat.categories], object)
    counts = pd.Series(np.bincount(values.cat.codes.to_numpy(int) + 1), labels)
    counts = counts[counts > 0].sort_index().sort_values(ascending=False, kind="stable")
    warn_of_twins(counts.index, values.name, "They count as one; rename them if they differ.")
    commonest = {"": ""}
    spellings = [commonest.setdefault(label_key(label), label) for label in counts.index]
    counts = counts.groupby(np.array(spellings, object)).sum()
    if len(counts) > MOST_CATEGORIES:
        raise ValueError(
            f"Column {values.name!r} has {len(counts):,} categories, over the limit of "
            f"{MOST_CATEGORIES:,}. Group them, or leave the column out."
        )
    return Category.of(counts) if len(counts) > 1 else LeftOut(Reason.CONSTANT)


def _are_distinct(distinct: int, rows: int) -> bool:
    return rows > 2 and distinct >= _SHARE_DISTINCT_IN_AN_IDENTIFIER * rows
