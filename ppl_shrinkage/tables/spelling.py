"""How people write numbers, dates, times and labels. Nothing here knows of files or frames."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from datetime import timedelta, timezone, tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.date_forms import may_lack_a_year, respelled
from ppl_shrinkage.tables.reading import DateOrder, DecimalMark

FULL_WIDTH = "[\uff01-\uffee]+"


def narrowed(text: str) -> str:
    """Undo the full-width forms of East Asian keyboards. NFKC alone would make 10² into 102."""
    return re.sub(FULL_WIDTH, lambda wide: unicodedata.normalize("NFKC", wide[0]), text)


# Numbers: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12, (12) or 12%.

_GAPS = " \u00a0\u202f\u2009'’"
_CURRENCIES = "$€£¥₹"
_SPELLINGS = {
    f"^([-+(]?)[{_CURRENCIES}][{_GAPS}]?|[{_GAPS}]?[{_CURRENCIES}]$": r"\1",
    "^[−–]": "-",
    r"^\((.+)\)$": r"-\1",
    r"^([\d.,]+)-$": r"-\1",
    f"[{_GAPS}]?%$": "e-2",
    "(?i)^true$": "1",
    "(?i)^false$": "0",
}


def plain_numbers(texts: pa.Array) -> np.ndarray | None:
    """Return the numbers, if every cell is null or written as a program would, such as -1234.5."""
    try:
        numbers = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return numbers if np.isnan(numbers).sum() == texts.null_count else None


def read_numbers(texts: pa.Array, plain: np.ndarray | None) -> dict[DecimalMark, np.ndarray]:
    """Return what the cells mean under each decimal mark, with NaN where they mean no number."""
    if plain is not None:
        point = pc.find_substring(texts, ".").to_numpy(zero_copy_only=False)
        decimals = pc.binary_length(texts).to_numpy(zero_copy_only=False) - point - 1
        is_like_thousands = (decimals == 3) & (abs(plain) >= 1) & (abs(plain) < 1000)
        thousands = np.round(1000 * np.where(is_like_thousands, plain, np.nan))
        with_comma = np.where(point < 0, plain, thousands)
        return {DecimalMark.POINT: plain, DecimalMark.COMMA: with_comma}
    for pattern, replacement in _SPELLINGS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return {
        DecimalMark.POINT: _with_mark(texts, ".", ","),
        DecimalMark.COMMA: _with_mark(texts, ",", "."),
    }


def _with_mark(texts: pa.Array, mark: str, other: str) -> np.ndarray:
    gap = f"[{other}{_GAPS}]"
    # Groups of two are how India writes lakhs and crores.
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}})"
    number = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    texts = pc.if_else(matches(texts, rf"^[-+]?(?:{number}|(?i:inf|infinity))$"), texts, None)
    texts = pc.replace_substring(pc.replace_substring_regex(texts, rf"^\+|{gap}", ""), mark, ".")
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


# Dates: 2024-12-31, 31.12.2024, 12/31/24 or 31 Dec 2024, with any time.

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


def plain_dates(texts: pa.Array) -> np.ndarray | None:
    """Return the dates, if every cell is null or written as a program would, without a zone."""
    try:
        return texts.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def looks_like_date(texts: pd.Series) -> pd.Series:
    return _is_common_date(_in_common_forms(texts))


def _in_common_forms(texts: pd.Series) -> pd.Series:
    rare = texts[~_is_common_date(texts)].dropna()
    return texts.mask(texts.index.isin(rare.index), rare.map(respelled))


def _is_common_date(texts: pd.Series) -> pd.Series:
    forms = (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH)
    return pd.concat([texts.str.fullmatch(form) for form in forms], axis=1).any(axis=1)


def read_dates(texts: pd.Series, any_iso: bool) -> dict[DateOrder, np.ndarray]:
    """Return what the cells mean in each order, in UTC, with NaT where they mean no date.

    `any_iso` also takes such forms as 2024, which could be stray numbers.
    """
    texts = _in_common_forms(texts).mask(may_lack_a_year(texts), "")
    parts = texts.str.extract(f"^{_YEAR_LAST}$").astype(object).fillna("")
    is_year_last, year = parts.year != "", parts.year.map(_in_full)
    in_full = texts.str.replace(
        _SHORT_YEAR_AFTER_A_NAME, lambda m: m[1] + _in_full(m[2]), regex=True
    )
    others = _as_dates(in_full.where(_is_common_date(texts) & ~is_year_last))
    if any_iso:
        others = others.fillna(_as_dates(texts.where(others.isna()), "ISO8601"))

    def in_order(month: pd.Series, day: pd.Series) -> pd.Series:
        iso = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts.time
        # The lenient parser would swap an impossible month with the day.
        return others.mask(
            is_year_last, _as_dates(iso.where(month.str.zfill(2).between("01", "12")))
        )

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


def _as_dates(texts: pd.Series, form: str | None = None) -> pd.Series:
    if form is None:
        dates = _as_dates(texts, "ISO8601")
        return dates.fillna(_as_dates(texts.where(dates.isna()), "mixed"))
    dates = pd.to_datetime(texts, errors="coerce", utc=True, format=form)
    return dates.dt.tz_localize(None).dt.as_unit("us")


# Times of day and durations: 18:00, 6:00 PM, 36:10:05 or 2 days 04:00:00.

DAY = 86_400.0
_CLOCK = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? ?\+?)?"
    r"(?:(?P<minus>-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)?)?$"
)
DOTTED_TIME = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"


def read_seconds(texts: pd.Series) -> np.ndarray:
    """Return the seconds of each time or duration, and NaN where a cell is neither."""
    parts = texts.str.replace(DOTTED_TIME, r"\1:\2:\3", regex=True).str.extract(_CLOCK)
    numbers = parts[["days", "hours", "minutes", "seconds"]].to_numpy(float)
    days, hours, minutes, seconds = np.nan_to_num(numbers).T
    is_afternoon = parts.half.astype(str).str.lower() == "pm"
    hours = np.where(parts.half.isna(), hours, hours % 12 + 12 * is_afternoon)
    clock = np.where(parts.minus.isna(), 1, -1) * (3600 * hours + 60 * minutes + seconds)
    return np.where(np.isnan(numbers).all(axis=1), np.nan, DAY * days + clock)


# Labels, and the words that mean a missing value.

#: In another letter case, such as "Na", these are labels.
MISSING_WORDS = (
    *("NA", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "<NA>", "?"),
    *("NaN", "nan", "NaT", "NULL", "null", r"\N"),
)
#: Among numbers and dates, these are missing in any letter case.
NO_VALUE = ("", *map(str.lower, MISSING_WORDS), "none", "-", "--", "–", "—", ".")
_IDLE_ZEROS = re.compile(r"(?<=\d)\.0+$")


def label_key(label: str) -> str:
    """Labels with one key are twins: they differ by case, spacing, Unicode form or a last .0."""
    words = unicodedata.normalize("NFC", narrowed(label)).casefold().split()
    return _IDLE_ZEROS.sub("", " ".join(words))


def warn_of_twins(labels: Sequence[str], name: object, outcome: str) -> None:
    first: dict[str, str] = {}
    for label in labels:
        if (twin := first.setdefault(key := label_key(label), label)) != label and key:
            spell = ascii if unicodedata.normalize("NFC", label) != label else repr
            message = f"Column {name!r} has labels that look like twins, such as {spell(twin)} and"
            return warnings.warn(f"{message} {spell(label)}. {outcome}", stacklevel=2)
    return None


class LabelIndex:
    """The position of a label among those of the fit, or NaN. The label "" is a missing value."""

    def __init__(self, known: Sequence[str]) -> None:
        self._exact = {label: at for at, label in enumerate(known)}
        self._loose = {key: at for at in reversed(range(len(known))) for key in _keys(known[at])}
        self._gap = self._exact.get("", self._loose.get("", np.nan))

    def __getitem__(self, label: str) -> float:
        if label in self._exact:
            return self._exact[label]
        if not label or label in MISSING_WORDS:
            return self._gap
        # An unknown label such as "Na" is most likely another spelling of a missing value.
        otherwise = self._gap if label.lower() in map(str.lower, MISSING_WORDS) else np.nan
        return next((self._loose[key] for key in _keys(label) if key in self._loose), otherwise)


def _keys(label: str) -> list[object]:
    """A code may come back as a number: without its leading zeros, or in single precision."""
    key = label_key(label)
    if re.fullmatch(r"[-+]?\d{1,30}", key):
        return [key, int(key)]
    # Releases of pandas spell a duration differently.
    if re.fullmatch(r"(\d{1,4} days?,? )?\d\d?:[0-5]\d:[0-5]\d", key):
        return [key, pd.Timedelta(key)]
    is_fraction = re.fullmatch(r"[-+]?\d{0,6}\.\d+(e-\d+)?", key)
    return [key, float(np.float32(key))] if is_fraction else [key]
