"""How the average prediction changes as one column does (partial dependence)."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.analysis.forecasts import INTERVAL_LEVELS
from ppl_shrinkage.analysis.plots.style import Figure, literal, new_figure
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.tables.columns import Category

_ROWS, _POINTS, _DRAWS = 64, 24, 96
_MOST_CATEGORIES, _MOST_CURVES = 12, 5


def draw_dependence(predictor: Predictor, table: pd.DataFrame, name: str) -> Figure:
    """With the band that holds 90% of the model's draws."""
    column = predictor.encoder.columns[predictor.encoder.names.index(name)]
    grid = _grid(table[name], column)
    rows = table.sample(min(_ROWS, len(table)), random_state=0)
    varied = pd.concat([rows] * len(grid))
    varied[name] = np.repeat(grid, len(rows))
    with warnings.catch_warnings(action="ignore"):
        draws = predictor.function_draws(varied, _DRAWS)
    curves = draws.reshape(_DRAWS, len(grid), len(rows), -1).mean(axis=2)
    mean, (lower, upper) = curves.mean(axis=0), np.quantile(curves, INTERVAL_LEVELS, axis=0)

    figure, (axes,) = new_figure(4.6, 3.4)
    quantity, labels = predictor.target.expected_labels()
    moving_most = np.sort(np.argsort(-np.ptp(mean, axis=0))[:_MOST_CURVES])
    handles = []
    for colour, index in enumerate([1] if len(labels) == 2 else moving_most):
        if isinstance(column, Category):
            places = np.arange(len(grid)) + 0.1 * colour
            handles += axes.plot(places, mean[:, index], f"oC{colour}")
            axes.vlines(places, lower[:, index], upper[:, index], color=f"C{colour}")
            names = [literal(label or "missing") for label in grid]
            axes.set_xticks(range(len(grid)), names, rotation=30, ha="right")
        else:
            handles += axes.plot(grid, mean[:, index], f"C{colour}")
            axes.fill_between(grid, lower[:, index], upper[:, index], fc=f"C{colour}", alpha=0.25)
    if grid.dtype.kind == "M":
        figure.autofmt_xdate()
    if len(labels) > 2:
        axes.legend(handles, [literal(labels[index]) for index in moving_most], fontsize="small")
    axes.set_ylabel(f"{quantity} {literal(labels[-1]) if len(labels) <= 2 else 'each'}")
    axes.set_xlabel(literal(name))
    return figure


def _grid(values: pd.Series, column: Any) -> np.ndarray:
    if isinstance(column, Category):
        return np.array(column.labels[:_MOST_CATEGORIES], object)
    levels = np.linspace(0.02, 0.98, _POINTS)
    grid = np.unique(values.dropna().quantile(levels, interpolation="nearest"))
    return grid if len(grid) > 1 else np.array([values.min(), values.max()])
