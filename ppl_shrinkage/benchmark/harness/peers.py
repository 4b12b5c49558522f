"""Other libraries' methods, for comparison."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
import optax
from numpyro.infer import Predictive
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

from ppl_shrinkage.benchmark.harness import paper
from ppl_shrinkage.benchmark.harness.methods import TEST_DRAWS, Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Scores, Split
from ppl_shrinkage.benchmark.timing import stock

_MOST_STAGES, _DEPTH, _SHRINKAGE, _VALIDATION_SHARE = 2000, 3, 0.01, 0.2
_MOST_GP_ROWS = 2000


class NGBoost(Method):
    """As in Duan et al. (2020): choose the number of stages on a fifth of the rows, then refit."""

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"stages": budget.steps or _MOST_STAGES, "depth": _DEPTH, "rate": _SHRINKAGE}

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
            options = {"learning_rate": _SHRINKAGE, "verbose": False, "random_state": split.seed}
            return NGBRegressor(Base=tree, n_estimators=stages, **options).fit(x, y.astype(float))

        x_fit, x_check, y_fit, y_check = train_test_split(
            x, y, test_size=_VALIDATION_SHARE, random_state=split.seed
        )
        trial = boosted(budget.steps or _MOST_STAGES, x_fit, y_fit)
        best = np.argmax([d.logpdf(y_check).mean() for d in trial.staged_pred_dist(x_check)])
        normal = boosted(int(best) + 1, x, y).pred_dist(test)
        return [split.score(normal.loc[None], normal.scale[None], are_draws=False)]


class GaussianProcess(Method):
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
        doubt = np.sqrt(np.maximum(std**2 - process.kernel_.k2.noise_level, 0))
        draws = np.random.default_rng(split.seed).normal(mean, doubt, (TEST_DRAWS, len(mean)))
        scores = split.score(mean[None], std[None])
        return [scores | {"draw_mae": split.draw_mae(split.scale.restore(draws))}]


class StockNumPyro(Method):
    """The paper's ARD-ADD network and protocol, by `AutoNormal` and `Trace_ELBO`."""

    obeys = paper.PaperMethod.obeys

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"steps": paper.protocol_steps(split, budget)}

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        x, y, test = jax.device_put(split.standardised())
        optimizer = optax.adam(paper.LEARNING_RATE)
        svi = stock.build_svi(optimizer, paper.WIDTH, paper.BATCH_SIZE, paper.DRAWS)
        keys = jax.random.split(jax.random.key(split.seed), 3)
        fit = svi.run(keys[0], paper.protocol_steps(split, budget), x, y, progress_bar=False)
        latent = svi.guide.sample_posterior(keys[1], fit.params, x, y, sample_shape=(TEST_DRAWS,))
        latent.pop("mean", None)
        means = Predictive(svi.model, latent, return_sites=["mean"])(keys[2], test)["mean"]
        return [split.score(np.asarray(means), np.asarray(latent["noise"])[:, None])]
