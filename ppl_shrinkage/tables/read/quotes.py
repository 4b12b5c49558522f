"""Telling a cell of several lines from rows that a stray quotation mark has swallowed."""

import csv
import re
from enum import Enum, auto

from ppl_shrinkage.tables.read.header import is_number


class Doubt(Enum):
    SLIGHT = auto()
    GRAVE = auto()


def doubt_about_quotes(lines: list[str], cells: list[str], delimiter: str) -> Doubt | None:
    """Of a record that spans `lines`."""
    try:
        unpadded = (re.sub(r'" +', '" ' if delimiter == " " else '"', line) for line in lines)
        list(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # The mark that closes it stands inside a cell.
        return Doubt.GRAVE
    rows = [line.replace('"', "").split(delimiter) for line in lines if line.strip()]
    whole = [row for row in rows if len(row) >= len(cells)]
    if 2 * len(whole) <= len(rows):
        return None
    if numbered := [position for position, cell in enumerate(cells) if is_number(cell)]:
        alike = sum(any(is_number(row[position]) for position in numbered) for row in whole)
        return Doubt.GRAVE if 2 * alike > len(rows) else Doubt.SLIGHT
    return Doubt.GRAVE if len(whole) > 2 and cells[1:] else Doubt.SLIGHT
