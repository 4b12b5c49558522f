"""`ppl-shrinkage fit`."""

from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli.options import Seed, Table, check_output


def fit(
    table: Table,
    target: Annotated[str, typer.Option(help="The column to predict. The rest are inputs.")],
    out: Annotated[Path, typer.Option(help="Where to save the model.")],
    seed: Seed = 0,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps; by default set by the table's size.")
    ] = None,
) -> None:
    """Fit a table of numbers, and save the model."""
    check_output(out, table)

    from ppl_shrinkage.cli.tables import read_table
    from ppl_shrinkage.estimators.regressor import ShrinkageRegressor

    source = read_table(table)
    y = source.numbers([target])
    inputs = [name for name in source.names if name != y.columns[0]]
    if not inputs:
        raise ValueError(f"{table} has no column besides the target to predict it from.")
    x = source.numbers(inputs)
    typer.echo(f"Read {len(x):,} rows: {len(inputs)} input(s) and the target {target}.", err=True)
    ShrinkageRegressor(steps=steps, random_state=seed).fit(x, y).save(out)
    typer.echo(f"Saved the model to {out}", err=True)
