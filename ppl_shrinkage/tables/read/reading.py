"""What the user has said about how to read a table."""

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

    def __post_init__(self) -> None:
        if (self.header_line or 0) < 0:
            raise ValueError("--header-line counts from 1, or is 0 for a table without names.")
