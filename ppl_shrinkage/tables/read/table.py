"""A table file of any format, as named columns of cells."""

import difflib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.cells import MOST_COLUMNS, check_size, refuse
from ppl_shrinkage.tables.read.totals import SUMMARY_WORD, Totals
from ppl_shrinkage.tables.reading import Origin, Reading
from ppl_shrinkage.tables.spelling import NO_VALUE, narrowed

_CELLS_AT_A_TIME = 2**19
# A table that is read whole needs no small chunks, and each one costs time for every column.
_CHUNKS_AT_A_TIME = 4


class Table(ABC):
    """Rows are indexed by their place in the file, so that errors can point to it."""

    NOUN: ClassVar[str]
    #: The fields of `Reading` that mean nothing for this format.
    IDLE_FLAGS: ClassVar[tuple[str, ...]]
    origin: Origin
    #: Sentences on how the file was read.
    notes: list[str]
    #: The place of the first blank row that was skipped between others.
    first_blank_row: str | None = None
    #: The words in the first rows that may be units, each with its column and its place.
    _units: Sequence[tuple[str, str, str]] = ()

    @abstractmethod
    def __init__(self, path: Path, name: str, reading: Reading) -> None: ...

    @abstractmethod
    def _frames(self, size: int, positions: list[int]) -> Iterator[pd.DataFrame]:
        """Yield frames of `size` rows, whose columns are named by those positions."""

    def find(self, wanted: Sequence[str]) -> list[str]:
        """Return this table's spelling of each name. Case and spacing only break a tie."""
        exact: dict[str, list[str]] = {}
        loose: dict[str, list[str]] = {}
        for name in self.names:
            exact.setdefault(name, []).append(name)
            loose.setdefault(_key(name), []).append(name)
        taken = {_tidy(name) for name in wanted}
        spellings = [
            exact.get(_tidy(name)) or [n for n in loose.get(_key(name), []) if n not in taken]
            for name in wanted
        ]
        if missing := [
            name for name, matches in zip(wanted, spellings, strict=True) if not matches
        ]:
            raise self._missing(missing, [n for n in self.names if [n] not in spellings])
        for name, matches in zip(wanted, spellings, strict=True):
            if len(matches) > 1:
                raise ValueError(
                    f"{self.origin.name} has several columns named {name!r}. Rename them."
                )
        return [matches[0] for matches in spellings]

    def chunks(
        self,
        names: Sequence[str],
        labels: Collection[str] = (),
        also_checked: Sequence[str] = (),
        scale: int = 1,
    ) -> Iterator[pd.DataFrame]:
        """Yield the named columns, some rows at a time.

        A row of totals is refused. It may show there, in `also_checked` or in the first column,
        but not by a word among `labels`.
        """
        names, places = list(dict.fromkeys(names)), {n: p for p, n in enumerate(self.names)}
        positions = [places[name] for name in names]
        self._check_readable(positions)
        positions += [0, *(places[name] for name in also_checked if name in places)]
        size = max(64, scale * _CELLS_AT_A_TIME // len(self.names))
        frames = self._frames(size, list(dict.fromkeys(positions)))
        if (frame := next(frames, None)) is None:
            raise self._empty()
        totals = Totals(frame, labels)
        while frame is not None:
            following = next(frames, None)
            worded = totals.worded(frame)
            if following is None:
                worded = worded or self._last_summary(frame, size, labels)
            self._refuse_totals(frame, worded, totals.summed(frame, is_last=following is None))
            yield frame.iloc[:, : len(names)].set_axis(names, axis=1)
            frame = following

    def read(self, names: list[str]) -> pd.DataFrame:
        chunks, rows = [], 0
        for chunk in self.chunks(names, scale=_CHUNKS_AT_A_TIME):
            rows += len(chunk)
            check_size(rows, len(names), f"So far, {self.origin.name}")
            chunks.append(chunk)
        return pd.concat(chunks) if chunks[1:] else chunks[0]

    def refuse_units(self, names: Collection[str], usual_words: Collection[str]) -> None:
        """Refuse rows of units below the column names, if those columns have one."""
        usual = {*NO_VALUE, "true", "false", *(word.strip().lower() for word in usual_words)}
        units = [(n, word, place) for n, word, place in self._units if word.lower() not in usual]
        for name, word, place in units:
            if name in names:
                places = " and ".join(dict.fromkeys(place for *_, place in units))
                raise ValueError(
                    f"Column {name!r} of {self.origin.name} has {word!r}, which is no number like "
                    f"the others, in {place}. Only units or notes seem to stand in {places}: "
                    "remove such rows. If it means a missing value, name it with --na."
                )

    def _check_readable(self, positions: list[int]) -> None:  # noqa: B027
        """Refuse columns that this format cannot give. By default there are none."""

    def _name_columns(self, names: list[str]) -> None:
        if len(names) > MOST_COLUMNS:
            raise ValueError(
                f"{self.origin.name} has {len(names):,} columns, but the limits are "
                f"{MOST_COLUMNS:,} columns a table. Use fewer, or check --delimiter."
            )
        #: A column without a name is called "column1", "column2", ... by its position.
        self.names = [_tidy(name) or f"column{i}" for i, name in enumerate(names, 1)]
        self.unnamed = [ours for ours, name in zip(self.names, names, strict=True) if not name]

    def _last_summary(
        self, last: pd.DataFrame, size: int, labels: Collection[str]
    ) -> tuple[int, int] | None:
        """Return the row and column of a word such as "Total" that only the last row has."""
        for position, column in last.items():
            cell = column.array[-1] if column.dtype.kind in "OU" else None
            word = cell.strip() if isinstance(cell, str) else ""
            if SUMMARY_WORD.fullmatch(word) and word not in labels:
                frames = self._frames(size, [position])
                if sum((frame[position].astype(str) == cell).sum() for frame in frames) == 1:
                    return len(last) - 1, position
        return None

    def _refuse_totals(
        self, frame: pd.DataFrame, worded: tuple[int, int] | None, summed: tuple[object, int] | None
    ) -> None:
        remedy = "Remove every row of totals. If it is a row like the others,"
        if worded:
            row, position = worded
            cell = frame[position].iloc[[row]].rename(self.names[position])
            problem = "{!r}, which looks like a summary,"
            refuse(cell, self.origin.name, np.array([True]), problem, f"{remedy} reword the cell.")
        if summed:
            raise ValueError(
                f"{self.origin.name} seems to have a total in {frame.index.name} {summed[0]}, "
                f"whose {self.names[summed[1]]!r} is the sum of other rows. {remedy} move it."
            )

    def _empty(self) -> ValueError:
        return ValueError(
            f"{self.origin.name} needs a line of column names and at least one row of data."
        )

    def _missing(self, missing: list[str], others: list[str]) -> ValueError:
        by_key = {_key(name): name for name in others}
        close = difflib.get_close_matches(_key(missing[0]), by_key, n=1)
        hint = f"Did you mean {by_key[close[0]]!r}?" if close else ""
        hint = hint or f"Its columns are {_listed(self.names)}."
        return ValueError(f"{self.origin.name} has no column {_listed(missing)}. {hint}")


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


def _key(name: str) -> str:
    return "".join(_tidy(narrowed(name)).casefold().replace("_", " ").replace("-", " ").split())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:20])) + (", ..." if names[20:] else "")
