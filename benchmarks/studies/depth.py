"""Whether a deep ADD network prunes to the depth that its table needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import root_mean_squared_error

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import standard_splits
from ppl_shrinkage.benchmark.uci import load_dataset

_BLOCKS = 6


def measure(folder: Path | None) -> Iterator[dict[str, Any]]:
    kin8nm, rng = load_dataset("kin8nm", folder), np.random.default_rng(0)
    x = rng.normal(size=(4000, 5))
    y = x @ rng.normal(size=5) + 0.5 * rng.normal(size=len(x))
    yield from _rows("linear", x, y, *np.split(np.arange(len(x)), [1000]))
    yield from _rows("kin8nm", kin8nm.x, kin8nm.y, *next(standard_splits(len(kin8nm.x), 1)))


def _rows(
    table: str, x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> Iterator[dict[str, Any]]:
    for members in (1, 8):
        deep = ps.ShrinkageRegressor(prior="add", blocks=_BLOCKS, members=members, random_state=0)
        shallow = ps.ShrinkageRegressor(blocks=0, members=members, random_state=0)
        pruned = ps.prune(deep.fit(x[train], y[train]))
        models = {
            "six blocks": deep,
            "pruned": pruned,
            "no blocks": shallow.fit(x[train], y[train]),
        }
        yield {
            "table": table,
            "members": members,
            "blocks left": _BLOCKS - len(pruned.pruned_.blocks),
            "share of weights left": pruned.pruned_.weights_after / pruned.pruned_.weights_before,
        } | {
            f"rmse, {name}": root_mean_squared_error(y[test], model.predict(x[test]))
            for name, model in models.items()
        }
