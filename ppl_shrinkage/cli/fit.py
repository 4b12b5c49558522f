"""`ppl-shrinkage fit`."""

from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli import choices
from ppl_shrinkage.cli.options import Seed, Table, check_output


def fit(
    table: Table,
    target: Annotated[str, typer.Option(help="The column to predict. The rest are inputs.")],
    out: Annotated[Path, typer.Option(help="Where to save the model.")],
    seed: Seed = 0,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps; by default set by the table's size.")
    ] = None,
    members: Annotated[
        int, typer.Option(min=1, help="Networks; 1 is a single, uncalibrated fit.")
    ] = 8,
    prior: Annotated[
        choices.Structure,
        typer.Option(help="What shares a scale or a noise: units, blocks or both."),
    ] = choices.Structure.ARD,
    dropout: Annotated[
        choices.NoiseName | None,
        typer.Option(help="Draw the scales as this noise, and do not learn them."),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(help="Of bernoulli or gaussian dropout; by default 0.05.")
    ] = None,
    parametrization: Annotated[
        choices.Form, typer.Option(help="Scales in the forward pass, or in the prior.")
    ] = choices.Form.EXPANDED,
    objective: Annotated[
        choices.ObjectiveName | None,
        typer.Option(
            help="By default the ELBO, or monte-carlo under --dropout, with a tuned KL weight."
        ),
    ] = None,
    draws: Annotated[int | None, typer.Option(min=1, help="Draws a step for --objective.")] = None,
) -> None:
    """Fit a table of numbers, and save the model."""
    check_output(out, table)

    from ppl_shrinkage.cli.tables import read_table
    from ppl_shrinkage.estimators.regressor import ShrinkageRegressor

    regressor = ShrinkageRegressor(
        prior=choices.build_prior(prior, dropout, rate, parametrization),
        objective=choices.build_objective(objective, draws, dropout),
        members=members,
        steps=steps,
        random_state=seed,
    )
    source = read_table(table)
    y = source.numbers([target])
    inputs = [name for name in source.names if name != y.columns[0]]
    if not inputs:
        raise ValueError(f"{table} has no column besides the target to predict it from.")
    x = source.numbers(inputs)
    typer.echo(f"Read {len(x):,} rows: {len(inputs)} input(s) and the target {target}.", err=True)
    regressor.fit(x, y).save(out)
    typer.echo(f"Saved the model to {out}", err=True)
