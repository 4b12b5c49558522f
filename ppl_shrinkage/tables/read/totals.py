"""Rows that sum up other rows, which are known by their words or by their arithmetic.

A label such as "Subtotal" or "Bern total" marks one, and so do numbers that add up other rows more
exactly than chance explains. Only 40 columns are checked, and the sums of a few small numbers can
pass unseen.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_shrinkage.tables.cells import as_text, is_missing
from ppl_shrinkage.tables.spelling import NO_VALUE, matches, plain_numbers, read_numbers

_SUBTOTAL = r"(?:grand |sub[- ]?|sous-)totals?|(?:zwischen|gesamt)summe|gesamtergebnis|小計"
_WORD = (
    rf"(?:{_SUBTOTAL}|(?:total|sum|average|mean)s?"
    r"|summe|(?:ins)?gesamt|ergebnis|totale|totaal|suma|somme|итого|合計|合计)"
)
#: It may be a label too, as "Average" is among grades.
SUMMARY_WORD = re.compile(rf"{_WORD}:?", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d.,'’\s]{0,40}(?:[eE][-+]?\d+)?\W{0,3}")
_MOST_COLUMNS, _MOST_MARKS, _CELLS_SAMPLED = 40, 50, 50
# Evidence is the log10 of the odds against a row's matching a sum by chance. The more rows are
# in question, the more is needed.
_EVIDENCE_WITH_A_WORD, _EVIDENCE_AT_AN_END, _EVIDENCE_ANYWHERE = 1, 3, 5.5
# Notes may follow a total.
_ROWS_AT_THE_END = 3
# In any evenly spaced column that starts at 0 or at its step, a row is the sum of two above.
_FEWEST_TERMS = 3


@dataclass(frozen=True)
class _Sums:
    """What some rows add up to. The last axis is the columns."""

    total: np.ndarray
    largest: np.ndarray
    #: How many of the rows are not 0.
    terms: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        return cls(rows.sum(axis=0), abs(rows).max(axis=0, initial=0), (rows != 0).sum(axis=0))

    def __add__(self, other: "_Sums") -> "_Sums":
        largest = np.maximum(self.largest, other.largest)
        return _Sums(self.total + other.total, largest, self.terms + other.terms)

    def running(self, rows: np.ndarray) -> "_Sums":
        """Return these sums, and then each that the rows lead to."""
        return _Sums(
            np.cumsum(np.vstack([self.total, rows]), axis=0),
            np.maximum.accumulate(np.vstack([self.largest, abs(rows)]), axis=0),
            np.cumsum(np.vstack([self.terms, rows != 0]), axis=0),
        )

    def __getitem__(self, rows: int | slice) -> "_Sums":
        return _Sums(self.total[rows], self.largest[rows], self.terms[rows])

    def compare(self, values: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where the values are these sums, and the evidence that each gives.

        A match is unlikely by chance if it has many digits, and dwarfs every term.
        """
        size = abs(values)
        ratio = size / np.where(self.largest > 0, self.largest, np.inf)
        # A sum may be rounded apart from its terms. But in a column that doubles, every value is
        # nearly the sum of those above.
        error = np.maximum(1e-6 * size, (ratio > 2.5) * steps * np.sqrt(self.terms))
        is_telling = (ratio > 1) & ~np.isclose(ratio, 2)
        is_equal = (size > 0) & (abs(values - self.total) <= error)
        odds = size / np.maximum(steps, error) * ratio**2
        return is_equal, np.log10(np.where(is_equal & is_telling, odds, 1))


class Totals:
    """Watches a table's rows, some at a time. The frames' columns are named by position."""

    def __init__(self, first: pd.DataFrame, labels: Collection[str]) -> None:
        """Cells among `labels` are known to be data."""
        self._first, self._labels = first, labels
        self._watched = sorted(first.columns)[:_MOST_COLUMNS]
        self._numeric = [p for p in self._watched if _holds_numbers(first[p])]
        self._texts = [p for p in self._watched if p not in self._numeric and _is_text(first[p])]
        self._first_numbers = self._numbers(first)
        self._steps = np.array([_step(column) for column in self._first_numbers.T])
        self._above = self._below_first = _Sums.of(self._first_numbers[:0])

    def worded(self, frame: pd.DataFrame) -> tuple[int, int] | None:
        """Return the row and column of a cell such as "Subtotal", or "Bern total" below "Bern"."""
        for position in self._texts:
            texts = as_text(frame[position])
            for row in np.flatnonzero(self._has_a_word(texts))[:_MOST_MARKS].tolist():
                cell = texts[row].as_py()
                group = re.escape(texts[row - 1].as_py()) if row else ""
                is_named = group and re.fullmatch(
                    rf"(?i){group}\W+{_WORD}:?|{_WORD}\W+(?:(?:for|of) )?{group}:?", cell
                )
                if is_named or re.fullmatch(rf"(?i)(?:{_SUBTOTAL}):?", cell):
                    alike = np.flatnonzero(pc.equal(texts, cell).to_numpy(zero_copy_only=False))
                    # Only a category, such as a subtotal resection, stands in neighbouring rows.
                    if len(alike) == 1 or not (is_named or 1 in np.diff(alike)):
                        return row, position
        return None

    def summed(self, frame: pd.DataFrame, is_last: bool) -> tuple[object, int] | None:
        """Return the index of a row that adds up others, and a column in which it does."""
        if not self._numeric:
            return None
        is_first = frame is self._first
        numbers = self._first_numbers if is_first else self._numbers(frame)
        needed = np.full(len(frame), _EVIDENCE_ANYWHERE)
        needed[-_ROWS_AT_THE_END:] = _EVIDENCE_AT_AN_END if is_last else _EVIDENCE_ANYWHERE
        with np.errstate(all="ignore"):
            running = self._above.running(numbers)
            self._above = running[-1]
            self._below_first += _Sums.of(numbers[int(is_first) :])
            found = self._subtotal(frame, numbers) if is_first else None
            if found := found or self._whole_sum(numbers, running[:-1], needed):
                return frame.index[found[0]], self._numeric[found[1]]
            top = self._first_numbers[:1]
            if is_last and (found := self._whole_sum(top, self._below_first, _EVIDENCE_AT_AN_END)):
                return self._first.index[0], self._numeric[found[1]]
        return None

    def _whole_sum(
        self, numbers: np.ndarray, sums: _Sums, needed: float | np.ndarray
    ) -> tuple[int, int] | None:
        """Find a row in which half of the numbers are those sums."""
        is_equal, evidence = sums.compare(numbers, self._steps)
        evidence *= sums.terms >= _FEWEST_TERMS
        is_mostly_sums = 2 * is_equal.sum(axis=1) >= (numbers != 0).sum(axis=1)
        rows = np.flatnonzero(is_mostly_sums & (evidence.sum(axis=1) >= needed))
        return (int(rows[0]), int(evidence[rows[0]].argmax())) if len(rows) else None

    def _subtotal(self, frame: pd.DataFrame, numbers: np.ndarray) -> tuple[int, int] | None:
        """Find rows, marked in some column by a word or a gap, that add up those between them."""
        for position in self._watched:
            cells = frame[position]
            is_gap = is_missing(cells) if _is_text(cells) else cells.isna().to_numpy()
            ways = [(is_gap, 2, _EVIDENCE_ANYWHERE)]
            if position in self._texts:
                ways.append((self._has_a_word(as_text(cells)), 1, _EVIDENCE_WITH_A_WORD))
            for is_marked, fewest, needed in ways:
                if len(marks := np.flatnonzero(is_marked)[:_MOST_MARKS]) < fewest:
                    continue
                compared = [
                    _Sums.of(numbers[above + 1 : mark]).compare(numbers[mark], self._steps)
                    for above, mark in zip([-1, *marks], marks, strict=False)
                ]
                is_equal, evidence = map(np.array, zip(*compared, strict=True))
                by_column = evidence.sum(axis=0)
                by_column[is_equal.sum(axis=0) < max(fewest, len(marks) / 2)] = 0
                if by_column.sum() >= needed:
                    column = int(by_column.argmax())
                    return int(marks[is_equal[:, column].argmax()]), column
        return None

    def _has_a_word(self, texts: pa.Array) -> np.ndarray:
        encoded = texts.dictionary_encode()
        has_word = matches(encoded.dictionary, rf"(?i)(?:^|\W){_WORD}(?:\W|$)")
        worded = encoded.dictionary.filter(pa.array(has_word)).to_pylist()
        has_word[has_word.copy()] = [text not in self._labels for text in worded]
        return has_word[encoded.indices.to_numpy()]

    def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
        columns = [_read(as_text(frame[p])) for p in self._numeric]
        numbers = np.array(columns, float).reshape(len(columns), len(frame)).T
        return np.nan_to_num(numbers, posinf=0, neginf=0)


def _read(texts: pa.Array) -> np.ndarray:
    """Return the numbers, under the decimal mark that suits most cells."""
    texts = pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(NO_VALUE)), None, texts)
    if (plain := plain_numbers(texts)) is not None:
        return plain
    return min(read_numbers(texts, None).values(), key=lambda numbers: np.isnan(numbers).sum())


def _is_text(column: pd.Series) -> bool:
    """Parquet's bytes, lists and records are not, and may stand in a column that is not read."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column.dtype.kind in "OU" and all(map(pd.api.types.is_hashable, column))
    stored = column.dtype.pyarrow_dtype
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    return stored in (pa.string(), pa.large_string()) or pa.types.is_decimal(stored)


def _holds_numbers(column: pd.Series) -> bool:
    if not _is_text(column):
        return column.dtype.kind in "iuf"
    texts = as_text(column.iloc[:: 1 + len(column) // _CELLS_SAMPLED]).to_pylist()
    known = [text for text in texts if text.lower() not in NO_VALUE]
    return 2 * sum(bool(_LIKE_A_NUMBER.fullmatch(text)) for text in known) > len(known)


def _step(numbers: np.ndarray) -> float:
    """Return the largest power of ten of which the numbers are multiples."""
    steps = 10.0 ** np.arange(6, -10, -1)
    multiples = np.unique(numbers[:1000].clip(-1e99, 1e99))[:, None] / steps
    is_step = np.isclose(multiples, multiples.round(), rtol=1e-9, atol=0).all(axis=0)
    return steps[is_step.argmax() if is_step.any() else -1]
