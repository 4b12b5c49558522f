"""Why a cell is not of its column's kind, and what to do about it."""

import re

import pandas as pd
import pyarrow as pa

from ppl_shrinkage.tables.date_forms import may_lack_a_year
from ppl_shrinkage.tables.reading import Origin
from ppl_shrinkage.tables.units import unit_of

# The days from the end of 1899 to any date from 1927 to 2173.
_SERIAL_NUMBER = re.compile(r"[1-9]\d{4}([.,]\d+)?")


def describe_stray(strays: pa.Array, kind: str, origin: Origin) -> tuple[str, str]:
    """Return the problem of the first stray, with a place for its value, and the remedy."""
    first = strays[0].as_py()
    as_labels = "fit with --categorical" if origin.is_file else "use astype('category')"
    otherwise = origin.remedy or f"If the column holds categories, {as_labels}."
    if kind == "number" and (unit := unit_of(first)):
        remedy = "Write every value in one unit, as a bare number."
        return f"{{!r}}, a number with the unit {unit!r},", f"{remedy} {otherwise}"
    if kind == "date" and _SERIAL_NUMBER.fullmatch(first):
        remedy = "Convert it with pd.to_datetime(..., unit='D', origin='1899-12-30')."
        return (
            "{!r}, which looks like Excel's serial number for a date,",
            "Format the column as dates, and save it again." if origin.is_file else remedy,
        )
    if kind == "date" and may_lack_a_year(pd.Series(strays.unique().to_pylist(), dtype=object))[0]:
        return "{!r}, which may have a day or a year,", f"Write the year in full. {otherwise}"
    if origin.is_file:
        remedy = "Correct it. If it means a missing value, name it with --na."
        return f"{{!r}}, which is no {kind} like the others,", f"{remedy} {otherwise}"
    remedy = origin.remedy or f"Correct it, or leave it empty. {otherwise}"
    return f"{{!r}}, which is no {kind},", remedy
