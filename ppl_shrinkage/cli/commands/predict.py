"""`ppl-shrinkage predict`."""

import math
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli import options, outputs
from ppl_shrinkage.support.checks import check_coverage
from ppl_shrinkage.support.files import atomic_writer
from ppl_shrinkage.tables.reading import Reading


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `fit`.")],
    table: options.TablePath,
    coverage: Annotated[
        float | None, typer.Option(help="The probability inside the interval; by default 0.9.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
    force: options.Force = False,
    keep: Annotated[
        list[str] | None, typer.Option(help="A column of TABLE to carry through. Repeatable.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's contribution, and the baseline.")
    ] = False,
    cdf: Annotated[
        list[float] | None,
        typer.Option(help="Add the probability of a target up to this value. Repeatable."),
    ] = None,
    delimiter: options.Delimiter = None,
    encoding: options.Encoding = None,
    header_line: options.HeaderLine = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    date_order: options.Dates = None,
    missing_words: options.MissingWords = None,
) -> None:
    """Write CSV: each row's prediction, with its lower and upper end or its class probabilities.

    Columns are matched by name, and other columns are ignored.
    """
    if coverage is not None:
        check_coverage(coverage)
    if any(map(math.isnan, cdf or ())):
        raise ValueError("--cdf needs a number, such as 365.")
    if out is not None:
        if out.suffix.lower() in (".xlsx", ".xls", ".parquet"):
            raise ValueError(f"predict writes CSV, so --out cannot end in {out.suffix}. Use .csv.")
        outputs.check_output(out, outputs.PREDICTIONS, force, model, table)
    reading = Reading(delimiter, encoding, header_line, sheet, decimal, date_order, missing_words)

    from ppl_shrinkage.cli.predictions import as_csv, load_named_model, predict_chunks
    from ppl_shrinkage.predict.targets.classes import ClassTarget
    from ppl_shrinkage.tables.read.formats import open_table

    fitted = load_named_model(model)
    if coverage is not None and isinstance(fitted.target, ClassTarget):
        raise ValueError(f"{model} is a classifier, which gives no intervals. Remove --coverage.")
    if cdf and isinstance(fitted.target, ClassTarget):
        raise ValueError(f"{model} is a classifier, whose target is no number. Remove --cdf.")
    output = nullcontext(sys.stdout.buffer) if out is None else atomic_writer(out)
    with open_table(table, reading) as source, output as file:
        for note in source.notes:
            typer.echo(note, err=True)
        chunks = predict_chunks(
            fitted, source, reading, coverage or 0.9, keep or [], explain, cdf or []
        )
        for number, chunk in enumerate(chunks):
            file.write(as_csv(chunk, header=number == 0))
        file.flush()
    if source.first_blank_row:
        typer.echo(
            f"Blank rows got no prediction; the first is {source.first_blank_row}. "
            "Use --keep to match predictions to rows.",
            err=True,
        )
