"""The default estimators and their baselines on the real tables, all scored by the same code."""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ppl_shrinkage as ps
from ppl_shrinkage.benchmark.harness.methods import Budget, Method
from ppl_shrinkage.benchmark.harness.splits import Scores, Split

#: The midpoints of equal slices of probability. They include 0.05 and 0.95.
LEVELS = (np.arange(250) + 0.5) / 250
_VALIDATION_SHARE, _PATIENCE = 0.2, 50
_PENALTIES = np.logspace(-3, 4, 15)


class TableMethod(Method):
    """Scores a method on a real table. `cpu_seconds` covers `fit` alone, over all threads."""

    @abstractmethod
    def fit(self, split: Split, budget: Budget) -> Any:
        """Return a scikit-learn estimator that is fitted to the training rows."""

    def quantiles(self, model: Any, split: Split) -> np.ndarray | None:
        """Predict each test row's quantiles at `LEVELS`, or None if the model has none."""
        return None

    def preprocess(self, x: pd.DataFrame) -> pd.DataFrame:
        return x

    def run(self, splits: Sequence[Split], budget: Budget) -> list[Scores]:
        (split,) = splits
        began = time.process_time()
        model = self.fit(split, budget)
        scores: Scores = {"cpu_seconds": time.process_time() - began}
        x, y = self.preprocess(split.x_test), split.y_test
        if split.has_classes:
            # A small sample may lack a class, which then has probability 0.
            probabilities = pd.DataFrame(model.predict_proba(x), columns=model.classes_)
            labels = np.union1d(split.y, y)
            probabilities = probabilities.reindex(columns=labels, fill_value=0.0)
            return [scores | {"log_loss": log_loss(y, probabilities, labels=labels)}]
        scores["rmse"] = root_mean_squared_error(y, model.predict(x))
        quantiles = self.quantiles(model, split)
        return [scores if quantiles is None else scores | interval_scores(quantiles, y)]


def interval_scores(quantiles: np.ndarray, y: np.ndarray) -> Scores:
    """The CRPS is twice the pinball loss, averaged over the levels."""
    errors = y[:, None] - quantiles
    low, high = quantiles[:, np.isclose(np.abs(LEVELS - 0.5), 0.45)].T
    return {
        "crps": float(2 * np.mean(errors * (LEVELS - (errors < 0)))),
        "coverage_90": float(np.mean((low <= y) & (y <= high))),
    }


@dataclass(frozen=True)
class DefaultEstimator(TableMethod):
    """Fits our regressor or classifier, whichever suits the target."""

    arguments: Mapping[str, Any] = field(default_factory=dict)

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"steps": budget.steps, **self.arguments}

    def refusal(self, split: Split) -> str | None:
        return "it predicts numbers" if self.arguments and split.has_classes else None

    def prepare(self) -> None:
        import_module("ppl_shrinkage._exports")

    def fit(self, split: Split, budget: Budget) -> Any:
        kind = ps.ShrinkageClassifier if split.has_classes else ps.ShrinkageRegressor
        estimator = kind(**self.settings(split, budget), random_state=split.seed, verbose=False)
        return estimator.fit(split.x, split.y)

    def quantiles(self, model: Any, split: Split) -> np.ndarray:
        return model.predict_quantiles(split.x_test, LEVELS)


class CatBoost(TableMethod):
    """Predicts with CatBoost's defaults. A second model, not timed, gives the intervals."""

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"iterations": budget.steps, "patience": _PATIENCE}

    def refusal(self, split: Split) -> str | None:
        return None if find_spec("catboost") else "it needs pip install 'ppl-shrinkage[bench]'"

    def prepare(self) -> None:
        import_module("catboost")

    def preprocess(self, x: pd.DataFrame) -> pd.DataFrame:
        return _without_missing_labels(x)

    def fit(self, split: Split, budget: Budget) -> Any:
        from catboost import CatBoostClassifier, CatBoostRegressor

        kind = CatBoostClassifier if split.has_classes else CatBoostRegressor
        model = kind(
            iterations=budget.steps,
            cat_features=_label_columns(split.x),
            random_seed=split.seed,
            verbose=False,
            allow_writing_files=False,
        )
        return model.fit(self.preprocess(split.x), split.y)

    def quantiles(self, model: Any, split: Split) -> np.ndarray:
        x, x_validation, y, y_validation = train_test_split(
            self.preprocess(split.x), split.y, test_size=_VALIDATION_SHARE, random_state=split.seed
        )
        uncertain = type(model)(**model.get_params() | {"loss_function": "RMSEWithUncertainty"})
        uncertain.fit(x, y, eval_set=(x_validation, y_validation), early_stopping_rounds=_PATIENCE)
        mean, variance = uncertain.predict(self.preprocess(split.x_test)).T
        return stats.norm.ppf(LEVELS, mean[:, None], np.sqrt(variance)[:, None])


class Ridge(TableMethod):
    """Fits a ridge regression to standardised numbers and one-hot encoded categories."""

    obeys = ()

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        return {"penalties": _PENALTIES.tolist()}

    def refusal(self, split: Split) -> str | None:
        return "it predicts numbers" if split.has_classes else None

    def preprocess(self, x: pd.DataFrame) -> pd.DataFrame:
        return _without_missing_labels(x)

    def fit(self, split: Split, budget: Budget) -> Any:
        model = make_pipeline(_as_numbers(split.x), RidgeCV(_PENALTIES))
        return model.fit(self.preprocess(split.x), split.y)


class BayesianDeepEnsemble(Ridge):
    """Fits `sklearn-contrib-bde` to the same numbers, with the settings of its README."""

    def settings(self, split: Split, budget: Budget) -> dict[str, Any]:
        lengths = {"epochs": 200, "patience": 10, "warmup_steps": 5000, "n_samples": 2000}
        return {"hidden_layers": [16, 16], "n_members": 8, **lengths}

    def refusal(self, split: Split) -> str | None:
        missing = None if find_spec("bde") else "it needs pip install sklearn-contrib-bde"
        return super().refusal(split) or missing

    def prepare(self) -> None:
        import_module("bde")

    def fit(self, split: Split, budget: Budget) -> Any:
        ensemble = import_module("bde").BdeRegressor(
            **self.settings(split, budget), seed=split.seed
        )
        # It does not scale its target.
        model = TransformedTargetRegressor(
            make_pipeline(_as_numbers(split.x), ensemble), transformer=StandardScaler()
        )
        return model.fit(self.preprocess(split.x), split.y)

    def quantiles(self, model: Any, split: Split) -> np.ndarray:
        x, levels = self.preprocess(split.x_test), LEVELS.tolist()
        _, standard = model.regressor_.predict(x, credible_intervals=levels)
        return model.transformer_.mean_ + model.transformer_.scale_ * np.asarray(standard).T


def _as_numbers(x: pd.DataFrame) -> Any:
    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    dummies = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=128)
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")), (dummies, _label_columns(x))
    )


def _label_columns(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude="number"))


def _without_missing_labels(x: pd.DataFrame) -> pd.DataFrame:
    """Make a missing label one more category."""
    return x.assign(**{name: x[name].astype(object).fillna("") for name in _label_columns(x)})
