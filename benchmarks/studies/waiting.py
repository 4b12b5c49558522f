"""How long a user waits for the default fit on small real tables."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.real_tables import CLASSES, load_table


def measure(names: Sequence[str]) -> Iterator[dict[str, str | float]]:
    """Fit each table's first split twice in a new process. Only the first fit compiles."""
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            first, second = process.submit(_fit_twice, name).result()
        yield {"table": name, "first fit, CPU s": first, "second fit, CPU s": second}


def _fit_twice(name: str) -> list[float]:
    # JAX reads this when it is imported, which the first use of an estimator does below.
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    warnings.simplefilter("ignore")
    table = load_table(name)
    train, _ = table.rows_of_split(0)
    estimator = ps.ShrinkageClassifier if name in CLASSES else ps.ShrinkageRegressor
    model, seconds = estimator(random_state=0), []
    for _ in range(2):
        began = time.process_time()
        model.fit(table.x.iloc[train], table.y[train])
        seconds.append(time.process_time() - began)
    return seconds
