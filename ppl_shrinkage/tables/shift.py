"""How the columns of new rows differ from those of the training table, in sentences.

The chance of a false alarm is divided among the columns, and within each among its questions. So
it holds however many columns there are, and however they depend on each other.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from ppl_shrinkage.tables.columns import Category, Column, Date, Number, TimeOfDay
from ppl_shrinkage.tables.exposure import Exposure
from ppl_shrinkage.tables.new_rows import NewRows, weights_without_copies
from ppl_shrinkage.tables.parsing import Labels
from ppl_shrinkage.tables.share_changes import Change, Counts
from ppl_shrinkage.tables.spelling import DAY, MISSING_WORDS
from ppl_shrinkage.tables.training_counts import Cuts, LabelCounts, NumberCounts

FALSE_ALARM = 1 / 50
# A column is asked about its gaps, about values that it never had, and about the mix of the rest.
_QUESTIONS = 3
_OTHER_UNITS = {
    1.609: "miles and kilometres",
    2.205: "kilograms and pounds",
    2.54: "inches and centimetres",
    3.281: "metres and feet",
    12: "years and months",
    24: "days and hours",
    60: "hours and minutes",
    3600: "hours and seconds",
}
# The typical size must have changed by a unit's factor, to within these ratios.
_NEAR_A_POWER_OF_TEN, _NEAR_ANOTHER_UNIT = 2.0, 1.05
# With the factor undone, the column may still differ by chance, or by this share of its rows.
_LEVEL_OF_A_MATCH, _SHARE_LEFT_UNEXPLAINED = 0.01, 0.15
_CENTURY = 36_525 * DAY
_LONGEST_LABEL = 60
_WORDS_FOR_A_GAP = {"", *map(str.lower, MISSING_WORDS)}


class Finding(NamedTuple):
    #: What follows the column's name.
    words: str
    change: Change


class Shifts(NamedTuple):
    #: By column, in the order of the training table.
    problems: dict[str, str]
    #: For each column, the share of the rows that its problem concerns, or 0.
    shares: dict[str, float]
    notes: list[str]


def shifts_of(rows: NewRows, training_rows: int) -> Shifts:
    """Compare each column that the model reads with what its encoder keeps of it."""
    encoder, sample = rows.encoder, rows.sample()
    stops = np.cumsum([len(column.inputs) for column in encoder.columns])
    imputations = dict(zip(encoder.names, np.split(encoder.imputations, stops, 1), strict=False))
    columns = dict(rows.columns)
    for name, column in rows.columns.items():
        if isinstance(column, Exposure) and column.summary:
            columns[name], imputations[name] = column.summary, cast(np.ndarray, column.imputations)
    comparisons = {
        name: _comparison(columns[name], sample[name], imputations[name], training_rows)
        for name in sample.columns
        if columns[name].inputs
    }
    # A fit keeps one of each row's copies. So a row that it cannot have seen is no such copy.
    is_unseen = np.any([each.is_unseen for each in comparisons.values()], axis=0)
    weights = np.where(is_unseen, 1.0, [np.ones(len(sample)), weights_without_copies(sample)])
    level = FALSE_ALARM / _QUESTIONS / max(1, len(comparisons))

    shifts = Shifts({}, dict.fromkeys(rows.columns, 0.0), [])
    for name in rows.columns:
        if name in rows.faults:
            shifts.problems[name], shifts.shares[name] = rows.faults[name], 1.0
        elif name not in comparisons:
            shifts.notes.append(f"Column {name!r} was read, but has no summary to compare with.")
        elif findings := comparisons[name].findings(weights, level):
            shifts.problems[name] = f"Column {name!r} {' It also '.join(f.words for f in findings)}"
            shifts.shares[name] = max(each.change.size for each in findings)
        else:
            shifts.notes.extend(f"Column {name!r} {words}" for words in comparisons[name].notes())
    if widened := [
        n for n, c in comparisons.items() if c.has_left_its_range and encoder.widens_outside(n)
    ]:
        shifts.notes.append(
            f"Most values of {', '.join(map(repr, widened))} lie outside the range in training, "
            "where the intervals widen with the distance."
        )
    if len(encoder.imputations) == 1:
        shifts.notes.append(
            "This model is from a release that kept no quantiles, so only a large shift of a "
            "number can be found. Fit it again for a closer check."
        )
    return shifts


class _Comparison(ABC):
    """One column. Weights have the shape (countings, rows), and a level is that of one question."""

    is_gap: np.ndarray
    #: The cells that no training row can have had.
    is_unseen: np.ndarray
    all_rows: int
    #: The least and the most training rows that had a gap.
    gaps: tuple[float, float]
    #: Whether most of the values lie outside the range in training.
    has_left_its_range = False

    @abstractmethod
    def _changed_values(self, weights: np.ndarray, level: float) -> Finding | None:
        """Ask the two questions about the known cells, whose weights these are."""

    def findings(self, weights: np.ndarray, level: float) -> list[Finding]:
        of_values = self._changed_values(weights[:, ~self.is_gap], level)
        return [each for each in (of_values, self._changed_gaps(weights, level)) if each]

    def notes(self) -> Iterator[str]:
        """Say what is new to the model, in too few rows to tell that anything has changed."""
        if self.is_gap.any() and not self.gaps[1]:
            yield f"is empty in {_share(self.is_gap.mean())} of the rows, but never in training."

    def _changed_gaps(self, weights: np.ndarray, level: float) -> Finding | None:
        new = weights[:, self.is_gap].sum(axis=1, keepdims=True)
        least, most = (
            Counts(np.array([count]), self.all_rows, new, weights.sum(axis=1))
            for count in self.gaps
        )
        change = most.largest_rise(level / 2) or least.largest_fall(level / 2)
        if change is None:
            return None
        verb = "gained" if change.new_share > change.training_share else "lost"
        before = _at_most if verb == "gained" and self.gaps[0] < self.gaps[1] else _share
        return Finding(
            f"has {verb} gaps: it is empty in {_share(change.new_share)} of the rows, against "
            f"{before(change.training_share)} in training.",
            change,
        )


class _Numbers(_Comparison):
    _NOUN, _BELOW, _ABOVE = "values", "below", "above"

    def __init__(
        self, column: Column, measures: np.ndarray, imputations: np.ndarray, all_rows: int
    ) -> None:
        self.column, self.number, self.all_rows = column, cast(Number, column.number), all_rows
        self.training = NumberCounts.of(column, imputations, all_rows)
        self.gaps = (all_rows - self.training.rows,) * 2
        self.is_gap = np.isnan(measures)
        self.values = measures[~self.is_gap]
        lowest, highest = self.number.limits
        self.is_far = (self.values < lowest) | (self.values > highest)
        self.is_unseen = self.is_gap & (not self.number.share_missing)
        self.is_unseen[~self.is_gap] = self.is_far
        low, high = self.number.inner_range
        is_outside = (self.values < low) | (self.values > high)
        self.has_left_its_range = bool(2 * is_outside.sum() > len(is_outside))

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.is_far.any():
            yield self.column.describe_far(self.values[self.is_far][0])

    def _cuts(self) -> list[Cuts]:
        return [self.training.inner, self.training.ends]

    def _changed_values(self, weights: np.ndarray, level: float) -> Finding | None:
        shift = self._shift(self.values, weights, level)
        unit = shift and self._new_unit(weights)
        return Finding(unit, shift.change) if shift and unit else shift

    def _shift(self, values: np.ndarray, weights: np.ndarray, level: float) -> Finding | None:
        """Find the cut beyond which the share of the values has risen most."""
        findings = []
        for cuts in self._cuts():
            new = cuts.count_beyond(values, weights)
            counts = Counts(cuts.most_rows, self.training.rows, new, weights.sum(axis=1))
            if rise := counts.largest_rise(level / max(1, len(cuts.values))):
                side = self._ABOVE if cuts.sides[rise.kind] > 0 else self._BELOW
                words = (
                    f"has shifted: {_share(rise.new_share)} of its {self._NOUN} are {side} "
                    f"{self.column.spelled(cuts.values[rise.kind])}, against "
                    f"{_at_most(rise.training_share)} in training."
                )
                findings.append(Finding(words, rise))
        return max(findings, key=lambda each: each.change.size, default=None)

    def _new_unit(self, weights: np.ndarray) -> str | None:
        """Name the factor between two units, if undoing it brings the values back."""
        old, new = (np.abs(each[each != 0]) for each in (self.training.typical, self.values))
        if not (len(old) and len(new)):
            return None
        before, now = np.median(old), np.median(new)
        ratio, is_larger = max(now / before, before / now), now > before
        factors = [f for f in _OTHER_UNITS if abs(np.log(ratio / f)) < np.log(_NEAR_ANOTHER_UNIT)]
        power = 10.0 ** np.round(np.log10(ratio))
        if power > 1 and abs(np.log(ratio / power)) < np.log(_NEAR_A_POWER_OF_TEN):
            factors.append(power)
        for factor in factors:
            undone = self.values / factor if is_larger else self.values * factor
            left = self._shift(undone, weights, _LEVEL_OF_A_MATCH)
            if left is None or left.change.size < _SHARE_LEFT_UNEXPLAINED:
                units = f", as between {_OTHER_UNITS[factor]}" if factor in _OTHER_UNITS else ""
                is_now, was = map(self.column.spelled, (now, before))
                return (
                    f"seems to have changed unit: its values are about {factor:,.10g} times "
                    f"{'larger' if is_larger else 'smaller'} than in training{units}. A typical "
                    f"size is now {is_now}, and was {was}."
                )
        return None


class _Times(_Numbers):
    _NOUN, _BELOW, _ABOVE = "times", "before", "after"

    def _new_unit(self, weights: np.ndarray) -> None:
        return None


class _Dates(_Times):
    """New rows are expected to be later, and to be from a short period.

    So dates are a problem only if they are earlier than in training, or later by a century. That
    is how a wrong format or a stand-in for "unknown" shows.
    """

    _NOUN = "dates"

    def __init__(
        self, column: Column, measures: np.ndarray, imputations: np.ndarray, all_rows: int
    ) -> None:
        super().__init__(column, measures, imputations, all_rows)
        self.is_unseen = self.is_gap & (not self.number.share_missing)
        self.is_far &= self.values < self.number.low

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if len(self.values) and np.median(self.values) > self.number.inner_range[1]:
            latest = self.column.spelled(self.values.max())
            yield (
                f"has later dates than in training, such as {latest}. That is expected, but only "
                "new targets can show whether the model still holds."
            )

    def _cuts(self) -> list[Cuts]:
        cuts = self.training.ends if len(self.training.ends.values) else self.training.inner
        later = cuts.values + _CENTURY * (cuts.sides > 0)
        return [Cuts(later, cuts.sides, cuts.most_rows, cuts.tolerances)]


class _Labels(_Comparison):
    def __init__(self, column: Category, cells: pd.Series, all_rows: int) -> None:
        self.column, self.all_rows = column, all_rows
        self.training = training = LabelCounts.of(column, all_rows)
        self.gaps = training.least_gaps, training.most_gaps
        codes, texts = pd.factorize(cells.to_numpy())
        positions = column.measure(Labels(np.arange(len(texts)), list(texts)), cells.name)
        is_unknown = np.isnan(positions)
        is_gap = np.array(
            [
                text.lower() in _WORDS_FOR_A_GAP if np.isnan(at) else not column.labels[int(at)]
                for text, at in zip(texts, positions, strict=True)
            ]
        )
        #: The labels of training, and then the others.
        self.labels = [*column.labels, *texts[is_unknown]]
        positions[is_unknown] = len(column.labels) + np.arange(is_unknown.sum())
        self.is_gap = is_gap[codes]
        self.positions = positions.astype(int)[codes[~self.is_gap]]
        self.is_unseen = (is_unknown & (is_gap | (not column.rare_count)))[codes]

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        is_new = self.positions >= len(self.column.labels)
        if is_new.any() and not self.column.rare_count:
            yield (
                f"has labels not seen in training, such as {self._commonest_new()}, in "
                f"{_share(is_new.mean())} of its values."
            )

    def _changed_values(self, weights: np.ndarray, level: float) -> Finding | None:
        training, known = self.training, len(self.column.labels)
        new = np.array([np.bincount(self.positions, each, len(self.labels)) for each in weights])
        rows, unknown = weights.sum(axis=1), len(self.labels) - known
        least = np.r_[training.least, np.zeros(unknown)]
        most = np.r_[training.most, np.full(unknown, training.most_of_one_rare)]
        # Each label gets its share of the level, so a rare one cannot stand out just by luck.
        levels = level / 2 * (least + new[0]) / max(1, training.rows + rows[0])
        rise = Counts(most, training.rows, new, rows).largest_rise(levels)
        fall = Counts(least, training.rows, new, rows).largest_fall(levels)

        all_new = new[:, known:].sum(axis=1, keepdims=True)
        together = Counts(np.array([training.rare_or_nearly]), training.rows, all_new, rows)
        # Any of the labels might have been the one that training happened to miss.
        gain = together.largest_rise(level / (known + self.column.rare_count))
        if gain := gain or (rise if rise and rise.kind >= known else None):
            rare = ", or too rare there to keep" * bool(self.column.rare_count)
            words = (
                f"has gained labels: {_share(all_new[0, 0] / rows[0])} of its values were not "
                f"seen in training{rare}, such as {self._commonest_new()}."
            )
            return Finding(words, gain)
        if (change := max(filter(None, (rise, fall)), key=lambda c: c.size, default=None)) is None:
            return None
        before = _share if least[change.kind] == most[change.kind] else _at_most
        words = (
            f"has shifted: {_share(change.new_share)} of its values are "
            f"{_quoted(self.labels[change.kind])}, against {before(change.training_share)} in "
            "training."
        )
        return Finding(words, change)

    def _commonest_new(self) -> str:
        new = self.positions[self.positions >= len(self.column.labels)]
        return _quoted(self.labels[np.bincount(new).argmax()])


def _comparison(
    column: Column, cells: pd.Series, imputations: np.ndarray, all_rows: int
) -> _Comparison:
    if isinstance(column, Category):
        return _Labels(column, cells, all_rows)
    kind = {Date: _Dates, TimeOfDay: _Times}.get(type(column), _Numbers)
    return kind(column, cells.to_numpy(), imputations, all_rows)


def _share(share: float) -> str:
    if share in (0, 1):
        return "all" if share else "none"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{min(share, 0.99):.0%}"


def _at_most(share: float) -> str:
    return f"at most {_share(share)}" if share else "none"


def _quoted(label: str) -> str:
    """Quote a label, with any character that a terminal would act on spelled out."""
    return repr(label[:_LONGEST_LABEL] + "..." * (len(label) > _LONGEST_LABEL))
