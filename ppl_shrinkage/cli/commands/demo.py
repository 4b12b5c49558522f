"""`ppl-shrinkage demo`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from ppl_shrinkage.cli.cache import keep_compiled_programs
from ppl_shrinkage.cli.options import Seed
from ppl_shrinkage.support.files import atomic_writer, check_writable


def demo(
    out: Annotated[Path, typer.Option(help="Where to save the plot, a PNG.")] = Path(
        "ppl-shrinkage-demo.png"
    ),
    seed: Seed = 0,
    splits: Annotated[
        int, typer.Option(min=1, max=20, help="Score this many of the standard 90/10 splits.")
    ] = 1,
) -> None:
    """Fit the embedded Concrete table, score held-out rows and save a plot. Needs no network."""
    if out.suffix.lower() != ".png":
        raise ValueError(f"The plot is a PNG, so --out must end in .png, but it is {out}.")
    check_writable(out)
    keep_compiled_programs()

    import pandas as pd

    from ppl_shrinkage.analysis.forecasts import forecast
    from ppl_shrinkage.analysis.plots.predictions import draw_predictions
    from ppl_shrinkage.benchmark.datasets import CONCRETE_CREDIT, load_concrete, standard_splits
    from ppl_shrinkage.estimators.regressor import ShrinkageRegressor

    x, y = load_concrete()
    y = y.rename("strength (MPa)")
    typer.echo(f"Concrete compressive strength ({CONCRETE_CREDIT})")
    held_out = []
    for train, test in standard_splits(len(x), splits):
        began = time.perf_counter()
        model = ShrinkageRegressor(random_state=seed).fit(x.iloc[train], y.iloc[train])
        typer.echo(f"Fitted {len(train)} rows in {time.perf_counter() - began:.1f} s.", err=True)
        held_out.append(forecast(model, x.iloc[test], y.iloc[test]))

    scores = pd.DataFrame([split.scores() for split in held_out]).mean()
    averaged = f", mean of {splits} splits" if splits > 1 else ""
    typer.echo(f"On {len(test)} held-out rows{averaged}:")
    typer.echo(f"  RMSE                   {scores.rmse:.2f} MPa")
    typer.echo(f"  log-likelihood         {scores.log_likelihood:.2f}")
    typer.echo(f"  90% interval coverage  {scores.coverage_90:.3f}")

    figure = draw_predictions(held_out[0])
    figure.suptitle("Concrete: held-out predictions")
    with atomic_writer(out) as file:
        figure.savefig(file, format="png", dpi=110)
    typer.echo(f"Saved the plot to {out}")
