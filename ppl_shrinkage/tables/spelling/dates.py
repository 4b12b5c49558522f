"""Dates as people write them: 2024-12-31, 31.12.2024, 12/31/24 or 31 Dec 2024, with any time."""

from datetime import timedelta, timezone, tzinfo

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.reading import DateOrder

_TIME = r"(?P<time>[ T,]+\d\d?:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:T\d.*|{_TIME})"
_YEAR_LAST = rf"(?P<first>\d\d?)(?P<gap>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{{4}}|\d\d){_TIME}"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_DAY_AND_MONTH = rf"(?:\d\d?[- ]{_MONTH}|{_MONTH}\.? \d\d?)"
_NAMED_MONTH = rf"(?:\w+, )?{_DAY_AND_MONTH}[-, ]+(?:\d{{4}}|\d\d){_TIME}"
_SHORT_YEAR_AFTER_A_NAME = rf"^((?:\w+, )?{_DAY_AND_MONTH}[-, ]+)(\d\d)(?!\d)"
# POSIX reads the years 69 to 99 as 1969 to 1999.
_FIRST_SHORT_YEAR = "69"
_OFFSET = r"(?:\d:|T)\d\d[\d:.]*(?i: ?[ap]m)? ?(Z|(?:UTC|GMT)?[-+]\d\d?:?(?:\d\d)?|UTC|GMT)$"
#: The zone of dates that were written with several offsets, which give their zone no name.
SEVERAL_OFFSETS = timezone(timedelta(0), "several offsets from UTC")


def looks_like_date(texts: pd.Series) -> pd.Series:
    forms = (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH)
    return pd.concat([texts.str.fullmatch(form) for form in forms], axis=1).any(axis=1)


def read_dates(texts: pd.Series, any_iso: bool) -> dict[DateOrder, np.ndarray]:
    """What the cells mean in each order, in UTC, with NaT where they mean no date.

    `any_iso` also takes such forms as 2024 and 20241231, which could be stray numbers.
    """
    parts = texts.str.extract(f"^{_YEAR_LAST}$").astype(object).fillna("")
    is_year_last, year = parts.year != "", parts.year.map(_in_full)
    in_full = texts.str.replace(
        _SHORT_YEAR_AFTER_A_NAME, lambda m: m[1] + _in_full(m[2]), regex=True
    )
    others = _parsed(in_full.where(looks_like_date(texts) & ~is_year_last))
    if any_iso:
        others = others.fillna(_parsed(texts.where(others.isna()), "ISO8601"))

    def in_order(month: pd.Series, day: pd.Series) -> pd.Series:
        iso = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts.time
        # The lenient parser would swap an impossible month with the day.
        return others.mask(is_year_last, _parsed(iso.where(month.str.zfill(2).between("01", "12"))))

    day_first = in_order(parts.second, parts["first"])
    # Nobody who writes dates with dots puts the month first.
    month_first = in_order(parts["first"], parts.second).mask(parts.gap == ".", day_first)
    return dict(zip(DateOrder, (day_first.to_numpy(), month_first.to_numpy()), strict=True))


def zones_of(texts: pd.Series) -> set[tzinfo | None]:
    offsets = texts.str.extract(_OFFSET)[0].dropna()
    moments = (pd.Timestamp(f"2000-01-01 00:00 {offset}") for offset in offsets.unique())
    zones = {timezone(moment.utcoffset()) for moment in moments}
    return zones | ({None} if len(offsets) < texts.count() else set())


def _in_full(year: str) -> str:
    return year if len(year) != 2 else ("20" if year < _FIRST_SHORT_YEAR else "19") + year


def _parsed(texts: pd.Series, form: str | None = None) -> pd.Series:
    if form is None:
        dates = _parsed(texts, "ISO8601")
        return dates.fillna(_parsed(texts.where(dates.isna()), "mixed"))
    dates = pd.to_datetime(texts, errors="coerce", utc=True, format=form)
    return dates.dt.tz_localize(None).dt.as_unit("us")
