"""`ppl-shrinkage check`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli import options
from ppl_shrinkage.tables.reading import Reading

#: The exit status if a check fails. An error gives 1, and a wrong use of the command 2.
FAILED = 3


def check(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `fit`.")],
    table: options.TablePath,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            help="A column that is meant to change, such as the year; or the target, to skip the "
            "scores. Repeatable."
        ),
    ] = None,
    censored: Annotated[
        str | None,
        typer.Option(help="A column that is 1 or true where the event had not yet come."),
    ] = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.Dates = None,
    missing_words: options.MissingWords = None,
) -> None:
    """Name the columns that have changed since training, and score the rows that have a target.

    The exit status is 3 if a column has changed or the predictions fail a check, and otherwise 0.
    """
    reading = Reading(delimiter, encoding, header_line, sheet, decimal, date_order, missing_words)

    from ppl_shrinkage.analysis.diagnostics import NewRowsDiagnosis
    from ppl_shrinkage.cli.model_table import ModelTable, not_found
    from ppl_shrinkage.cli.predictions import load_named_model
    from ppl_shrinkage.cli.scoring import check_predictions
    from ppl_shrinkage.loading import load
    from ppl_shrinkage.tables.new_rows import NewRows
    from ppl_shrinkage.tables.read.formats import open_table

    fitted = load_named_model(model)
    view, ignored = load(model).analysis_view(), ignore or []
    # A target that has an input's name cannot be told from it in a table.
    targets = set(fitted.target.names) - set(fitted.encoder.names)
    rows = NewRows(fitted.encoder, [name for name in ignored if name not in targets])
    with open_table(table, reading) as source:
        for note in source.notes:
            typer.echo(note, err=True)
        rows.faults |= not_found(source, list(rows.columns))
        found = [name for name in rows.columns if name not in rows.faults]
        reader = ModelTable(fitted, source, reading, found)
        for cells in reader.chunks():
            rows.add(partial(reader.parsed, cells), len(cells))
        diagnosis = NewRowsDiagnosis.of_rows(rows, view.row_count)
        typer.echo(str(diagnosis))
        if diagnosis.problems.keys() - rows.faults.keys():
            typer.echo(
                "If a column is meant to change, as a year is, skip it with --ignore COLUMN."
            )
        predictions = check_predictions(view, source, reading, ignored, censored)
    typer.echo(f"\n{predictions.text}")
    raise typer.Exit(0 if diagnosis.ok and predictions.ok else FAILED)
