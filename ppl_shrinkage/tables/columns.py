"""How one column of a table becomes the network's inputs. Field names are in the file format."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from ppl_shrinkage.tables.kinds import TIME_DTYPE, Kind
from ppl_shrinkage.tables.scaling import Standardiser
from ppl_shrinkage.tables.spelling.dates import SEVERAL_OFFSETS
from ppl_shrinkage.tables.spelling.labels import positions_among
from ppl_shrinkage.tables.spelling.times import DAY

MOST_DUMMIES = 128
# A column's standard deviation over the one that its quartiles suggest.
_HEAVY_TAILS = 2.0
_SECONDS_IN = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
Warn = Callable[[str], None]


class Column(ABC):
    @property
    @abstractmethod
    def kind(self) -> Kind | None:
        """What later tables must hold there, if anything."""

    @property
    @abstractmethod
    def suffixes(self) -> list[str]:
        """What follows the column's name in the name of each of its inputs."""

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    def known_labels(self) -> list[str]:
        return []

    @abstractmethod
    def measure(self, values: pd.Series, warn: Warn) -> np.ndarray:
        """One number for each parsed value, with a warning of any far from the training range."""

    def is_unknown(self, measures: np.ndarray) -> np.ndarray:
        """Where training had nothing like the value: a new category, or the first gap."""
        return np.zeros(len(measures), bool)

    def describe_unknown(self, value: object) -> str:
        return "has missing values, but had none in training"

    @abstractmethod
    def encode(self, measures: np.ndarray) -> np.ndarray:
        """Shape (rows, inputs), centred on the training rows."""


class Reason(StrEnum):
    EMPTY = "empty"
    CONSTANT = "constant"
    IDENTIFIER = "an identifier"
    FREE_TEXT = "an identifier or free text"


@dataclass(frozen=True)
class LeftOut(Column):
    reason: Reason

    @property
    def kind(self) -> None:
        return None

    @property
    def suffixes(self) -> list[str]:
        return []

    @property
    def description(self) -> str:
        return f"left out: it is {self.reason}"

    def measure(self, values: pd.Series, warn: Warn) -> np.ndarray:
        return np.zeros(len(values), bool)

    def encode(self, measures: np.ndarray) -> np.ndarray:
        return np.empty((len(measures), 0))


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
    #: The range in training, which version 1 did not keep.
    low: float | None = None
    high: float | None = None
    is_duration: bool = False

    @classmethod
    def of(cls, numbers: np.ndarray) -> "Number":
        known = numbers[~np.isnan(numbers), None]
        share_missing, scaling = 1 - len(known) / len(numbers), Standardiser.of(known)
        low, first, median, third, high = np.quantile(known, [0, 0.25, 0.5, 0.75, 1]).tolist()
        core_spread = (third - first) / 1.349
        if 0 < _HEAVY_TAILS * core_spread < scaling.spread.item():
            scaling = Standardiser.of(np.arcsinh((known - median) / core_spread))
        else:
            median, core_spread = 0.0, None
        center, spread = scaling.center.item(), scaling.spread.item()
        return cls(center, spread, share_missing, median, core_spread, low, high)

    @property
    def kind(self) -> Kind:
        return Kind.DURATION if self.is_duration else Kind.NUMBER

    @property
    def suffixes(self) -> list[str]:
        return ["", " is missing"] if self.share_missing else [""]

    @property
    def description(self) -> str:
        return self.kind.value + ", heavy tails compressed" * bool(self.core_spread) + self.filling

    @property
    def filling(self) -> str:
        share = f"{100 * self.share_missing:.2g}%"
        return f", {share} missing (filled in and flagged)" if self.share_missing else ""

    def measure(self, values: pd.Series, warn: Warn) -> np.ndarray:
        return self.checked(numbers_of(values), warn, "{:.6g}".format)

    def checked(self, numbers: np.ndarray, warn: Warn, spell: Callable[[float], str]) -> np.ndarray:
        if self.low is not None and self.high is not None and self.spread:
            width = np.float64(self.high - self.low)
            if len(far := numbers[(numbers < self.low - width) | (numbers > self.high + width)]):
                warn(
                    f"has values far outside its range in training, {spell(self.low)} to "
                    f"{spell(self.high)}, such as {spell(far[0])}. Check them and their units: "
                    "predictions there are guesses, however sure they look."
                )
        return numbers

    def is_unknown(self, measures: np.ndarray) -> np.ndarray:
        return np.isnan(measures) & (not self.share_missing)

    def encode(self, measures: np.ndarray) -> np.ndarray:
        numbers = measures.astype(float)
        if self.core_spread:
            numbers = np.arcsinh((numbers - self.median) / self.core_spread)
        missing = np.isnan(numbers)
        scaling = Standardiser(np.array(self.center), np.array(self.spread))
        standard = np.where(missing, 0, scaling.apply(numbers))
        flags = [_centred(missing, self.share_missing)] if self.share_missing else []
        return np.column_stack([standard, *flags])


@dataclass(frozen=True)
class Date(Column):
    """The time itself, and the phase of each of the day, week and year that the dates vary in."""

    time: Number
    cycles: list[str]
    #: The time zone in training, or "" for none. Version 1 did not keep it.
    zone: str | None = None

    @classmethod
    def of(cls, dates: pd.DatetimeIndex) -> "Date":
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
    def suffixes(self) -> list[str]:
        phases = [f" {cycle} {wave}" for cycle in self.cycles for wave in ("sine", "cosine")]
        return self.time.suffixes + phases

    @property
    def description(self) -> str:
        cycles = f", with the time of {', '.join(self.cycles)}" if self.cycles else ""
        return f"date{cycles}{self.time.filling}"

    def measure(self, values: pd.Series, warn: Warn) -> np.ndarray:
        dates = pd.DatetimeIndex(values)
        if self.zone is not None and bool(self.zone) != bool(dates.tz) and dates.notna().any():
            dates = self._as_in_training(dates, values.name, warn)
        return self.time.checked(_seconds(dates), warn, lambda s: str(np.datetime64(int(s), "s")))

    def is_unknown(self, measures: np.ndarray) -> np.ndarray:
        return self.time.is_unknown(measures)

    def encode(self, measures: np.ndarray) -> np.ndarray:
        waves = [_waves(measures, _SECONDS_IN[cycle]) for cycle in self.cycles]
        return np.hstack([self.time.encode(measures), *waves])

    def _as_in_training(
        self, dates: pd.DatetimeIndex, name: object, warn: Warn
    ) -> pd.DatetimeIndex:
        if self.zone:
            # An hour that occurs twice counts as the first, and a skipped one as the next.
            with suppress(LookupError, ValueError):
                return dates.tz_localize(self.zone, np.ones(len(dates), bool), "shift_forward")
        elif str(dates.tz) != str(SEVERAL_OFFSETS):
            warn("has a time zone, but had none in training. Its local times are used.")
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
    def suffixes(self) -> list[str]:
        return [" sine", " cosine", *self.time.suffixes[1:]]

    @property
    def description(self) -> str:
        return f"time of day{self.time.filling}"

    def measure(self, values: pd.Series, warn: Warn) -> np.ndarray:
        return self.time.checked(numbers_of(values), warn, lambda s: str(timedelta(seconds=s)))

    def is_unknown(self, measures: np.ndarray) -> np.ndarray:
        return self.time.is_unknown(measures)

    def encode(self, measures: np.ndarray) -> np.ndarray:
        return np.hstack([_waves(measures, DAY), self.time.encode(measures)[:, 1:]])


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
    def kind(self) -> Kind:
        return Kind.LABEL

    @property
    def known_labels(self) -> list[str]:
        return self.labels

    @property
    def suffixes(self) -> list[str]:
        return [f"={label or 'missing'}" for label in self.labels[: len(self.shares)]]

    @property
    def description(self) -> str:
        rare = len(self.labels) - len(self.shares)
        pooled = f", the {rare:,} rarest pooled" if rare > 1 else ""
        missing = ", one of them for missing values" if "" in self.labels else ""
        return f"{len(self.labels):,} categories{missing}{pooled}"

    def measure(self, values: pd.Series, warn: Warn) -> np.ndarray:
        categorical = cast(pd.Categorical, values.array)
        labels, codes = categorical.categories.tolist(), categorical.codes
        labels += [""] if (codes < 0).any() else []
        return positions_among(self.labels, labels)[codes]

    def is_unknown(self, measures: np.ndarray) -> np.ndarray:
        return measures < 0

    def describe_unknown(self, value: object) -> str:
        example = "a missing value" if pd.isna(value) else repr(value)
        return f"has categories not seen in training, such as {example}"

    def encode(self, measures: np.ndarray) -> np.ndarray:
        dummies = _centred(measures[:, None] == np.arange(len(self.shares)), np.array(self.shares))
        dummies[measures < 0] = 0
        return dummies


def _centred(flags: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Standardising a rare flag would make it huge, so all get the scale of an even one."""
    return 2 * (flags - np.float32(share))


def _waves(seconds: np.ndarray, period: float) -> np.ndarray:
    angles = 2 * np.pi * seconds / period
    return np.nan_to_num(2**0.5 * np.column_stack([np.sin(angles), np.cos(angles)]))


def numbers_of(values: pd.Series) -> np.ndarray:
    """Durations and times of day are in seconds."""
    if values.dtype == TIME_DTYPE:
        return pa.array(values.array).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    numbers = values.to_numpy()
    return numbers / np.timedelta64(1, "s") if numbers.dtype.kind == "m" else numbers


def _seconds(dates: pd.DatetimeIndex) -> np.ndarray:
    """Since 1970, in UTC where they have a time zone."""
    return (dates.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
