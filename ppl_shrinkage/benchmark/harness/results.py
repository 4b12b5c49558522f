"""Summarising the benchmark's records as tables and a plot."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ppl_shrinkage.analysis.plots.style import BLUE, Figure, new_figure
from ppl_shrinkage.benchmark.harness.runner import Record

_SCORES = (
    *("rmse", "log_likelihood", "crps", "coverage_90", "log_loss", "draw_mae"),
    *("cpu_seconds", "seconds"),
)
_COMPARED = ("rmse", "crps", "log_loss", "cpu_seconds")
_STRUCTURES, _PAIRED = ("ard", "add", "ard-add"), ["rmse", "log_likelihood", "draw_mae"]
#: A table's panel shows the first of these that all its methods have.
_PLOTTED = {
    "log_likelihood": "log-likelihood (higher is better)",
    "crps": "CRPS (lower is better)",
    "log_loss": "log loss (lower is better)",
    "rmse": "RMSE (lower is better)",
}
_SCORES_OF_SOME_METHODS = {
    "least_std": "min",
    "divergences": "mean",
    "r_hat": "max",
    "effective_draws_per_second": "mean",
    "median_r_hat": "median",
    "r_hat_95": "median",
    "median_effective_draws_per_second": "median",
}
_PANELS_A_ROW = 3


def summarise(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Average each score over the splits, with its standard error, by data set and method."""
    rows = []
    for (dataset, method), group in pd.DataFrame(records).groupby(
        ["dataset", "method"], sort=False
    ):
        row = {"dataset": dataset, "method": method, "splits": len(group)}
        for name in (name for name in _SCORES if name in records[group.index[0]]):
            values = group[name].astype(float)
            row |= {
                name: _number(values.mean(skipna=False)),
                f"{name}_se": _number(values.sem(skipna=False)),
            }
        for name, reduction in _SCORES_OF_SOME_METHODS.items():
            if name in group and group[name].notna().all():
                row[name] = _number(group[name].agg(reduction))
        rows.append(row)
    return rows


def ratios(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Divide the default's scores by each baseline's, on the real tables that both ran on."""
    table, ratio_rows = pd.DataFrame(rows).set_index(["dataset", "method"]), []
    if "cpu_seconds" not in table:
        return []
    table = table.dropna(subset="cpu_seconds")
    for score in table.columns.intersection(_COMPARED):
        scores = table[score].unstack()
        for baseline in scores.columns.drop("default") if "default" in scores else ():
            if len(each := (scores["default"] / scores[baseline]).dropna()):
                mean, worst = float(stats.gmean(each)), f"{each.max():.3g} on {each.idxmax()}"
                row = {"default over": baseline, "score": score, "tables": len(each)}
                ratio_rows.append(row | {"geometric mean": mean, "worst": worst})
    return ratio_rows


def paired_differences(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Compare the paper's priors split by split, which cancels the difficulty of each split."""
    rows = []
    for dataset, subset in pd.DataFrame(records).groupby("dataset", sort=False):
        methods = {name: group.set_index("split") for name, group in subset.groupby("method")}
        for first, second in combinations([name for name in _STRUCTURES if name in methods], 2):
            differences = (methods[second][_PAIRED] - methods[first][_PAIRED]).dropna()
            row = {"dataset": dataset, "difference": f"{second} − {first}"}
            row["splits"] = len(differences)
            for name, values in differences.items():
                row |= {name: _number(values.mean()), f"{name}_se": _number(values.sem())}
            rows.append(row)
    return rows


def as_markdown(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format rows as a table. A score is rounded to the second digit of its `{name}_se`."""
    names = [n for n in dict.fromkeys(n for row in rows for n in row) if not n.endswith("_se")]
    lines = [names, ["---"] * len(names)]
    lines += [[_cell(row.get(name), row.get(f"{name}_se")) for name in names] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw_results(rows: Sequence[Mapping[str, Any]]) -> Figure:
    table = pd.DataFrame(rows)
    datasets, methods = table["dataset"].unique(), list(table["method"].unique())
    across, down = min(len(datasets), _PANELS_A_ROW), -(-len(datasets) // _PANELS_A_ROW)
    height = down * (1.3 + 0.25 * len(methods))
    figure, panels = new_figure(1 + 3.4 * across, height, across, down)
    for axes, dataset in zip(panels, datasets, strict=False):
        subset = table[table["dataset"] == dataset]
        score = next(name for name in _PLOTTED if name in subset and subset[name].notna().all())
        errors = subset[f"{score}_se"].astype(float).fillna(0)
        places = subset["method"].map(methods.index)
        axes.errorbar(subset[score], places, xerr=errors, fmt="o", color=BLUE)
        axes.set_yticks(range(len(methods)), methods)
        axes.set(title=dataset, xlabel=_PLOTTED[score], ylim=(len(methods) - 0.5, -0.5))
        axes.locator_params("x", nbins=5)
    for axes in panels[len(datasets) :]:
        axes.remove()
    figure.supxlabel(
        "On the test rows: the mean over splits, and its standard error", size="medium"
    )
    return figure


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _cell(value: Any, error: float | None) -> str:
    if not isinstance(value, float):
        return "-" if value is None else f"{value:,}" if type(value) is int else str(value)
    if not error:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    decimals = max(0, 1 - int(np.floor(np.log10(error))))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"
