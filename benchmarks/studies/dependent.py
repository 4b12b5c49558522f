"""Rows that are not independent: new groups, and later periods."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.analysis.forecasts import forecast
from ppl_shrinkage.benchmark.real_tables import load_table
from ppl_shrinkage.estimators.holdout import GroupHoldout, Holdout, TimeHoldout

_GROUP_COLUMNS = {"mathachieve": "School", "psid7682": "id", "guns": "state"}
_TIME_COLUMNS = {"chicago": "date", "hotel_rates": "arrival_date"}
_SHARE_OF_NEW_GROUPS, _SHARE_OF_LATER_ROWS = 0.25, 0.1


class _Split(NamedTuple):
    training: np.ndarray
    test: np.ndarray
    #: What `--group` or `--time` would tell the fit.
    holdout: Holdout


def measure(splits: int, seed: int) -> Iterator[dict[str, Any]]:
    for name in (*_GROUP_COLUMNS, *_TIME_COLUMNS):
        yield from on_table(name, splits, seed)


def on_table(name: str, splits: int, seed: int) -> Iterator[dict[str, Any]]:
    """The column of groups or dates stays among the inputs, as the table has it."""
    table = load_table(name)
    for number in range(splits):
        if name in _GROUP_COLUMNS:
            split = _new_groups(table.x, _GROUP_COLUMNS[name], seed + number)
        else:
            split = _later_rows(table.x, _TIME_COLUMNS[name], 1 - number * _SHARE_OF_LATER_ROWS)
        for is_told in (True, False):
            scores = _fit_and_score(table.x, table.y, split, is_told, seed)
            yield {"table": name, "split": number, "told": is_told, **scores}


def _new_groups(x: pd.DataFrame, column: str, seed: int) -> _Split:
    groups, rng = x[column].to_numpy(), np.random.default_rng(seed)
    is_new = GroupHoldout(column, groups).choose(groups, round(_SHARE_OF_NEW_GROUPS * len(x)), rng)
    rows = np.arange(len(x))
    return _Split(rows[~is_new], rows[is_new], GroupHoldout(column, groups[~is_new]))


def _later_rows(x: pd.DataFrame, column: str, share: float) -> _Split:
    """Test on the latest rows of the table's earliest `share`."""
    times = pd.to_datetime(x[column]).to_numpy()
    rows = times.argsort(kind="stable")[: round(share * len(x))]
    times, count = times[rows], round(_SHARE_OF_LATER_ROWS * len(rows))
    is_later = TimeHoldout(column, times).choose(rows, count, np.random.default_rng(0))
    return _Split(rows[~is_later], rows[is_later], TimeHoldout(column, times[~is_later]))


def _fit_and_score(
    x: pd.DataFrame, y: np.ndarray, split: _Split, is_told: bool, seed: int
) -> dict[str, float]:
    holdout = split.holdout if is_told else Holdout()
    settings, keywords = holdout.fit_arguments(np.arange(len(split.training)))
    model = ps.ShrinkageRegressor(random_state=seed, verbose=False, **settings)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x.iloc[split.training], y[split.training], **keywords)
        scores = forecast(model, x.iloc[split.test], y[split.test]).scores()
    return {name: scores[name] for name in ("coverage_90", "rmse")}
