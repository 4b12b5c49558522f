"""Which encoding suits a training column, and what each encoding keeps of it."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Literal, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.arrays import DatetimeArray

from ppl_shrinkage.tables.parsing import TIME_DTYPE, Kind, Labels, Values
from ppl_shrinkage.tables.privacy import FEWEST_ROWS, covering_range, microaggregated, safe_moments
from ppl_shrinkage.tables.scaling import Standardiser, warn_of_a_code
from ppl_shrinkage.tables.spelling import DAY, SEVERAL_OFFSETS, LabelIndex, label_key, warn_of_twins

# A column may have more dummies than the first number while they fill few cells.
_FEWEST_DUMMIES_ALLOWED, MOST_DUMMIES, _CELLS_OF_DUMMIES = 128, 1024, 2**23
# An unknown label is predicted by the rare labels' pooled effect if so many rows have those, or
# such a share. Otherwise too little is known of that effect, and an unknown label is likely new.
_ENOUGH_POOLED_ROWS, _ENOUGH_POOLED_SHARE = 10, 0.01
MOST_CATEGORIES = 100_000
_SHARE_DISTINCT_IN_AN_IDENTIFIER = 0.95
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]"
    r"|^(index|key|row|row[\W_]?(no|num|number|names?)|unnamed: \d+)$)"
    r"|[a-z](Id|ID)$"
)
# A column's standard deviation over the one that its quartiles suggest.
_HEAVY_TAILS = 2.0
_SECONDS_IN = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
_EPOCH, _SECOND = np.datetime64(0, "us"), np.timedelta64(1, "s")


class Role(Enum):
    VALUE = auto()
    MISSING = auto()
    SINE = auto()
    COSINE = auto()
    DUMMY = auto()


class Input(NamedTuple):
    """One of the numbers that a column becomes. `InputLayout` computes them."""

    role: Role
    #: What follows the column's name in the input's name.
    suffix: str
    #: For a flag or a dummy, the share of the training rows in which it is set.
    share: float = 0.0
    #: For a wave, its period in seconds.
    period: float = 0.0


@dataclass(frozen=True)
class Uncached:
    """A dataclass that is pickled and copied without its cached properties."""

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Column(ABC):
    """The fitted encoding of one column."""

    # For the warnings: what to doubt of odd values, and what to say of those just past the range.
    _WRITTEN_IN = "units"
    _IF_A_LITTLE_HIGHER = "That is expected if it counts time, as a year does. If not, check them."

    @property
    @abstractmethod
    def kind(self) -> Kind | None:
        """What later tables must hold there, if anything."""

    @property
    @abstractmethod
    def inputs(self) -> list[Input]: ...

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    def number(self) -> "Number | None":
        """The scale and the range of its measures, if those are quantities."""
        return None

    @property
    def known_labels(self) -> list[str]:
        return []

    @abstractmethod
    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        """Return one number for each parsed value, or NaN if it has none."""

    def describe_unknown(self, values: Values, row: int) -> str:
        return "has missing values, but had none in training"

    def describe_far(self, measure: float) -> str:
        return (
            f"has values far outside its range in training, such as {self.spelled(measure)}. "
            f"{self._usual_range} Check them and their {self._WRITTEN_IN}: predictions there are "
            "guesses, however sure they look."
        )

    def describe_all_outside(self, measures: np.ndarray, widens: bool) -> str:
        """`widens` says whether the model grows less sure outside this column's range."""
        known, number = measures[~np.isnan(measures)], cast(Number, self.number)
        advice = f"Check them and their {self._WRITTEN_IN}."
        if number.inner_range[1] < known.min() and known.max() <= number.limits[1]:
            advice = self._IF_A_LITTLE_HIGHER
        effect = (
            "The intervals widen with the distance." if widens else "Predictions there are guesses."
        )
        return (
            f"has only values outside its usual range in training, such as "
            f"{self.spelled(known[0])}. {self._usual_range} {advice} {effect}"
        )

    def spelled(self, measure: float) -> str:
        """Give enough digits to tell the column's values apart, and none that are only rounding."""
        number = cast(Number, self.number)
        scale = number.core_spread or number.spread or abs(measure) or 1.0
        digits = 3 + int(np.log10(np.clip(abs(measure) / scale, 1, 1e12)))
        rounded = float(f"{measure:.{digits}g}")
        separator = "," * (abs(rounded) >= 10_000)  # A year takes none.
        return f"{rounded:{separator}.15g}" + " seconds" * number.is_duration

    @property
    def _usual_range(self) -> str:
        """The true ends are not kept, and a few rows may have lain beyond these."""
        low, high = map(self.spelled, cast(Number, self.number).inner_range)
        return f"Nearly all training values lay between {low} and {high}."


class Reason(StrEnum):
    EMPTY = "empty"
    CONSTANT = "constant"
    IDENTIFIER = "an identifier"
    FREE_TEXT = "an identifier or free text"
    RARE_LABELS = "without a label that three rows share"
    UNREAD = "of no use to the predictions"
    CENSORING = "the mark of the censored rows, which no new row would have"


@dataclass(frozen=True)
class LeftOut(Column):
    reason: Reason

    @property
    def kind(self) -> None:
        return None

    @property
    def inputs(self) -> list[Input]:
        return []

    @property
    def description(self) -> str:
        return f"left out: it is {self.reason}"

    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        return np.zeros(len(values), bool)


@dataclass(frozen=True)
class Number(Column):
    """A missing value becomes the mean, and a second input flags it if any was missing in training.

    A heavy-tailed column first becomes asinh((x - median) / core_spread): linear in its core, and
    logarithmic beyond, so that its largest values do not squash the rest.
    """

    center: float
    spread: float
    share_missing: float
    #: A range that covers the training values.
    low: float
    high: float
    median: float = 0.0
    core_spread: float | None = None
    is_duration: bool = False
    #: The means of the few lowest and the few highest values, which lie nearer to the true range.
    ends: tuple[float, float] | None = None

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Number":
        known = numbers[~np.isnan(numbers)]
        share_missing, scaling = 1 - len(known) / len(numbers), Standardiser.of(known[:, None])
        # The exact quartiles tell whether the tails are heavy, but they must not be kept.
        is_heavy = 0 < _HEAVY_TAILS * _core(known)[1] < scaling.spread.item()
        core_spread: float | None
        aggregated = microaggregated(known)
        median, core_spread = _core(aggregated, "nearest") if is_heavy else (0.0, 0.0)
        if core_spread > 0:
            scaling = Standardiser.of(np.arcsinh((known[:, None] - median) / core_spread))
        else:
            median, core_spread = 0.0, None
        center, spread = safe_moments(known, scaling.center.item(), scaling.spread.item())
        ends = None if np.isnan(aggregated[0]) else (aggregated[0].item(), aggregated[-1].item())
        low, high = covering_range(known)
        return cls(center, spread, share_missing, low, high, median, core_spread, ends=ends)

    @property
    def kind(self) -> Kind:
        return Kind.DURATION if self.is_duration else Kind.NUMBER

    @property
    def number(self) -> "Number":
        return self

    @property
    def inputs(self) -> list[Input]:
        flags = [Input(Role.MISSING, " is missing", self.share_missing)]
        return [Input(Role.VALUE, ""), *(flags if self.share_missing else [])]

    @property
    def limits(self) -> tuple[float, float]:
        """Beyond these, a value is further outside the range than the range is wide."""
        width = self.high - self.low if self.spread else np.inf
        return self.low - width, self.high + width

    @property
    def inner_range(self) -> tuple[float, float]:
        """Where the ends coincide, the column's few other values are what it is read for."""
        return self.ends if self.ends and self.ends[0] < self.ends[1] else (self.low, self.high)

    def count_if_all_outside(self, measures: np.ndarray) -> int:
        """Count the known values, unless some lie within the training range."""
        low, high = self.inner_range
        if not self.spread or np.any((low <= measures) & (measures <= high)):
            return 0
        return int(np.sum(~np.isnan(measures)))

    @property
    def description(self) -> str:
        return self.kind.value + ", heavy tails compressed" * bool(self.core_spread) + self.filling

    @property
    def filling(self) -> str:
        share = f"{100 * self.share_missing:.2g}%"
        return f", {share} missing (filled in and flagged)" if self.share_missing else ""

    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        return numbers_of(values)


@dataclass(frozen=True)
class Date(Column):
    """The time itself, and the phase of each of the day, week and year that the dates vary in."""

    time: Number
    cycles: list[str]
    #: The time zone in training, or "" for none.
    zone: str
    _WRITTEN_IN = "format"
    _IF_A_LITTLE_HIGHER = "Later dates are expected."

    @classmethod
    def of(cls, dates: DatetimeArray) -> "Date":
        seconds = _seconds(dates)
        span = np.nanmax(seconds) - np.nanmin(seconds)
        # Less than one turn of a cycle says nothing that the time does not.
        cycles = [
            name
            for name, period in _SECONDS_IN.items()
            if span > period and np.nanstd(seconds % period) > 0.02 * period
        ]
        return cls(Number.of(seconds), cycles, str(dates.tz or ""))

    @property
    def kind(self) -> Kind:
        return Kind.DATE

    @property
    def number(self) -> Number:
        return self.time

    @property
    def inputs(self) -> list[Input]:
        waves = [wave for name in self.cycles for wave in _waves(f" {name}", _SECONDS_IN[name])]
        return self.time.inputs + waves

    @property
    def description(self) -> str:
        cycles = f", with the time of {', '.join(self.cycles)}" if self.cycles else ""
        return f"date{cycles}{self.time.filling}"

    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        dates = cast(DatetimeArray, values)
        if bool(self.zone) != bool(dates.tz) and not dates.isna().all():
            dates = self._as_in_training(dates, name)
        return _seconds(dates)

    def spelled(self, measure: float) -> str:
        has_hours = "day" in self.cycles or self.time.high - self.time.low < DAY
        return str(np.datetime64(int(measure), "s").astype("M8[m]" if has_hours else "M8[D]"))

    def _as_in_training(self, dates: DatetimeArray, name: Hashable) -> DatetimeArray:
        if self.zone:
            # An hour that occurs twice counts as the first, and a skipped one as the next.
            with suppress(LookupError, ValueError):
                return dates.tz_localize(self.zone, np.ones(len(dates), bool), "shift_forward")
        elif str(dates.tz) != str(SEVERAL_OFFSETS):
            warnings.warn(
                f"Column {name!r} has a time zone, but had none in training. Its local times are "
                "used.",
                stacklevel=2,
            )
            return dates.tz_localize(None)
        raise ValueError(
            f"The dates of column {name!r} had {self.zone or 'no time zone'} in training, but now "
            f"have {dates.tz or 'no time zone'}. Write them as in training."
        )


@dataclass(frozen=True)
class TimeOfDay(Column):
    """The phase of the day, so that 23:59 is next to 00:00."""

    time: Number

    @property
    def kind(self) -> Kind:
        return Kind.TIME

    @property
    def number(self) -> Number:
        return self.time

    @property
    def inputs(self) -> list[Input]:
        return _waves("", DAY) + self.time.inputs[1:]

    @property
    def description(self) -> str:
        return f"time of day{self.time.filling}"

    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        return numbers_of(values)

    def spelled(self, measure: float) -> str:
        return str(timedelta(seconds=round(min(max(measure, 0), DAY - 1))))


@dataclass(frozen=True)
class Category(Column, Uncached):
    """Each of the commonest labels has a dummy, and the others are pooled: they set no dummy.

    A missing value is the label "". Rare labels are not kept, so a prediction cannot tell them
    from new ones. Where there were none, an unknown label gets the average of every dummy.
    """

    #: The labels that are not rare, with the commonest first.
    labels: list[str]
    #: The share of the training rows of each label that has a dummy.
    shares: list[float]
    #: How many labels were too rare to keep.
    rare_count: int = 0
    #: Whether a prediction takes an unknown label as one of the rare ones, instead of imputing it.
    pools_unknown: bool = False

    @classmethod
    def of(cls, counts: pd.Series) -> "Category":
        counts = counts.sort_index().sort_values(ascending=False, kind="stable")
        is_common = counts >= FEWEST_ROWS
        room = np.clip(_CELLS_OF_DUMMIES // counts.sum(), _FEWEST_DUMMIES_ALLOWED, MOST_DUMMIES)
        dummies = 1 if len(counts) == 2 else min(room, is_common.sum())
        # That a cell was empty gives away no value.
        labels = list(counts.index[is_common | (counts.index == "")])
        shares = (counts.iloc[:dummies] / counts.sum()).tolist()
        enough = np.clip(_ENOUGH_POOLED_SHARE * counts.sum(), 2, _ENOUGH_POOLED_ROWS)
        pools_unknown = bool(counts.drop(labels).sum() >= enough)
        return cls(labels, shares, len(counts) - len(labels), pools_unknown)

    @property
    def kind(self) -> Kind:
        return Kind.LABEL

    @property
    def known_labels(self) -> list[str]:
        return self.labels

    @property
    def inputs(self) -> list[Input]:
        pairs = zip(self.labels, self.shares, strict=False)
        return [Input(Role.DUMMY, f"={label or 'missing'}", share) for label, share in pairs]

    @property
    def description(self) -> str:
        count = len(self.labels) + self.rare_count
        without_dummy = count - len(self.shares)
        pooled = f", the {without_dummy:,} rarest pooled" if without_dummy > 1 else ""
        missing = ", one of them for missing values" if "" in self.labels else ""
        return f"{count:,} categories{missing}{pooled}"

    def measure(self, values: Values, name: Hashable) -> np.ndarray:
        labels = cast(Labels, values)
        # The code of a missing value is -1, which picks the last position.
        positions = [self._index[text] for text in (*labels.texts, "")]
        return np.array(positions, np.float32)[labels.codes]

    def describe_unknown(self, values: Values, row: int) -> str:
        labels = cast(Labels, values)
        code = labels.codes[row]
        example = "a missing value" if code < 0 else repr(labels.texts[code])
        rare = f", or in fewer than {FEWEST_ROWS} of its rows" if self.rare_count else ""
        return f"has categories not seen in training{rare}, such as {example}"

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex(self.labels)


def column_for(name: Hashable, kind: Kind, values: Values) -> Column:
    """Fit the encoding of a training column, from its parsed values."""
    if isinstance(values, Labels):
        return _category_for(name, values)
    if pd.isna(values).all():
        return LeftOut(Reason.EMPTY)
    column: Column
    if kind is Kind.DATE:
        column = date = Date.of(values)
        number = date.time
    else:
        numbers = numbers_of(values).astype(float)
        number = replace(Number.of(numbers), is_duration=kind is Kind.DURATION)
        column = TimeOfDay(number) if kind is Kind.TIME else number
    if kind is Kind.NUMBER:
        # Distinct whole numbers may well be a year or a price, so the name must agree.
        is_named_so, known = _IDENTIFIER_NAME.search(str(name)), numbers[~np.isnan(numbers)]
        if is_named_so and np.all(known % 1 == 0) and _are_distinct(len(set(known)), len(known)):
            return LeftOut(Reason.IDENTIFIER)
        warn_of_a_code(known, name)
    return column if number.spread or number.share_missing else LeftOut(Reason.CONSTANT)


def _category_for(name: Hashable, labels: Labels) -> Column:
    if not labels.texts:
        return LeftOut(Reason.EMPTY)
    if _are_distinct(len(labels.texts), int((labels.codes >= 0).sum())):
        return LeftOut(Reason.FREE_TEXT)
    counts = pd.Series(np.bincount(labels.codes + 1), pd.Index(["", *labels.texts], object))
    counts = counts[counts > 0].sort_index().sort_values(ascending=False, kind="stable")
    warn_of_twins(counts.index, name, "They count as one; rename them if they differ.")
    commonest = {"": ""}
    spellings = [commonest.setdefault(label_key(label), label) for label in counts.index]
    counts = counts.groupby(np.array(spellings, object)).sum()
    if len(counts) > MOST_CATEGORIES:
        raise ValueError(
            f"Column {name!r} has {len(counts):,} categories, over the limit of "
            f"{MOST_CATEGORIES:,}. Group them, or leave the column out."
        )
    if len(counts) == 1:
        return LeftOut(Reason.CONSTANT)
    return Category.of(counts) if counts.max() >= FEWEST_ROWS else LeftOut(Reason.RARE_LABELS)


def _are_distinct(distinct: int, rows: int) -> bool:
    return rows > 2 and distinct >= _SHARE_DISTINCT_IN_AN_IDENTIFIER * rows


def _core(
    numbers: np.ndarray, method: Literal["linear", "nearest"] = "linear"
) -> tuple[float, float]:
    """Return the median, and the standard deviation that the quartiles suggest."""
    first, median, third = np.quantile(numbers, [0.25, 0.5, 0.75], method=method).tolist()
    return median, (third - first) / 1.349


def _waves(name: str, period: float) -> list[Input]:
    return [
        Input(Role.SINE, f"{name} sine", period=period),
        Input(Role.COSINE, f"{name} cosine", period=period),
    ]


def numbers_of(values: Values | pd.Series) -> np.ndarray:
    """Return parsed values as numbers, with durations and times of day in seconds."""
    if not isinstance(values, np.ndarray) and cast(pd.Series, values).dtype == TIME_DTYPE:
        return pa.array(values).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    numbers = np.asarray(values)
    return numbers / _SECOND if numbers.dtype.kind == "m" else numbers


def _seconds(dates: DatetimeArray) -> np.ndarray:
    """Return the seconds since 1970, in UTC if the dates have a time zone."""
    return (np.asarray(dates, "M8[us]") - _EPOCH) / _SECOND
