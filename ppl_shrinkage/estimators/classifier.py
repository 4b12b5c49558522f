"""The scikit-learn classifier."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from ppl_shrinkage.estimators.base import ShrinkageEstimator
from ppl_shrinkage.estimators.candidates import Candidate, Candidates
from ppl_shrinkage.estimators.kept_rows import KeptRows
from ppl_shrinkage.predict.targets.classes import ClassTarget

_DRAWS_FOR_UNCERTAINTY, _VALUES_AT_A_TIME = 128, 2**23


@dataclass(kw_only=True, eq=False, repr=False)
class ShrinkageClassifier(ClassifierMixin, ShrinkageEstimator):
    """A Bayesian neural network for tables, with calibrated probabilities and nothing to tune.

    `y` has shape (rows,), and its labels may be text, whole numbers or booleans. The arguments,
    the recipe and the attributes are those of `ShrinkageRegressor`. The likelihood is Bernoulli
    for two classes, and for more it is categorical or ordinal.

    Args:
        order: The classes from the lowest to the highest, such as ["low", "mid", "high"]. An
            ordered `Categorical` needs no argument.
        monotonic_cst: For two classes. With 1, the column raises the second one's probability.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
    """

    order: Sequence[Any] | None = None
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

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """`epistemic_entropy` (the model's), `aleatoric_entropy` and `total_entropy`, by row.

        The third is the entropy of `predict_proba`, in nats, and the first two add up to it. The
        first is what more rows could remove: how far draws of the model disagree on the class
        (their mutual information), with whatever a row gains by being unlike the training rows.
        """
        table = self._table(X)
        size = max(1, _VALUES_AT_A_TIME // (_DRAWS_FOR_UNCERTAINTY * len(self.classes_)))
        parts = [self._entropies(table.iloc[at : at + size]) for at in range(0, len(table), size)]
        columns = ["epistemic_entropy", "aleatoric_entropy", "total_entropy"]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(np.vstack(parts), index, columns)

    def _entropies(self, table: pd.DataFrame) -> np.ndarray:
        total = _entropy(self._model.over_rows(table, lambda predictive: predictive.mean))
        with warnings.catch_warnings(action="ignore"):  # The prediction has given them.
            draws = self._model.function_draws(table, _DRAWS_FOR_UNCERTAINTY)
        of_draws = _entropy(draws).mean(axis=0)
        disagreement = _entropy(draws.mean(axis=0)) - of_draws
        aleatoric = np.minimum(of_draws, total - disagreement).clip(0, total)
        return np.column_stack([total - aleatoric, aleatoric, total])

    def _check_target_shape(self, y: Any, table: pd.DataFrame) -> None:
        if table.shape[1] > 1:
            raise ValueError(
                f"y has {table.shape[1]} columns, but the classifier predicts one label a row. "
                "Pass the labels themselves, or fit one classifier for each column."
            )
        if np.ndim(np.asarray(y)) == 2:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=4)

    def _candidates(self, kept: KeptRows, chooses: bool) -> Candidates:
        target, observations = ClassTarget.of(kept.targets, self.order)
        return Candidates([Candidate(target, target.encode(observations))])


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return special.entr(probabilities).sum(axis=-1)
