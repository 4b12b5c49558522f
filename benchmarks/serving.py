"""The CPU time of loading a model and predicting with it, side by side with CatBoost.

The models are used through public names only, so this also times another release of the package:
`PYTHONPATH=other-release:. python -P -m benchmarks serving`.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.real_tables import CLASSES, load_table

try:
    from catboost import CatBoostClassifier, CatBoostRegressor
except ImportError as error:
    raise ValueError("serving needs CatBoost: pip install 'ppl-shrinkage[bench]'.") from error

MANY_ROWS = 100_000
#: One warm row is so quick that each timed run averages this many calls.
_CALLS_FOR_ONE_ROW = 100
#: The programs of the fresh processes. Their arguments are a model and a pickled row.
_OUR_PROGRAM = """
import sys, pandas, ppl_shrinkage
ppl_shrinkage.load(sys.argv[1]).{method}(pandas.read_pickle(sys.argv[2]))
"""
_CATBOOST_PROGRAM = """
import sys, pandas, catboost
catboost.{estimator}().load_model(sys.argv[1]).{method}(pandas.read_pickle(sys.argv[2]))
"""

Job = Callable[[], object]


def measure(names: Sequence[str], folder: Path, repeats: int) -> Iterator[dict[str, str | float]]:
    """Time four jobs on each table's first split, and give the median milliseconds of CPU time.

    Our regressor predicts an interval and CatBoost's a mean. Both classifiers give probabilities.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        with warnings.catch_warnings(action="ignore"):
            times = _time_table(name, folder, repeats)
        for job, (ours, catboost) in times.items():
            yield {
                "table": name,
                "job": job,
                "ours, CPU ms": 1000 * ours,
                "CatBoost, CPU ms": 1000 * catboost,
                "ours / CatBoost": ours / catboost,
            }


def _time_table(name: str, folder: Path, repeats: int) -> dict[str, tuple[float, float]]:
    """Return our CPU seconds and CatBoost's for each job."""
    table, has_classes = load_table(name), name in CLASSES
    train, test = table.rows_of_split(0)
    our_file, catboost_file = folder / f"{name}.zip", folder / f"{name}.cbm"
    if not our_file.exists():
        estimator = ps.ShrinkageClassifier if has_classes else ps.ShrinkageRegressor
        model = estimator(random_state=0, verbose=False)
        model.fit(table.x.iloc[train], table.y[train]).save(our_file)
    if not catboost_file.exists():
        _fit_catboost(table.x.iloc[train], table.y[train], has_classes, catboost_file)

    our_method = "predict_proba" if has_classes else "predict_interval"
    catboost_method = "predict_proba" if has_classes else "predict"
    catboost_estimator = CatBoostClassifier if has_classes else CatBoostRegressor
    ours = getattr(ps.load(our_file), our_method)
    catboost = getattr(catboost_estimator().load_model(str(catboost_file)), catboost_method)
    our_program = _OUR_PROGRAM.format(method=our_method)
    catboost_program = _CATBOOST_PROGRAM.format(
        estimator=catboost_estimator.__name__, method=catboost_method
    )

    row = table.x.iloc[test[:1]]
    many = table.x.iloc[test].sample(MANY_ROWS, replace=True, random_state=0)
    # Filling the gaps for CatBoost is not timed, whereas our own handling of the table is.
    catboost_row, catboost_many = _without_missing_labels(row), _without_missing_labels(many)

    with TemporaryDirectory() as scratch:
        row.to_csv(csv := Path(scratch, "row.csv"), index=False)
        row.to_pickle(our_pickle := Path(scratch, "ours.pickle"))
        catboost_row.to_pickle(catboost_pickle := Path(scratch, "catboost.pickle"))
        fresh, command, catboost_fresh = _median_cpu_seconds(
            [
                partial(_run_python, "-c", our_program, our_file, our_pickle),
                partial(_run_python, "-m", "ppl_shrinkage", "predict", our_file, csv),
                partial(_run_python, "-c", catboost_program, catboost_file, catboost_pickle),
            ],
            repeats,
            _cpu_time_of_children,
        )
    warm, catboost_warm = _median_cpu_seconds(
        [partial(ours, row), partial(catboost, catboost_row)], repeats, calls=_CALLS_FOR_ONE_ROW
    )
    bulk, catboost_bulk = _median_cpu_seconds(
        [partial(ours, many), partial(catboost, catboost_many)], repeats
    )
    return {
        "fresh process": (fresh, catboost_fresh),
        # Our command is compared with the same Python program of CatBoost's.
        "fresh command": (command, catboost_fresh),
        "one row": (warm, catboost_warm),
        f"{MANY_ROWS:,} rows": (bulk, catboost_bulk),
    }


def _fit_catboost(x: pd.DataFrame, y: np.ndarray, has_classes: bool, path: Path) -> None:
    estimator = CatBoostClassifier if has_classes else CatBoostRegressor
    model = estimator(
        cat_features=list(x.select_dtypes(exclude="number")),
        random_seed=0,
        verbose=False,
        allow_writing_files=False,
    )
    # An interrupted run must not leave half a file that the next run would trust.
    unfinished = path.with_suffix(".part")
    model.fit(_without_missing_labels(x), y).save_model(str(unfinished))
    unfinished.replace(path)


def _without_missing_labels(x: pd.DataFrame) -> pd.DataFrame:
    """Make a missing label one more category, since CatBoost refuses it."""
    labels = x.select_dtypes(exclude="number")
    return x.assign(**{name: labels[name].astype(object).fillna("") for name in labels})


def _median_cpu_seconds(
    jobs: Sequence[Job],
    repeats: int,
    clock: Callable[[], float] = time.process_time,
    calls: int = 1,
) -> list[float]:
    """Time the jobs in turns, after one untimed call that fills their caches."""

    def seconds_per_call(job: Job) -> float:
        began = clock()
        for _ in range(calls):
            job()
        return (clock() - began) / calls

    for job in jobs:
        job()
    rounds = [[seconds_per_call(job) for job in jobs] for _ in range(repeats)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def _cpu_time_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _run_python(*arguments: str | Path) -> None:
    """Run a fresh interpreter on the same copy of the package as this process has imported."""
    environment = os.environ | {"PYTHONPATH": str(Path(ps.__file__).parents[1])}
    # An installed package has its bytecode, so compiling the sources must not be timed.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    result = subprocess.run(
        [sys.executable, "-P", *arguments], env=environment, capture_output=True, text=True
    )
    if result.returncode:
        raise OSError(f"A timed process failed:\n{result.stderr}")
