"""A table file as inputs and a target."""

import csv
import re
import shlex
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ppl_shrinkage.cli.choices import TargetKind
from ppl_shrinkage.estimators.holdout import GroupHoldout, Holdout, TimeHoldout
from ppl_shrinkage.estimators.qualifying import censoring_mask
from ppl_shrinkage.estimators.splits import group_numbers
from ppl_shrinkage.tables.cells import as_text, refuse_missing
from ppl_shrinkage.tables.parsing import Cells, Kind, Parser, kind_of
from ppl_shrinkage.tables.privacy import covering_range
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import DecimalMark, Origin, Reading
from ppl_shrinkage.tables.spelling import MISSING_WORDS, label_key, matches

_WHOLE_NUMBER = r"^(?:-?(?:0|[1-9]\d{0,14})(?:\.0+)?|(?i:true|false))$"
_MANY_CLASSES = 20
_NAME_OF_A_DATE = re.compile(
    r"(?i:(?<![a-z])(?:date|day|datum|time|timestamp|month|week))(?![a-z])|Date"
)
# Excel's serial numbers for the years 1954 to 2064.
_SERIAL_NUMBERS = 20_000, 60_000


@dataclass(frozen=True)
class TrainingTable:
    name: str
    #: Every column has its type, so the encoder parses no text again.
    x: pd.DataFrame
    y: pd.Series
    task: TargetKind
    #: Sentences on what was skipped or guessed. They go in the report, so none quotes a cell.
    notes: list[str]
    #: The decimal mark or date order of each column that was text.
    styles: dict[str, str]
    holdout: Holdout
    #: The name of the column of `x` that holds the exposure.
    exposure: str | None = None
    #: Whether each row is censored, under the name of the column that said so. It is not in `x`.
    censored: pd.Series | None = None

    @classmethod
    def read(
        cls,
        table: Table,
        reading: Reading,
        target: str,
        task: TargetKind | None,
        ignored: list[str],
        categorical: list[str],
        group: str | None = None,
        time: str | None = None,
        exposure: str | None = None,
        censored: str | None = None,
    ) -> "TrainingTable":
        """Read and parse a table. Given a `time`, the rows are sorted by it."""
        group, time = (name and table.find([name])[0] for name in (group, time))
        structure = [name for name in (group, time) if name]
        (target,), ignored, categorical = map(table.find, ([target], ignored, categorical))
        name, notes, parser = table.origin.name, list(table.notes), Parser(table.origin, reading)
        if target in ignored:
            raise ValueError(f"{target!r} is the target, so --ignore cannot leave it out.")
        if target in structure:
            raise ValueError(f"{target!r} is the target, so --group or --time cannot name it.")
        exposure, censored = (name and table.find([name])[0] for name in (exposure, censored))
        if exposure in (target, group, *ignored, *categorical) and exposure:
            raise ValueError(
                f"{exposure!r} is the exposure, so --target, --group, --ignore and --categorical "
                "cannot name it."
            )
        if censored in (target, *structure) and censored:
            raise ValueError(
                f"{censored!r} marks the censored rows, so --target, --group and --time cannot "
                "name it."
            )
        ignored = [*ignored, censored] if censored else ignored
        if unnamed := [n for n in table.unnamed if n not in (target, exposure, censored)]:
            notes.append(f"Left out {', '.join(unnamed)}, which had no name.")
        inputs = table.find([n for n in table.names if n not in (target, *ignored, *unnamed)])
        if not inputs:
            raise ValueError(f"{name} has no column besides the target to predict it from.")
        kinds = dict.fromkeys([*categorical, *([group] if group else [])], Kind.LABEL)
        used = list(dict.fromkeys([*inputs, *structure, *filter(None, [censored]), target]))
        kinds |= {censored: Kind.LABEL} if censored else {}
        labelled = [*kinds, *([target] if task is TargetKind.CLASSIFICATION else [])]
        table.refuse_units(set(used) - set(labelled), reading.missing_words or ())
        frame = table.read(used)
        if exposure:
            kinds[exposure] = _kind_of_exposure(
                parser.cells(frame[[exposure]])[exposure], table.origin
            )

        if time and time not in kinds:
            kinds[time] = _kind_of_time(parser.cells(frame[[time]])[time], table.origin)
        cells = parser.cells(frame[[target]])[target]
        kinds[target] = kind = _kind_of_target(
            cells, kinds.get(target) or kind_of(cells, table.origin), task, parser
        )
        has_target = parser.labels(cells).codes >= 0 if kind is Kind.LABEL else cells.is_known
        if has_target.sum() < 2:
            raise ValueError(f"Fitting needs at least 2 rows with a value of {target!r}.")
        if not has_target.all():
            notes.append(_skipping(cells.column[~has_target], kind))
            frame = frame[has_target]
        parsed = parser.parse(parser.cells(frame), kinds)
        x = pd.DataFrame({n: parsed[n][1] for n in inputs}, copy=False)
        if DecimalMark.COMMA in parser.styles.values():
            notes.append("Commas in numbers were read as decimal marks.")
        for held, values in parsed.values():
            notes += _date_range(values) if held is Kind.DATE else []
            if held is Kind.NUMBER:
                _warn_of_serial_numbers(values)
        y, task = _as_target(*parsed[target], frame[target], task)
        styles = {n: str(parser.styles[n]) for n in inputs if n in parser.styles}
        holdout, mask = Holdout(), None
        if censored:
            mask = pd.Series(censoring_mask(parsed[censored][1], len(x)), x.index, name=censored)
        if group:
            holdout = GroupHoldout(group, group_numbers(parsed[group][1], len(x)))
        elif time:
            order = np.argsort(times := _times(*parsed[time]), kind="stable")
            x, y, holdout = x.iloc[order], y.iloc[order], TimeHoldout(time, times[order])
            mask = None if mask is None else mask.iloc[order]
        return cls(name, x, y, task, notes, styles, holdout, exposure, mask)

    def directions(self, increasing: list[str], decreasing: list[str]) -> dict[str, int] | None:
        """Return the estimator's `monotonic_cst`."""
        for name in (*increasing, *decreasing):
            if name not in self.x:
                raise ValueError(f"{name!r} is no input, so it has no effect to constrain.")
            if name in increasing and name in decreasing:
                raise ValueError(f"Both --increasing and --decreasing name {name!r}. Keep one.")
        return dict.fromkeys(increasing, 1) | dict.fromkeys(decreasing, -1) or None

    def classes_in(self, order: str | None) -> list[Any] | None:
        """Return the classes that `--order` names. One that holds a comma is quoted, as in CSV."""
        if not order:
            return None
        classes = {label_key(str(each)): each for each in self.y.unique().tolist()}
        words = next(csv.reader([order], skipinitialspace=True))
        return [classes.get(label_key(word), word) for word in words]


def _date_range(dates: pd.Series) -> list[str]:
    """Describe the range, in which a wrong century or order of day and month shows at once."""
    days = dates.dropna().dt.tz_localize(None).to_numpy("M8[D]").astype(float)
    if not len(days) or not np.isfinite(ends := covering_range(days)).all():
        return []
    first, last = np.array(ends, int).astype("M8[D]")
    return [f"The dates of {dates.name!r} lie between {first} and {last}."]


def _warn_of_serial_numbers(numbers: pd.Series) -> None:
    low, high = _SERIAL_NUMBERS
    if _NAME_OF_A_DATE.search(numbers.name) and low <= numbers.min() <= numbers.max() <= high:
        warnings.warn(
            f"Column {numbers.name!r} is read as numbers, but they look like Excel's serial "
            "numbers for dates. If so, format them as dates, to add the time of week and year.",
            stacklevel=2,
        )


def _kind_of_time(cells: Cells, origin: Origin) -> Kind:
    """Periods such as 01 to 12 are no codes."""
    kind = kind_of(cells, origin)
    return Kind.NUMBER if kind is Kind.LABEL and cells.plain_numbers is not None else kind


def _kind_of_exposure(cells: Cells, origin: Origin) -> Kind:
    if _kind_of_time(cells, origin) is not Kind.NUMBER:
        raise ValueError(
            f"--exposure needs numbers, but {cells.column.name!r} has values such as "
            f"{str(cells.column.iloc[0])!r}. Give a column such as the years or the policies."
        )
    return Kind.NUMBER


def _times(kind: Kind, values: pd.Series) -> np.ndarray:
    """Return the rank of each row's time."""
    if kind not in (Kind.DATE, Kind.NUMBER, Kind.DURATION):
        raise ValueError(
            f"--time needs dates or numbers, but {values.name!r} has values such as "
            f"{str(values.iloc[0])!r}. Write them like 2024-03-31, or use --group."
        )
    refuse_missing(values, "the table")
    if values.nunique() < 2:
        raise ValueError(f"{values.name!r} has one value, so no rows are later. Remove --time.")
    return values.rank(method="dense").to_numpy()


def _kind_of_target(cells: Cells, held: Kind, task: TargetKind | None, parser: Parser) -> Kind:
    if task is TargetKind.REGRESSION:
        return Kind.DURATION if held is Kind.DURATION else Kind.NUMBER
    if task is TargetKind.CLASSIFICATION:
        labels = as_text(pd.Series(parser.labels(cells).texts, dtype=object))
        return held if held is Kind.NUMBER and matches(labels, _WHOLE_NUMBER).all() else Kind.LABEL
    if held is Kind.DATE:
        raise ValueError(
            f"The target {cells.column.name!r} holds dates. Turn it into a number of days."
        )
    return Kind.LABEL if held is Kind.TIME else held


def _skipping(skipped: pd.Series, kind: Kind) -> str:
    counts = pd.Series(as_text(skipped).to_pylist()).value_counts()
    words = counts[counts.index.isin(MISSING_WORDS if kind is Kind.LABEL else ())]
    return f"Skipped {len(skipped):,} row(s) without a target." + "".join(
        f" {count:,} of them say {word}: if that is a class, pass --keep {shlex.quote(word)}."
        for word, count in words.items()
    )


def _in_declared_order(labels: pd.Series, cells: pd.Series) -> pd.Series:
    """Parquet can say that its labels have an order."""
    kind = getattr(cells.dtype, "pyarrow_dtype", None)
    if not (isinstance(kind, pa.DictionaryType) and kind.ordered):
        return labels
    ranks = pa.array(cells).to_pandas().cat.codes.to_numpy()
    return labels.astype(pd.CategoricalDtype(labels.iloc[ranks.argsort()].unique(), ordered=True))


def _as_target(
    kind: Kind, y: pd.Series, cells: pd.Series, task: TargetKind | None
) -> tuple[pd.Series, TargetKind]:
    if kind is Kind.LABEL:
        if task is None and y.nunique() > _MANY_CLASSES and matches(as_text(y), r"^\d+$").all():
            raise ValueError(
                f"The target {y.name!r} has {y.nunique():,} different values such as "
                f"{min(y.unique())!r}, which may be codes or amounts. Say which with "
                "--task classification or --task regression."
            )
        if task is None and y.nunique() > max(_MANY_CLASSES, len(y) / 2):
            raise ValueError(
                f"The target {y.name!r} is text with {y.nunique():,} different values, such as "
                f"{y.iloc[0]!r}. Make them plain numbers, or pass --task classification."
            )
        return _in_declared_order(y.astype(object), cells), TargetKind.CLASSIFICATION
    y = y / np.timedelta64(1, "s") if kind is Kind.DURATION else y.astype(float)
    if task is TargetKind.CLASSIFICATION or (
        task is None and y.isin([0, 1]).all() and y.nunique() == 2
    ):
        is_boolean = matches(as_text(cells), "^(?i:true|false)$").all()
        return y.astype(bool if is_boolean else int), TargetKind.CLASSIFICATION
    return y, TargetKind.REGRESSION
