"""NGBoost and a Gaussian process, as baselines on the UCI tables."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

from ppl_shrinkage.benchmark.harness.methods import TEST_DRAWS, Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Scores, Split

_MOST_STAGES, _DEPTH, _LEARNING_RATE, _VALIDATION_SHARE = 2000, 3, 0.01, 0.2
_MOST_GP_ROWS = 2000


class NGBoost(Method):
    """Chooses the number of stages on a fifth of the rows, then refits (Duan et al., 2020)."""

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"stages": budget.steps or _MOST_STAGES, "depth": _DEPTH, "rate": _LEARNING_RATE}

    def refusal(self, split: Split) -> str | None:
        return None if find_spec("ngboost") else "it needs pip install 'ppl-shrinkage[bench]'"

    def prepare(self) -> None:
        import_module("ngboost")

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        from ngboost import NGBRegressor

        (split,) = splits
        x, y, test = split.standardised()

        def boosted(stages: int, x: np.ndarray, y: np.ndarray) -> Any:
            tree = DecisionTreeRegressor(max_depth=_DEPTH, random_state=split.seed)
            options = {
                "learning_rate": _LEARNING_RATE,
                "verbose": False,
                "random_state": split.seed,
            }
            return NGBRegressor(Base=tree, n_estimators=stages, **options).fit(x, y.astype(float))

        x_fit, x_validation, y_fit, y_validation = train_test_split(
            x, y, test_size=_VALIDATION_SHARE, random_state=split.seed
        )
        trial = boosted(budget.steps or _MOST_STAGES, x_fit, y_fit)
        best = np.argmax(
            [d.logpdf(y_validation).mean() for d in trial.staged_pred_dist(x_validation)]
        )
        normal = boosted(int(best) + 1, x, y).pred_dist(test)
        return [split.score(normal.loc[None], normal.scale[None], are_draws=False)]


class GaussianProcess(Method):
    """Fits scikit-learn's exact Gaussian process, with a length scale for each input."""

    obeys = ()

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"kernel": "Matérn 5/2 with a length for each input, plus white noise"}

    def refusal(self, split: Split) -> str | None:
        return f"it is for up to {_MOST_GP_ROWS:,} rows" if len(split.x) > _MOST_GP_ROWS else None

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        x, y, test = (array.astype(float) for array in split.standardised())
        smooth = kernels.ConstantKernel() * kernels.Matern(np.ones(x.shape[1]), nu=2.5)
        with warnings.catch_warnings(action="ignore"):  # an unused input's length meets its bound
            process = GaussianProcessRegressor(smooth + kernels.WhiteKernel(0.1)).fit(x, y)
        mean, std = process.predict(test, return_std=True)
        epistemic_std = np.sqrt(np.maximum(std**2 - process.kernel_.k2.noise_level, 0))
        draws = np.random.default_rng(split.seed).normal(
            mean, epistemic_std, (TEST_DRAWS, len(mean))
        )
        scores = split.score(mean[None], std[None])
        return [scores | {"draw_mae": split.draw_mae(split.scale.decode(draws))}]
