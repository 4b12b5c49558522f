"""What each special part of the fit by the evidence is worth on the small real tables."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import gmean

from ppl_shrinkage.benchmark.harness.methods import Budget
from ppl_shrinkage.benchmark.harness.real_table_methods import DefaultEstimator
from ppl_shrinkage.benchmark.harness.splits import Split
from ppl_shrinkage.benchmark.real_tables import load_table
from ppl_shrinkage.estimators.recipe.laplace import Variant

#: Each part is switched off by giving one constant another value.
PARTS = {
    "members that differ": ("estimators.recipe.laplace._VARIANTS", (Variant(1.0, True, False),)),
    "ramps": ("estimators.recipe.features._RAMPS", 0),
    "a slope of their own for the tails": ("estimators.recipe.features._CORE", np.inf),
    "indicators of numbers that may be ids": ("estimators.recipe.features._LEAST_RATIO", np.inf),
    "pooled scales": ("evidence.pooled_scales._POOLING", 1e-3),
    "the selective design": ("evidence.member._FEW_DOUBTFUL_COLUMNS", np.inf),
    "the margin that a logarithm must win by": ("estimators.recipe.laplace._SHARE_SPARED", 0.0),
    "narrowing for the ensemble": ("predict.calibration.base._LEAST_SHARE_KEPT", 1.0),
}


def measure(names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Each ratio is a score without the part over that with it, so above 1 the part helps."""
    tables = map(load_table, names)
    splits = [Split.of(table, at, at) for table in tables for at in range(table.splits)]
    whole = _scores(splits)
    for part, (constant, value) in PARTS.items():
        with patch(f"ppl_shrinkage.{constant}", value):
            ratios = _scores(splits) / whole
        yield {
            "without": part,
            "RMSE": gmean(ratios["rmse"]),
            "CRPS": gmean(ratios["crps"]),
            "worst table's CRPS": ratios["crps"].max(),
            "CPU time": gmean(ratios["cpu_seconds"]),
        }


def _scores(splits: list[Split]) -> pd.DataFrame:
    method = DefaultEstimator({"inference": "laplace"})
    with warnings.catch_warnings(action="ignore"):
        scores = [method.run([split], Budget())[0] for split in splits]
    return pd.DataFrame(scores).groupby([split.dataset for split in splits]).mean()
