"""What `check` says of a saved model's predictions, if the table has their targets."""

import shlex
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.cli.model_table import ModelTable, not_found
from ppl_shrinkage.cli.summary import printable_lines, score_lines
from ppl_shrinkage.estimators.assessment import scores_of
from ppl_shrinkage.estimators.view import TableView
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.lottery import Lottery
from ppl_shrinkage.tables.read.table import Table
from ppl_shrinkage.tables.reading import Reading


class Verdict(NamedTuple):
    text: str
    ok: bool


def check_predictions(
    view: TableView, table: Table, reading: Reading, ignored: list[str], censored: str | None
) -> Verdict:
    """Run the checks of `diagnose` on held-out rows. Those of the training do not concern these."""
    model, names = view.fit.model, view.fit.model.target.names
    if censored and isinstance(model.target, ClassTarget):
        raise ValueError("--censored is for a regression, but the model has classes. Remove it.")
    masks = table.find([censored] if censored else [])
    if shared := [name for name in names if name in model.encoder.names]:
        return _unchecked(f"The target has the same name as an input, {shared[0]!r}.")
    if set(names) & set(ignored):
        return _unchecked("--ignore names the target.")
    if absent := not_found(table, names):
        return _unchecked(f"That needs the target, and {absent[min(absent)]}")
    if view.fit.has_censoring and not censored:
        return _unchecked("The model was fitted on censored rows, so add --censored COLUMN.")
    try:
        # The check of the columns has said what the predictions would warn of.
        with warnings.catch_warnings(action="ignore"):
            return _scored(view, ModelTable(model, table, reading), table.find(names), masks)
    except ValueError as error:
        remedy = f"To check only the columns, add --ignore {shlex.quote(names[0])}."
        return Verdict(f"The predictions could not be checked. {error} {remedy}", ok=False)


def _unchecked(reason: str) -> Verdict:
    return Verdict(f"The predictions were not checked. {reason}", ok=True)


def _scored(view: TableView, reader: ModelTable, targets: list[str], masks: list[str]) -> Verdict:
    cells, with_target, without = _rows_with_targets(reader, targets, masks)
    if not with_target:
        return _unchecked("No row has a target.")
    x = reader.parsed(cells).reindex(columns=view.fit.model.encoder.names)
    y = pd.concat([reader.target(cells, name) for name in targets], axis=1)
    data: tuple[Any, ...] = x, y.set_axis(view.fit.model.target.names, axis=1)
    held_out = view.held_out((*data, *(cells[name] for name in masks)), key=0)
    diagnosis = Diagnosis.of_held_out(held_out)

    heading = f"Scores on {len(cells):,} row(s)"
    if len(cells) < with_target:
        heading += f", chosen at random from {with_target:,}"
    heading += f". Skipped {without:,} row(s) without a target." if without else "."
    scores = score_lines(pd.DataFrame({"model": scores_of(held_out.forecast)}))
    lines = [heading, *scores, "", *printable_lines(f"Diagnosis: {diagnosis}")]
    return Verdict("\n".join(lines), diagnosis.ok)


def _rows_with_targets(
    reader: ModelTable, targets: list[str], others: list[str]
) -> tuple[pd.DataFrame, int, int]:
    """Return their cells, or a sample of many; and how many rows have and lack a target."""
    lottery, rows = Lottery(len(reader.names) + len(targets)), 0
    for cells in reader.chunks([*targets, *others]):
        known = cells[np.all([reader.has_target(cells, name) for name in targets], axis=0)]
        lottery.add(known.take, len(known))
        rows += len(cells)
    return lottery.sample(), lottery.count, rows - lottery.count
