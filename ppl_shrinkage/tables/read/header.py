"""Finding the row that names the columns, below any title."""

import re
from collections import Counter
from collections.abc import Sequence

#: A row's line number, and its cells.
Row = tuple[int, list[str]]
ROWS_SAMPLED = 200
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def holds_only_numbers(cells: Sequence[str]) -> bool:
    return all(_NUMBER.fullmatch(cell.strip()) for cell in cells if cell.strip())


def find_header(rows: Sequence[Row]) -> int:
    """The position of the first row that spans the table."""
    filled = [[i for i, cell in enumerate(cells) if cell.strip()] or [0] for _, cells in rows]
    ends = Counter(positions[-1] for positions in filled)
    # Whole rows outvote any title lines, and a last column may well be mostly empty.
    end = max(ends, key=lambda position: (ends[position], position))
    start = min(positions[0] for positions in filled if positions[-1] >= end)
    width = end - start + 1
    for index, positions in enumerate(filled):
        # The column that numbers the rows often has no name.
        if positions[-1] >= end and 2 * len({start, *positions}) > width:
            holds_data = any(_NUMBER.fullmatch(cell.strip()) for cell in rows[index][1])
            lacks_one_name = index > 0 and len(filled[index - 1]) >= max(2, width - 1)
            return index - (holds_data and lacks_one_name)
    return 0
