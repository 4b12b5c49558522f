"""How long a user waits for a whole process that fits a small real table, beside CatBoost."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from ppl_shrinkage.benchmark.harness.real_table_methods import CatBoost
from ppl_shrinkage.benchmark.real_tables import CLASSES, load_table

_START = "import sys, pandas; x, y = pandas.read_pickle(sys.argv[1])\n"
_OURS = "import ppl_shrinkage; ppl_shrinkage.Shrinkage{kind}(random_state=0).fit(x, y)"
_CATBOOST = """import catboost
labels = list(x.select_dtypes(exclude="number"))
catboost.CatBoost{kind}(cat_features=labels, verbose=False, allow_writing_files=False).fit(x, y)
"""


def measure(names: Sequence[str]) -> Iterator[dict[str, str | float]]:
    """Fit each table's first split, with no compiled programs on disk."""
    for name in names:
        table, kind = load_table(name), "Classifier" if name in CLASSES else "Regressor"
        train, _ = table.rows_of_split(0)
        x, y = table.x.iloc[train], table.y[train]
        ours = _cpu_seconds(_OURS.format(kind=kind), x, y)
        catboost = _cpu_seconds(_CATBOOST.format(kind=kind), CatBoost().preprocess(x), y)
        yield {"table": name, "ours, CPU s": ours, "CatBoost, CPU s": catboost}


def _cpu_seconds(program: str, x: pd.DataFrame, y: object) -> float:
    with TemporaryDirectory() as folder:
        pd.to_pickle((x, y), path := Path(folder) / "table.pickle")
        before = os.times()
        command = [sys.executable, "-c", _START + program, str(path)]
        subprocess.run(command, check=True, capture_output=True)
        after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system
