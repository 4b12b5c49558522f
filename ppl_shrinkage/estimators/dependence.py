"""How the average prediction changes as one column does (partial dependence)."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.forecasts import INTERVAL_LEVELS
from ppl_shrinkage.analysis.plots.style import Figure, literal, new_figure
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.outputs import output_names, output_order
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables.columns import Category, numbers_of
from ppl_shrinkage.tables.parsing import TIME_DTYPE, Kind
from ppl_shrinkage.tables.privacy import microaggregated

_ROWS, _POINTS, _DRAWS = 64, 24, 96
_MOST_CATEGORIES, _MOST_CURVES = 12, 5


def draw_dependence(model: FittedModel, table: pd.DataFrame, name: str) -> Figure:
    """Draw the curve, with the band that holds 90% of the model's draws."""
    column = model.encoder.columns[model.encoder.names.index(name)]
    values = _grid(table[name], column)
    grid = _places(values)
    rows = table.sample(min(_ROWS, len(table)), random_state=0)
    varied = pd.concat([rows] * len(grid))
    varied[name] = values.repeat(len(rows)).array
    with warnings.catch_warnings(action="ignore"):
        draws = model.function_draws(varied, _DRAWS)
    curves = draws.reshape(_DRAWS, len(grid), len(rows), -1).mean(axis=2)
    mean, (lower, upper) = curves.mean(axis=0), np.quantile(curves, INTERVAL_LEVELS, axis=0)

    figure, (axes,) = new_figure(4.6, 3.4)
    names, order = output_names(model.target), output_order(model.target)
    labels, mean, lower, upper = (
        [names[at] for at in order],
        *(v[:, order] for v in (mean, lower, upper)),
    )
    quantity = "Probability of" if isinstance(model.target, ClassTarget) else "Average"
    moving_most = np.sort(np.argsort(-np.ptp(mean, axis=0))[:_MOST_CURVES])
    handles = []
    for colour, index in enumerate([1] if len(labels) == 2 else moving_most):
        if isinstance(column, Category):
            places = np.arange(len(grid)) + 0.1 * colour
            handles += axes.plot(places, mean[:, index], f"oC{colour}")
            axes.vlines(places, lower[:, index], upper[:, index], color=f"C{colour}")
            ticks = [literal(label or "missing") for label in grid]
            axes.set_xticks(range(len(grid)), ticks, rotation=30, ha="right")
        else:
            handles += axes.plot(grid, mean[:, index], f"C{colour}")
            axes.fill_between(grid, lower[:, index], upper[:, index], fc=f"C{colour}", alpha=0.25)
    if grid.dtype.kind == "M":
        figure.autofmt_xdate()
    if len(labels) > 2:
        axes.legend(handles, [literal(labels[index]) for index in moving_most], fontsize="small")
    axes.set_ylabel(f"{quantity} {literal(labels[-1]) if len(labels) <= 2 else 'each'}")
    axes.set_xlabel(literal(name) + " (hours)" * (column.kind in (Kind.TIME, Kind.DURATION)))
    return figure


def _grid(values: pd.Series, column: Any) -> pd.Series:
    if isinstance(column, Category):
        return pd.Series(column.labels[:_MOST_CATEGORIES], dtype=object)
    known = values.dropna()
    first = known.iloc[:1].repeat(_POINTS).reset_index(drop=True)
    is_time = known.dtype == TIME_DTYPE or known.dtype.kind in "mM"
    # Times are placed by their distance from one of them, which works for every kind.
    numbers = (
        (known - known.iloc[0]).to_numpy("m8[us]").astype(float)
        if is_time
        else known.to_numpy(float)
    )
    # The plot must show no value that only one or two rows have.
    ordered = microaggregated(numbers)
    grid = ordered[np.round(np.linspace(0.02, 0.98, _POINTS) * (len(ordered) - 1)).astype(int)]
    grid = np.unique(grid if np.ptp(grid) else ordered[[0, -1]])
    if not is_time:
        return pd.Series(grid)
    return first[: len(grid)] + pd.Series(grid.astype("m8[us]"))


def _places(values: pd.Series) -> np.ndarray:
    """On the axis, times of day and durations are in hours."""
    if values.dtype == TIME_DTYPE or values.dtype.kind == "m":
        return numbers_of(values) / 3600
    return values.to_numpy("M8[us]" if values.dtype.kind == "M" else None)
