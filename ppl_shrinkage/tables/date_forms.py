"""The rarer ways of writing a date, respelled as common ones. A period becomes its first day.

Bare digits, such as 20241231 or 20241231180000, are dates if nine in ten of a column's different
values spell one from 1900 to 2099. Months such as 202403 also need six different values. Mar-24 is
refused if the column's numbers could be the days of a month, and span more than 20.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd

_YEAR, _MONTH, _DAY = r"((?:19|20)\d\d)", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_ANY_MONTH, _NTH_DAY = r"(0?[1-9]|1[0-2])", r"(\d\d?)(?:st|nd|rd|th|\.)?"
# In "Mar 15 10:00:00", 10 is no year.
_ANY_YEAR = r"(\d{4}|\d\d(?!:))"
_NAME = (
    r"(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?"
_TIME = r"(?:[ :,T]+(\d\d?:\d\d.*))?"
_DIGITS = rf"{_YEAR}{_MONTH}{_DAY}(?:[-_: T]?([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?)?"
_MONTH_AND_TWO_DIGITS = rf"(?i)^{_NAME}(?:-| ?['’])(\d\d)$"
# Of whole numbers in the right range, one in eight is a month such as 202403 by chance.
_FEWEST_MONTHS = 6
_FIRST_MONTH = np.int64(190001)
_SHARE_OF_DATES = 0.9
_LONGEST_SPAN_OF_SHORT_YEARS = 20


def _week(match: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(date.fromisocalendar(int(match[1]), int(match[2]), int(match[3] or 1)))
    return match[0]


def _clock(match: re.Match[str]) -> str:
    return "{}-{}-{} {}:{}:{}".format(*match.groups("00"))


_FORMS: dict[str, str | Callable[[re.Match[str]], str]] = {
    _DIGITS: _clock,  # 20240315, 20240315:0100
    rf"{_YEAR}{_MONTH}{_DAY}(T\d.*| \d\d?:\d\d.*)": r"\1-\2-\3\4",
    rf"{_YEAR}[-/M]?{_MONTH}": r"\1-\2-01",  # 2024-03, 2024M03, 202403
    rf"{_YEAR}[-/M]([1-9])": r"\1-\2-01",
    rf"{_ANY_MONTH}[-/]{_YEAR}": r"\2-\1-01",
    rf"{_YEAR} ?[年년] ?{_ANY_MONTH} ?[月월]": r"\1-\2-01",
    rf"{_YEAR} ?[年년] ?{_ANY_MONTH} ?[月월] ?(\d\d?) ?[日일]{_TIME}": r"\1-\2-\3 \4",
    rf"{_YEAR}[-/ ]?Q([1-4])": lambda match: f"{match[1]}-{3 * int(match[2]) - 2}-01",
    rf"Q([1-4])[-/ ]?{_YEAR}": lambda match: f"{match[2]}-{3 * int(match[1]) - 2}-01",
    rf"{_YEAR}[- ]?W(\d\d?)(?:-?([1-7]))?": _week,
    rf"{_NAME}[-/, ]*(\d{{4}})": r"1 \1 \2",  # Mar 2024
    rf"{_NAME}(?:-| ?['’])(\d\d)": r"1 \1 \2",  # Mar-24, as Excel shows a month
    rf"(\d{{4}})[-/ ]?{_NAME}": r"1 \2 \1",
    rf"(\d{{4}})[-/ ]?{_NAME}[-/ ]?(\d\d?){_TIME}": r"\3 \2 \1 \4",
    # 15MAR2024, 15th March 2024, March 15th, 2024 and Fri Mar 15 10:00:00 2024
    rf"{_WEEKDAY}{_NTH_DAY}(?: of)?[-/ ]?{_NAME}[-/, ]*{_ANY_YEAR}{_TIME}": r"\1 \2 \3 \4",
    rf"{_WEEKDAY}{_NAME}[-/ ]+{_NTH_DAY}[-/, ]+{_ANY_YEAR}{_TIME}": r"\2 \1 \3 \4",
    rf"{_WEEKDAY}{_NAME} +(\d\d?) (\d\d:\d\d:\d\d) (\d{{4}})": r"\2 \1 \4 \3",
}
_PATTERNS = {re.compile(form, re.IGNORECASE): common for form, common in _FORMS.items()}
_STORED_AS_A_FLOAT = re.compile(r"\d{6,14}\.0|[12](\.\d+)?e\+(0\d|1[0-3])")


def respelled(text: str) -> str:
    """Return a date in one of these forms in a common one, and any other text as it is."""
    is_float = _STORED_AS_A_FLOAT.fullmatch(text) and float(text).is_integer()
    plain = f"{float(text):.0f}" if is_float else text
    for pattern, common in _PATTERNS.items():
        if match := pattern.fullmatch(plain):
            return (match.expand(common) if isinstance(common, str) else common(match)).strip()
    return text


def are_dates(numbers: np.ndarray) -> bool:
    """Tell whether numbers spell dates, as 20240315 does. A few strays are left to be refused."""
    # These spare most columns the rest.
    if not (numbers >= _FIRST_MONTH).any():
        return False
    values = np.unique(numbers[np.isfinite(numbers)])
    if not len(values) or respelled(middle := str(values[len(values) // 2])) == middle:
        return False
    texts = [str(value).removesuffix(".0") for value in values.tolist()]
    days = sum(bool(re.fullmatch(_DIGITS, text)) for text in texts)
    months = sum(bool(re.fullmatch(_YEAR + _MONTH, text)) for text in texts)
    return max(days, months if months >= _FEWEST_MONTHS else 0) >= _SHARE_OF_DATES * len(texts)


def may_lack_a_year(texts: pd.Series) -> pd.Series:
    """Mark cells such as Mar-24, if their numbers run through the days of a month."""
    numbers = texts.str.extract(_MONTH_AND_TWO_DIGITS)[1].astype(float)
    first, last = numbers.min(), numbers.max()
    return numbers.notna() & (first >= 1 and first + _LONGEST_SPAN_OF_SHORT_YEARS < last <= 31)
