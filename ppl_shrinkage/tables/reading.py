"""What the user, and the form of a table, say about how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DAY_FIRST = "dmy"
    MONTH_FIRST = "mdy"


@dataclass(frozen=True)
class Reading:
    """Whatever is None gets worked out from the file."""

    delimiter: str | None = None
    encoding: str | None = None
    #: Counted from 1; 0 for a table without a header.
    header_line: int | None = None
    sheet: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing_words: Sequence[str] | None = None
    #: Labels that would otherwise mean a missing value.
    kept_words: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if (self.header_line or 0) < 0:
            raise ValueError("--header-line counts from 1, or is 0 for a table without names.")


@dataclass(frozen=True)
class Origin:
    """Where cells come from. The defaults describe a DataFrame."""

    name: str
    is_file: bool = False
    #: Whether it can store a number as such, which no decimal mark concerns.
    stores_numbers: bool = True
    #: Whether its writer chose each column's type, so that a column of text is meant as text.
    declares_types: bool = False
    #: Whether its form says that 1.234 has a decimal point.
    prefers_point: bool = True
    #: What to do about a stray word, where the usual advice does not fit.
    remedy: str | None = None
