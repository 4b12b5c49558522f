"""How one column of a table becomes the network's inputs. Field names are in the file format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_shrinkage.storage.codec import Saved
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.scaling import Standardiser

MOST_CATEGORIES = 100_000
MOST_DUMMIES = 128
# A column's standard deviation over the one that its quartiles suggest.
_HEAVY_TAILS = 2.0
_SHARE_DISTINCT_IN_AN_IDENTIFIER = 0.95
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]"
    r"|^(index|key|row|row[\W_]?(no|num|number)|unnamed: \d+)$)"
    r"|[a-z](Id|ID)$"
)
_SECONDS_IN = {"day": 86_400.0, "week": 7 * 86_400.0, "year": 365.2425 * 86_400}
Warn = Callable[[str], None]


class Column(Saved, ABC):
    @property
    @abstractmethod
    def suffixes(self) -> list[str]:
        """What follows the column's name in the name of each of its inputs."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def encode(self, values: pd.Series, warn: Warn) -> np.ndarray:
        """Shape (rows, inputs), centred on the training rows."""


@dataclass(frozen=True)
class LeftOut(Column):
    reason: str

    @property
    def suffixes(self) -> list[str]:
        return []

    @property
    def description(self) -> str:
        return f"left out: {self.reason}"

    def encode(self, values: pd.Series, warn: Warn) -> np.ndarray:
        return np.empty((len(values), 0))


@dataclass(frozen=True)
class Number(Column):
    """A missing value becomes the mean, and a second input flags it if any was missing in training.

    A heavy-tailed column first becomes asinh((x - median) / core_spread): linear in its core, and
    logarithmic beyond, so that its largest values do not squash the rest.
    """

    center: float
    spread: float
    share_missing: float
    median: float = 0.0
    core_spread: float | None = None

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Number":
        known = numbers[~np.isnan(numbers), None]
        share_missing, scaling = 1 - len(known) / len(numbers), Standardiser.of(known)
        low, median, high = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
        core_spread = (high - low) / 1.349
        if not 0 < _HEAVY_TAILS * core_spread < scaling.spread.item():
            return cls(scaling.center.item(), scaling.spread.item(), share_missing)
        scaling = Standardiser.of(np.arcsinh((known - median) / core_spread))
        return cls(scaling.center.item(), scaling.spread.item(), share_missing, median, core_spread)

    @property
    def suffixes(self) -> list[str]:
        return ["", " is missing"] if self.share_missing else [""]

    @property
    def description(self) -> str:
        return "number" + (", heavy tails compressed" if self.core_spread else "") + self.filling

    @property
    def filling(self) -> str:
        share = f"{100 * self.share_missing:.2g}%"
        return f", {share} missing (filled in and flagged)" if self.share_missing else ""

    def encode(self, values: pd.Series, warn: Warn) -> np.ndarray:
        return self.standardise(cells.read_numbers(values, "X"), values.name, warn)

    def standardise(self, numbers: np.ndarray, name: object, warn: Warn) -> np.ndarray:
        if self.core_spread:
            numbers = np.arcsinh((numbers - self.median) / self.core_spread)
        missing = np.isnan(numbers)
        scaling = Standardiser(np.array(self.center), np.array(self.spread))
        standard = np.where(missing, 0, scaling.apply(numbers))
        if self.share_missing:
            return np.column_stack([standard, _centred(missing, self.share_missing)])
        if missing.any():
            warn(
                f"Column {name!r} has missing values, but had none in training. They are taken as "
                "its mean, and the intervals do not widen for that."
            )
        return standard[:, None]


@dataclass(frozen=True)
class Date(Column):
    """The time itself, and the phase of each of the day, week and year that the dates vary in."""

    time: Number
    cycles: list[str]

    @classmethod
    def of(cls, dates: pd.DatetimeIndex) -> "Date":
        seconds = _seconds(dates)
        span = np.nanmax(seconds) - np.nanmin(seconds)
        # One turn of a cycle says nothing that the time does not.
        cycles = [
            name
            for name, period in _SECONDS_IN.items()
            if span > 1.5 * period and np.nanstd(seconds % period) > 0.02 * period
        ]
        return cls(Number.of(seconds), cycles)

    @property
    def suffixes(self) -> list[str]:
        phases = [f" {cycle} {wave}" for cycle in self.cycles for wave in ("sine", "cosine")]
        return self.time.suffixes + phases

    @property
    def description(self) -> str:
        cycles = f", with the time of {', '.join(self.cycles)}" if self.cycles else ""
        return f"date{cycles}{self.time.filling}"

    def encode(self, values: pd.Series, warn: Warn) -> np.ndarray:
        seconds = _seconds(cells.read_dates(values, "X"))
        angles = [2 * np.pi * seconds / _SECONDS_IN[cycle] for cycle in self.cycles]
        waves = [np.nan_to_num(2**0.5 * wave(a)) for a in angles for wave in (np.sin, np.cos)]
        return np.column_stack([self.time.standardise(seconds, values.name, warn), *waves])


@dataclass(frozen=True)
class Category(Column):
    """A dummy for each of the commonest labels. The rest, being rare, count as none of those.

    A missing value is the label "". A label never seen gets the average of every dummy.
    """

    #: The commonest first.
    labels: list[str]
    #: Of the labels that have a dummy.
    shares: list[float]

    @classmethod
    def of(cls, counts: pd.Series) -> "Category":
        counts = counts.sort_index().sort_values(ascending=False, kind="stable")
        dummies = 1 if len(counts) == 2 else min(MOST_DUMMIES, max(1, (counts > 1).sum()))
        return cls(list(counts.index), (counts.iloc[:dummies] / counts.sum()).tolist())

    @property
    def suffixes(self) -> list[str]:
        return [f"={label or 'missing'}" for label in self.labels[: len(self.shares)]]

    @property
    def description(self) -> str:
        rare = len(self.labels) - len(self.shares)
        pooled = f", the {rare:,} rarest pooled" if rare > 1 else ""
        missing = ", one of them for missing values" if "" in self.labels else ""
        return f"{len(self.labels):,} categories{missing}{pooled}"

    def encode(self, values: pd.Series, warn: Warn) -> np.ndarray:
        codes, labels = cells.read_labels(values)
        positions = pd.Index(self.labels).get_indexer(labels)[codes]
        dummies = _centred(positions[:, None] == np.arange(len(self.shares)), np.array(self.shares))
        if (is_new := positions < 0).any():
            dummies[is_new] = 0
            label = labels[codes[is_new][0]]
            warn(
                f"Column {values.name!r} has categories not seen in training, such as "
                f"{repr(label) if label else 'a missing value'}. They are taken as an average one, "
                "and the intervals do not widen for that."
            )
        return dummies


def column_for(values: pd.Series) -> Column:
    """Choose and fit the encoding of a training column."""
    known = values[~cells.is_missing(values)]
    if known.empty:
        return LeftOut("it is empty")
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _category_for(values)
    if pd.api.types.infer_dtype(known) in ("datetime64", "datetime", "date", "period"):
        return _date_for(values)
    # Mostly numbers: `read_numbers` then refuses the stray words, which are likely mistakes.
    if values.dtype.kind in "biufcm" or np.mean(~np.isnan(cells.numbers_or_nan(known))) > 0.5:
        return _number_for(values)
    if known.astype(str).str.match(r"\d{4}-\d\d-\d\d").mean() > 0.5:
        return _date_for(values)
    return _category_for(values)


def _date_for(values: pd.Series) -> Column:
    column = Date.of(cells.read_dates(values, "X"))
    return column if column.time.spread or column.time.share_missing else LeftOut("it is constant")


def _number_for(values: pd.Series) -> Column:
    numbers = cells.read_numbers(values, "X")
    # Distinct whole numbers may well be a year or a price, so the name must agree.
    is_named_so = _IDENTIFIER_NAME.search(str(values.name))
    known = numbers[~np.isnan(numbers)]
    if is_named_so and np.all(known % 1 == 0) and _are_distinct(len(set(known)), len(known)):
        return LeftOut("it is an identifier")
    column = Number.of(numbers)
    return column if column.spread or column.share_missing else LeftOut("it is constant")


def _category_for(values: pd.Series) -> Column:
    codes, labels = cells.read_labels(values)
    counts = pd.Series(np.bincount(codes, minlength=len(labels)), labels)
    if _are_distinct((counts.drop("") > 0).sum(), counts.drop("").sum()):
        return LeftOut("it is an identifier or free text")
    counts = counts[counts > 0]
    if len(counts) > MOST_CATEGORIES:
        raise ValueError(
            f"Column {values.name!r} has {len(counts):,} categories, over the limit of "
            f"{MOST_CATEGORIES:,}. Group them, or leave the column out."
        )
    return Category.of(counts) if len(counts) > 1 else LeftOut("it is constant")


def _are_distinct(distinct: int, rows: int) -> bool:
    return rows > 2 and distinct >= _SHARE_DISTINCT_IN_AN_IDENTIFIER * rows


def _centred(flags: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Standardising a rare flag would make it huge, so all get the scale of an even one."""
    return 2 * (flags - np.float32(share))


def _seconds(dates: pd.DatetimeIndex) -> np.ndarray:
    since_1970 = dates.as_unit("us").to_numpy() - np.datetime64(0, "us")
    return since_1970 / np.timedelta64(1, "s")
