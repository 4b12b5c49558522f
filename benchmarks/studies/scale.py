"""How the default regressor's time and memory grow with the rows."""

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


def measure(rows: int) -> Iterator[dict[str, Any]]:
    """Fit a tenth of `rows` and then all, each in a new process to isolate its peak memory."""
    for count in (rows // 10, rows):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(_fit_and_predict, count).result()


def _fit_and_predict(rows: int) -> dict[str, Any]:
    x, y = make_friedman1(3 * rows, 20, noise=1.0, random_state=0)
    began = time.perf_counter()
    model = ShrinkageRegressor(random_state=0).fit(x[:rows], y[:rows])
    fitted = time.perf_counter()
    mean, _ = model.predict(x[rows:], return_std=True)
    return {
        "rows fitted": rows,
        "seconds to fit": fitted - began,
        "rows predicted": len(mean),
        "seconds to predict": time.perf_counter() - fitted,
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
