"""`ppl-shrinkage speed`."""

import json
from typing import Annotated, Any

import typer

from ppl_shrinkage.cli.options import Json

_ROW = "{:<14}{:>6}  {:<24}{:>7}{:>7}{:>7}{:>11}{:>12}   {}"


def speed(
    as_json: Json = False,
    steps: Annotated[
        int, typer.Option(min=1, help="Steps a timed run; fewer in the slow cases.")
    ] = 4000,
    repeats: Annotated[int, typer.Option(min=1, help="Timed runs; the median counts.")] = 11,
) -> None:
    """Time a training step against a hand-written JAX loop and stock NumPyro."""
    from tqdm import tqdm

    from ppl_shrinkage.benchmark.timing.speed import cases, time_case

    timing = tqdm(list(cases()), desc="Timing", unit="case", disable=None, leave=False)
    records = [time_case(case, steps, repeats) for case in timing]
    if as_json:
        typer.echo(json.dumps(records, indent=2))
        return
    typer.echo(f"Microseconds a step on {records[0]['device']}, with compile time apart")
    headings = ("ours", "hand", "stock", "ours/hand", "stock/ours", "compile s (ours/hand/stock)")
    typer.echo(_ROW.format("case", "draws", "estimator", *headings))
    for record in records:
        typer.echo(_format_row(record))


def _format_row(record: dict[str, Any]) -> str:
    names = ("ours", "hand", "stock")
    ours, hand, stock = times = [record[f"{name}_us"] for name in names]
    return _ROW.format(
        *(record[key] for key in ("case", "draws", "estimator")),
        *(_number(time, 0) for time in times),
        _number(ours / hand, 2),
        _number(stock and stock / ours, 2),
        " / ".join(_number(record[f"{name}_compile_s"], 1) for name in names),
    )


def _number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"
