"""Finding the row that names the columns, below any title."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, count
from typing import Any

#: A row's line number, and its cells.
Row = tuple[int, list[Any]]
ROWS_SAMPLED = 200
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def holds_only_numbers(cells: Sequence[str]) -> bool:
    return all(is_number(cell) for cell in cells if cell.strip())


def find_header(rows: Sequence[Row]) -> int:
    """The position of the first row that spans the table."""
    filled = [list(compress(count(), map(str.strip, cells))) or [0] for _, cells in rows]
    ends = Counter(positions[-1] for positions in filled)
    # Whole rows outvote any title lines, and a last column may well be mostly empty.
    end = max(ends, key=lambda position: (ends[position], position))
    start = min(positions[0] for positions in filled if positions[-1] >= end)
    width = end - start + 1
    for index, positions in enumerate(filled):
        # The column that numbers the rows often has no name.
        if positions[-1] >= end and 2 * len({start, *positions}) > width:
            holds_data = any(map(is_number, rows[index][1]))
            lacks_one_name = index > 0 and len(filled[index - 1]) >= max(2, width - 1)
            return index - (holds_data and lacks_one_name)
    return 0


def find_units(rows: Sequence[Row]) -> list[str]:
    """The words of the first row that stand above numbers, if that row has no number itself."""
    first, *others = (cells for _, cells in rows)
    if any(re.match(r"\W*\d", cell) for cell in first):
        return []
    columns = zip(first, zip(*others, strict=False), strict=False)
    return [word.strip() for word, below in columns if 2 * sum(map(is_number, below)) > len(below)]
