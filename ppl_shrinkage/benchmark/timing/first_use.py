"""What one fresh process takes to do a user's job, printed as JSON.

It is run by its path, and uses public names only, so that it can time any release.
"""

import json
import pickle
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

MANY_ROWS = 100_000


def fit_and_predict(folder: Path) -> dict[str, float]:
    import ppl_shrinkage as ps

    x, y, new, has_classes = pickle.loads((folder / "split").read_bytes())
    model = (ps.ShrinkageClassifier if has_classes else ps.ShrinkageRegressor)(random_state=0)
    first, second = (_seconds(lambda: model.fit(x, y), time.process_time) for _ in range(2))
    model.save(folder / "model.zip")
    one, many = new[:1], new.sample(MANY_ROWS, replace=True, random_state=0)
    return {
        "first fit": first,
        "second fit": second,
        "one row": statistics.median(_seconds(lambda: _answer(model, one)) for _ in range(51)),
        "many rows": _seconds(lambda: _answer(model, many)),
    }


def load_and_predict(folder: Path) -> dict[str, float]:
    """Beyond what any program on JAX, NumPyro, pandas and scikit-learn pays."""
    jax, *_ = map(import_module, ("jax", "numpyro", "pandas", "sklearn.base"))
    jax.jit(lambda x: x + 1)(1.0).block_until_ready()
    new = pickle.loads((folder / "split").read_bytes())[2]

    def serve() -> None:
        _answer(import_module("ppl_shrinkage").load(folder / "model.zip"), new[:1])

    return {"import, load, predict": _seconds(serve)}


def _answer(model: Any, x: Any) -> Any:
    return model.predict_proba(x) if hasattr(model, "classes_") else model.predict_interval(x)


def _seconds(job: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    job()
    return clock() - began


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = {"fit": fit_and_predict, "load": load_and_predict}[sys.argv[1]]
    print(json.dumps(job(Path(sys.argv[2]))))
