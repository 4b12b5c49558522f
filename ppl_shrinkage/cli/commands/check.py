"""`ppl-shrinkage check`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ppl_shrinkage.cli import options
from ppl_shrinkage.tables.reading import Reading

if TYPE_CHECKING:
    from ppl_shrinkage.tables.read.table import Table

#: The exit status if a column has changed. An error gives 1, and a wrong use of the command 2.
CHANGED = 3


def check(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `fit`.")],
    table: options.TablePath,
    ignore: Annotated[
        list[str] | None,
        typer.Option(help="A column that is meant to change, such as the year. Repeatable."),
    ] = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.Dates = None,
    missing_words: options.MissingWords = None,
) -> None:
    """Name the columns that have shifted, changed unit, or gained gaps or labels since training.

    It needs no targets. The exit status is 0 if no column has changed, and 3 if one has.
    """
    reading = Reading(delimiter, encoding, header_line, sheet, decimal, date_order, missing_words)

    from ppl_shrinkage.analysis.diagnostics import NewRowsDiagnosis
    from ppl_shrinkage.cli.model_table import ModelTable
    from ppl_shrinkage.cli.predictions import load_named_model
    from ppl_shrinkage.loading import load
    from ppl_shrinkage.tables.new_rows import NewRows
    from ppl_shrinkage.tables.read.formats import open_table

    fitted = load_named_model(model)
    rows = NewRows(fitted.encoder, ignore or ())
    with open_table(table, reading) as source:
        for note in source.notes:
            typer.echo(note, err=True)
        rows.faults |= _not_found(source, list(rows.columns))
        found = [name for name in rows.columns if name not in rows.faults]
        reader = ModelTable(fitted, source, reading, found)
        for cells in reader.chunks():
            rows.add(partial(reader.parsed, cells), len(cells))
    diagnosis = NewRowsDiagnosis.of_rows(rows, load(model).analysis_view().row_count)
    typer.echo(str(diagnosis))
    raise typer.Exit(0 if diagnosis.ok else CHANGED)


def _not_found(table: Table, names: list[str]) -> dict[str, str]:
    """Say why each name that does not match one column of the table does not."""
    exact = [name for name in names if table.names.count(name) == 1]
    reasons = {}
    for name in set(names) - set(exact):
        try:
            table.find([*exact, name])
        except ValueError as error:
            reasons[name] = str(error)
    return reasons
