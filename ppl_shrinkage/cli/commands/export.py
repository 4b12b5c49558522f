"""`ppl-shrinkage export`."""

from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli import options, outputs
from ppl_shrinkage.support.checks import check_coverage


def export(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by `fit`.")],
    out: Annotated[Path, typer.Option(help="The file to write, such as model.onnx.")],
    coverage: Annotated[
        float | None, typer.Option(help="The probability inside the interval; by default 0.9.")
    ] = None,
    force: options.Force = False,
) -> None:
    """Write an ONNX graph, which predicts without this package.

    It has an input for each column in use, and its outputs are the columns that `predict` writes.
    """
    if coverage is not None:
        check_coverage(coverage)
    outputs.check_output(out, outputs.GRAPH, force, model)

    from ppl_shrinkage.loading import load_model
    from ppl_shrinkage.predict.onnx.export import write_onnx
    from ppl_shrinkage.predict.targets.classes import ClassTarget

    if (fitted := load_model(model)) is None:
        raise ValueError(
            f"{model} holds a Posterior, and only an estimator can be exported. Fit one, or use "
            "`ppl-shrinkage fit`."
        )
    if coverage is not None and isinstance(fitted.target, ClassTarget):
        raise ValueError(f"{model} is a classifier, which gives no intervals. Remove --coverage.")
    write_onnx(fitted, out, coverage or 0.9)
