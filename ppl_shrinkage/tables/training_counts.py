"""What an encoder still tells of the number of training rows with each label, or beyond a value.

It keeps shares, ranges and blurred quantiles, and no rows. So most counts here are bounds.
"""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from scipy import special

from ppl_shrinkage.tables.columns import Category, Column, Number, Role
from ppl_shrinkage.tables.privacy import FEWEST_ROWS

# A stored quantile is the mean of a group of rows, so it may be this many ranks from the true one.
_RANKS_OF_BLUR = 2 * FEWEST_ROWS - 2
# Quantiles are stored in single precision, and a table may have been through it too.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
# In standard deviations. Up to 1% of the rows at each end were pulled in before those were taken.
_DISTANCES, _SHARE_PULLED_IN = np.array([1.0, 2.0, 3.0, 5.0, 10.0]), 0.01
# A label with no more rows than this might as well have been too rare to keep.
_NEARLY_RARE = 2 * FEWEST_ROWS


@dataclass(frozen=True)
class Cuts:
    """Values that cut a column in two, with the most training rows that lay beyond each."""

    values: np.ndarray
    #: Whether "beyond" means above (1) or below (-1).
    sides: np.ndarray
    most_rows: np.ndarray
    #: A number this close to a value is tied with it.
    tolerances: np.ndarray

    def take(self, chosen: np.ndarray) -> "Cuts":
        return Cuts(**{name: each[chosen] for name, each in vars(self).items()})

    def count_beyond(self, numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sum weights of shape (countings, rows) beyond each cut, into shape (countings, cuts)."""
        order = numbers.argsort()
        totals = np.pad(weights[:, order].cumsum(axis=1), [(0, 0), (1, 0)])
        ordered, edges = numbers[order], self.values + self.sides * self.tolerances
        below = totals[:, ordered.searchsorted(edges, "left")]
        above = totals[:, -1:] - totals[:, ordered.searchsorted(edges, "right")]
        return np.where(self.sides > 0, above, below)


@dataclass(frozen=True)
class NumberCounts:
    """Of a column of numbers, dates or times."""

    #: The rows that had a value.
    rows: int
    #: The ends of the range, and cuts within it.
    ends: Cuts
    inner: Cuts
    #: Evenly spread values, for describing the column.
    typical: np.ndarray

    @classmethod
    def of(cls, column: Column, imputations: np.ndarray, all_rows: int) -> Self:
        """`imputations` has the column's own inputs alone."""
        number = cast(Number, column.number)
        rows = round(all_rows * (1 - number.share_missing))
        limits, sides = np.array([number.low, number.high]), np.array([-1, 1])
        ends = Cuts(limits, sides, np.zeros(2), _ROUNDING * np.abs(limits))
        ends = ends.take(np.isfinite(limits))
        if len(imputations) == 1:
            normal = special.ndtri(np.linspace(0.05, 0.95, 19))
            return cls(rows, ends, _cuts_by_moments(number, rows), _restored(number, normal))

        quantiles, tolerances = _quantiles(column, imputations)
        ranks = (2 * np.arange(len(quantiles)) + 1) * all_rows // (2 * len(imputations))
        # Of tied quantiles, the first tells most of the rows below, and the last of those above.
        values, firsts, counts = np.unique(quantiles, return_index=True, return_counts=True)
        beyond = np.r_[ranks[firsts], rows - 1 - ranks[firsts + counts - 1]]
        sides = np.repeat(sides, len(values))
        inner = Cuts(
            np.tile(values, 2), sides, beyond + _RANKS_OF_BLUR, np.tile(tolerances[firsts], 2)
        )
        return cls(rows, ends, inner, quantiles)


def _quantiles(column: Column, imputations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted quantiles in the column's own unit, and how far rounding may move each."""
    number = cast(Number, column.number)
    inputs = dict(zip((each.role for each in column.inputs), imputations.T, strict=True))
    # A flag is centred, so it is positive where it is set.
    is_known = inputs.get(Role.MISSING, np.zeros(len(imputations))) <= 0
    if Role.VALUE not in inputs:  # A time of day is only a phase.
        period = column.inputs[0].period
        turns = np.arctan2(inputs[Role.SINE], inputs[Role.COSINE], dtype=float) / (2 * np.pi) % 1
        return np.sort(period * turns[is_known]), np.full(is_known.sum(), _ROUNDING * period)
    standard = np.sort(inputs[Role.VALUE][is_known]).astype(float)
    quantiles = _restored(number, standard)
    moved = _restored(number, standard + _ROUNDING * (1 + np.abs(standard)))
    tolerances = moved - quantiles + _ROUNDING * np.abs(quantiles)
    # Zero is the same in every unit, so it must be told from a small value.
    return np.where(np.abs(quantiles) <= tolerances, 0.0, quantiles), 2 * tolerances


def _cuts_by_moments(number: Number, rows: int) -> Cuts:
    """The oldest files keep no quantiles. Cantelli's inequality needs only the two moments."""
    shares = 1 / (1 + _DISTANCES**2) + _SHARE_PULLED_IN
    sides = np.repeat([-1, 1], len(_DISTANCES))
    values = _restored(number, sides * np.tile(_DISTANCES, 2))
    return Cuts(values, sides, np.tile(np.ceil(rows * shares), 2), _ROUNDING * np.abs(values))


def _restored(number: Number, standard: np.ndarray) -> np.ndarray:
    values = number.center + number.spread * standard
    return number.median + number.core_spread * np.sinh(values) if number.core_spread else values


@dataclass(frozen=True)
class LabelCounts:
    """Of a column of labels. The arrays follow `Category.labels`, and count no gap as a label."""

    #: The rows that had a label.
    rows: int
    least: np.ndarray
    most: np.ndarray
    least_gaps: float
    most_gaps: float
    #: The most rows that any one label had, of those that were too rare to keep.
    most_of_one_rare: int
    #: What fresh rows' unknown labels are compared with. The rare labels' own rows would be too
    #: few, since a label is rare partly by bad luck (Good, 1953), so the nearly rare count too.
    rare_or_nearly: float

    @classmethod
    def of(cls, column: Category, all_rows: int) -> Self:
        exact = np.round(all_rows * np.array(column.shares))
        rest, without_dummy = all_rows - exact.sum(), len(column.labels) - len(exact)
        is_one_left = without_dummy + column.rare_count == 1
        least = np.r_[exact, np.full(without_dummy, rest if is_one_left else 0)]
        most = np.r_[exact, np.full(without_dummy, min(rest, exact[-1]))]
        if column.labels[len(exact) :] == [""] and not is_one_left:
            most[-1] = FEWEST_ROWS - 1  # Gaps are kept among the labels even if they were rare.
        is_gap = np.array([label == "" for label in column.labels])
        least_gaps, most_gaps = least[is_gap].sum(), most[is_gap].sum()
        least, most = least * ~is_gap, most * ~is_gap

        rows, is_common = round(all_rows - least_gaps), least > _NEARLY_RARE
        uncommon = (FEWEST_ROWS - 1) * column.rare_count
        uncommon += most[~is_common].clip(max=_NEARLY_RARE).sum()
        return cls(
            rows,
            least,
            most,
            least_gaps,
            most_gaps,
            most_of_one_rare=FEWEST_ROWS - 1 if column.rare_count else 0,
            rare_or_nearly=min(uncommon, rows - least[is_common].sum()),
        )
