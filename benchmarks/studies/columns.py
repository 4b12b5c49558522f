"""Whether the default regressor finds the columns that matter, and only those."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.datasets import load_concrete, standard_splits

ROWS, _TEST_ROWS, _NOISE_COLUMNS, _SPLITS = 500, 2000, 40, 5
Table = tuple[np.ndarray, np.ndarray]


def friedman(seed: int) -> Table:
    return make_friedman1(ROWS + _TEST_ROWS, 50, noise=1.0, random_state=seed)


def pure_noise(seed: int) -> Table:
    rng = np.random.default_rng(seed)
    return rng.normal(size=(ROWS + _TEST_ROWS, 50)), rng.normal(size=ROWS + _TEST_ROWS)


def weak_effect(seed: int) -> Table:
    """The first column's t statistic is 5 on average."""
    x, noise = pure_noise(seed)
    return x[:, :10], 5 / ROWS**0.5 * x[:, 0] + noise


def measure(seeds: int) -> Iterator[dict[str, Any]]:
    yield from _concrete(min(seeds, _SPLITS))
    yield _synthetic("Friedman 1, 5 real columns of 50", friedman, 5, seeds)
    yield _synthetic("pure noise, 50 columns", pure_noise, 0, seeds)
    yield _synthetic("a weak effect, 1 of 10", weak_effect, 1, seeds)


def _concrete(splits: int) -> Iterator[dict[str, Any]]:
    real, y = (part.to_numpy() for part in load_concrete())
    noise = np.random.default_rng(0).normal(size=(len(y), _NOISE_COLUMNS))
    for name, x in (("Concrete", real), ("Concrete and 40 of noise", np.hstack([real, noise]))):
        parts = standard_splits(len(y), splits)
        yield _row(name, [_fit(x, y, *part, real.shape[1], seed=0) for part in parts])


def _synthetic(name: str, make: Callable[[int], Table], real: int, seeds: int) -> dict[str, Any]:
    train, test = np.split(np.arange(ROWS + _TEST_ROWS), [ROWS])
    return _row(name, [_fit(*make(seed), train, test, real, seed) for seed in range(seeds)])


def _fit(
    x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray, real: int, seed: int
) -> tuple[float, bool, bool, bool]:
    """The first `real` columns are the real ones."""
    model = ps.ShrinkageRegressor(random_state=seed).fit(x[train], y[train])
    sizes, selected = (model.relevance()[name].to_numpy() for name in ("relevance", "selected"))
    return (
        root_mean_squared_error(y[test], model.predict(x[test])),
        bool(selected[:real].all()),
        not selected[real:].any(),
        sizes[real:].max(initial=0) < sizes[:real].min(initial=np.inf),
    )


def _row(name: str, fits: list[tuple[float, bool, bool, bool]]) -> dict[str, Any]:
    rmse, has_all, has_no_other, is_ordered = map(np.array, zip(*fits, strict=True))
    return {
        "table": name,
        "fits": len(fits),
        "rmse": float(rmse.mean()),
        "all real selected": int(has_all.sum()),
        "exactly the real selected": int(np.sum(has_all & has_no_other)),
        "real outrank all noise": int(is_ordered.sum()),
    }
