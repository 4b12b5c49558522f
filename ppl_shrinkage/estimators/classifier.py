"""The scikit-learn classifier."""

import warnings
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from ppl_shrinkage.estimators.base import ShrinkageEstimator
from ppl_shrinkage.estimators.candidates import Candidate, Candidates
from ppl_shrinkage.predict.targets.classes import ClassTarget


class ShrinkageClassifier(ClassifierMixin, ShrinkageEstimator):
    """A Bayesian neural network for tables, with calibrated probabilities and nothing to tune.

    `y` has shape (rows,), and its labels may be text, whole numbers or booleans. The arguments,
    the recipe and the attributes are those of `ShrinkageRegressor`. The likelihood is Bernoulli
    for two classes, and categorical for more.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
    """

    _FILE_KIND = "classifier"

    @property
    def classes_(self) -> np.ndarray:
        return cast(ClassTarget, self._model.target).classes

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row: shape (rows,)."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Shape (rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        return self._over_rows(X, lambda predictive: predictive.encoded.log_probabilities)

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """The log probability of each row's label: shape (rows,)."""
        return self._log_density(X, y)

    def _check_target_shape(self, y: Any, table: pd.DataFrame) -> None:
        if table.shape[1] > 1:
            raise ValueError(
                f"y has {table.shape[1]} columns, but the classifier predicts one label a row. "
                "Pass the labels themselves, or fit one classifier for each column."
            )
        if np.ndim(np.asarray(y)) == 2:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=4)

    def _candidates(self, y: pd.DataFrame, weights: np.ndarray, chooses: bool) -> Candidates:
        target, observations = ClassTarget.of(y)
        return Candidates([Candidate(target, target.encode(observations))])
