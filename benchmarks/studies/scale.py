"""How the default regressor's time and memory grow with the rows and the columns."""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

from ppl_shrinkage.estimators.regressor import ShrinkageRegressor

_COLUMNS, _ROWS_OF_WIDE_TABLES, _FEWEST_ROWS, _FEWEST_PREDICTED = 20, 2000, 200, 2000


def measure(rows: int, columns: int) -> Iterator[dict[str, Any]]:
    """Fit tables of up to that size, each in a new process to isolate its peak memory."""
    sizes = [(count, _COLUMNS) for count in _tenths(rows, _FEWEST_ROWS)]
    sizes += [(_ROWS_OF_WIDE_TABLES, count) for count in _tenths(columns, _COLUMNS + 1)]
    for size in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(_fit_and_predict, *size).result()


def _tenths(largest: int, smallest: int) -> list[int]:
    return [*_tenths(largest // 10, smallest), largest] if largest >= smallest else []


def _fit_and_predict(rows: int, columns: int) -> dict[str, Any]:
    new_rows = max(rows, _FEWEST_PREDICTED)
    x, y = make_friedman1(rows + new_rows, columns, noise=1.0, random_state=0)
    began = time.process_time()
    model = ShrinkageRegressor(random_state=0).fit(x[:rows], y[:rows])
    fitted = time.process_time()
    mean, _ = model.predict(x[rows:], return_std=True)
    return {
        "rows fitted": rows,
        "columns": columns,
        "inference": model.inference_,
        "CPU seconds to fit": fitted - began,
        "rows predicted": len(mean),
        "CPU seconds to predict": time.process_time() - fitted,
        "peak MB": _peak_megabytes(),
        "rmse": root_mean_squared_error(y[rows:], mean),
    }


def _peak_megabytes() -> float:
    try:
        import resource
    except ImportError:  # Windows has none.
        return np.nan
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(np.ceil(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)))
