"""A table file as inputs and a target."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_shrinkage.cli.choices import Task
from ppl_shrinkage.tables.cells import refuse
from ppl_shrinkage.tables.read.reading import Reading
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.read.values import Kind, ValueReader

_TOTAL = re.compile(r"(grand |sub)?(total|sum|summe|average|mean)s?:?", re.IGNORECASE)


@dataclass(frozen=True)
class TrainingTable:
    name: str
    x: pd.DataFrame
    y: pd.Series
    task: Task
    #: Sentences on what was skipped or guessed.
    notes: list[str]

    @classmethod
    def read(
        cls,
        path: Path,
        reading: Reading,
        target: str,
        task: Task | None,
        ignored: list[str],
        categorical: list[str],
    ) -> "TrainingTable":
        table = Table(path, reading)
        (target,), ignored, categorical = map(table.find, ([target], ignored, categorical))
        reader, notes = ValueReader(table, reading), list(table.notes)
        if target in ignored:
            raise ValueError(f"{target!r} is the target, so --ignore cannot leave it out.")
        if unnamed := [name for name in table.unnamed if name != target]:
            notes.append(f"Left out {', '.join(unnamed)}, which had no name.")
        inputs = table.find([n for n in table.names if n not in (target, *ignored, *unnamed)])
        if not inputs:
            raise ValueError(f"{path} has no column besides the target to predict it from.")
        cells = table.read([*inputs, target])
        _refuse_a_total(cells, table.name)

        kinds = {n: Kind.LABEL if n in categorical else reader.kind_of(cells[n]) for n in cells}
        is_classified = task is Task.CLASSIFICATION
        if task is Task.REGRESSION:
            kinds[target] = Kind.NUMBER
        elif is_classified and not _holds_whole_numbers(cells[target], reader):
            kinds[target] = Kind.LABEL
        elif kinds[target] is Kind.DATE:
            raise ValueError(f"The target {target!r} holds dates. Turn it into a number of days.")
        has_target = ~reader.is_missing(cells[target], kinds[target])
        if has_target.sum() < 2:
            raise ValueError(f"Fitting needs at least 2 rows with a value of {target!r}.")
        if not has_target.all():
            notes.append(f"Skipped {np.sum(~has_target):,} row(s) without a target.")
        values = reader.read(cells[has_target], kinds)
        if reader.uses_decimal_commas:
            notes.append("Commas in numbers were read as decimal marks.")
        # A wrong century or order of the parts shows at once in the range.
        notes += [
            f"The dates of {name!r} run from {dates.min():%Y-%m-%d} to {dates.max():%Y-%m-%d}."
            for name, dates in values.items()
            if kinds[name] is Kind.DATE and dates.notna().any()
        ]

        y = values.pop(target)
        is_label = kinds[target] is Kind.LABEL
        if is_label or is_classified or (task is None and set(y.unique()) == {0, 1}):
            y = y.astype(object) if is_label else _as_classes(y, cells[target][has_target])
            if task is None and y.nunique() > max(20, len(y) / 2):
                raise ValueError(
                    f"The target {target!r} is text with {y.nunique():,} different values, such as "
                    f"{y.iloc[0]!r}. Make them plain numbers, or pass --task classification."
                )
            return cls(table.name, values, y, Task.CLASSIFICATION, notes)
        return cls(table.name, values, y, Task.REGRESSION, notes)


def _holds_whole_numbers(texts: pd.Series, reader: ValueReader) -> bool:
    known = texts[~reader.is_missing(texts, Kind.LABEL)]
    return bool(known.str.contains(r"^(?:-?(?:0|[1-9]\d{0,14})(?:\.0+)?|(?i:true|false))$").all())


def _as_classes(numbers: pd.Series, texts: pd.Series) -> pd.Series:
    return numbers.astype(bool if texts.str.lower().isin(["true", "false"]).all() else int)


def _refuse_a_total(cells: pd.DataFrame, name: str) -> None:
    for _, column in cells.items():
        word = column.iloc[-1]
        if _TOTAL.fullmatch(word) and (column == word).sum() == 1:
            remedy = "Remove that row, or reword the cell if it is a row like the others."
            refuse(column[-1:], name, np.array([True]), "{!r}, which looks like a summary,", remedy)
