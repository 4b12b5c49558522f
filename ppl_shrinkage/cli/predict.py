"""`ppl-shrinkage predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli.options import Table, check_output
from ppl_shrinkage.support.checks import check_coverage
from ppl_shrinkage.support.files import atomic_writer


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `fit`.")],
    table: Table,
    coverage: Annotated[float, typer.Option(help="The probability inside the interval.")] = 0.9,
    out: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
) -> None:
    """Write prediction, lower and upper as CSV, one row for each row of TABLE.

    Columns are matched by name, and other columns are ignored.
    """
    check_coverage(coverage)
    if out is not None:
        check_output(out, model, table)

    import pandas as pd

    from ppl_shrinkage.cli.tables import read_table
    from ppl_shrinkage.estimators.loading import load

    regressor = load(model)
    if not hasattr(regressor, "feature_names_in_"):
        raise ValueError(
            f"{model} was fitted without column names, so a table's columns cannot be matched to "
            "it. Fit it on a DataFrame, or with `ppl-shrinkage fit`."
        )
    names = list(regressor.feature_names_in_)
    x = read_table(table).numbers(names).set_axis(names, axis=1)
    targets = regressor.target_names_
    means = regressor.predict(x).reshape(len(x), -1)
    intervals = regressor.predict_interval(x, coverage).reshape(len(x), -1, 2)
    columns = {}
    for index, target in enumerate(targets):
        prefix = f"{target}_" if len(targets) > 1 else ""
        columns[f"{prefix}prediction"] = means[:, index]
        columns[f"{prefix}lower"], columns[f"{prefix}upper"] = intervals[:, index].T
    result = pd.DataFrame(columns)
    if out is None:
        result.to_csv(sys.stdout, index=False, lineterminator="\n")
    else:
        with atomic_writer(out) as file:
            result.to_csv(file, index=False, lineterminator="\n")
