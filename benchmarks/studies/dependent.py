"""Rows that are not independent: new groups, and later periods."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.forecasts import forecast
from ppl_shrinkage.benchmark.real_tables import load_table
from ppl_shrinkage.estimators.assessment import assess
from ppl_shrinkage.estimators.holdout import GroupHoldout, Holdout, TimeHoldout

_GROUP_COLUMNS = {"mathachieve": "School", "psid7682": "id", "guns": "state"}
_TIME_COLUMNS = {"chicago": "date", "hotel_rates": "arrival_date"}
_SHARE_OF_NEW_GROUPS, _SHARE_OF_LATER_ROWS, _SHARE_THE_REPORT_HOLDS_OUT = 0.25, 0.1, 0.2


def measure(splits: int, seed: int) -> Iterator[dict[str, Any]]:
    for name in _GROUP_COLUMNS:
        yield from on_new_groups(name, range(seed, seed + splits))
    for name in _TIME_COLUMNS:
        yield from on_later_rows(name, seed)


def on_new_groups(name: str, seeds: range) -> Iterator[dict[str, Any]]:
    """The group's column stays among the inputs, as the table has it."""
    table, column = load_table(name), _GROUP_COLUMNS[name]
    groups = table.x[column].to_numpy()
    for option in ("--group", "none"):
        scores = []
        for seed in seeds:
            count, rng = round(_SHARE_OF_NEW_GROUPS * len(groups)), np.random.default_rng(seed)
            is_new = GroupHoldout(column, groups).choose(groups, count, rng)
            holdout = GroupHoldout(column, groups[~is_new]) if option == "--group" else Holdout()
            scores.append(_fit_and_score(table.x, table.y, is_new, holdout, seed)[1])
        yield {"table": name, "option": option, **pd.DataFrame(scores).mean().to_dict()}


def on_later_rows(name: str, seed: int, share: float = 1.0) -> Iterator[dict[str, Any]]:
    """Test on the latest rows of the table's earliest `share`, with and without `--time`."""
    table, column = load_table(name), _TIME_COLUMNS[name]
    times = pd.to_datetime(table.x[column]).to_numpy()
    order = times.argsort(kind="stable")[: round(share * len(times))]
    x, y, times = table.x.iloc[order], table.y[order], times[order]
    count, rng = round(_SHARE_OF_LATER_ROWS * len(y)), np.random.default_rng(seed)
    is_later = TimeHoldout(column, times).choose(y, count, rng)
    for option, holdout in (("--time", TimeHoldout(column, times[~is_later])), ("none", Holdout())):
        model, scores = _fit_and_score(x, y, is_later, holdout, seed)
        earlier = x[~is_later], pd.Series(y[~is_later], x.index[~is_later])
        report: Any = assess(model, *earlier, _SHARE_THE_REPORT_HOLDS_OUT, seed, holdout).scores
        yield {"table": name, "option": option, **scores, "report_rmse": report["model"]["rmse"]}


def _fit_and_score(
    x: pd.DataFrame, y: np.ndarray, is_test: np.ndarray, holdout: Holdout, seed: int
) -> tuple[ps.ShrinkageRegressor, dict[str, float]]:
    settings, keywords = holdout.fit_arguments(np.arange(np.sum(~is_test)))
    model = ps.ShrinkageRegressor(random_state=seed, verbose=False, **settings)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x[~is_test], y[~is_test], **keywords)
        scores = forecast(model, x[is_test], y[is_test]).scores()
    return model, {name: scores[name] for name in ("coverage_90", "rmse")}
