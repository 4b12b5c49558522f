"""The scikit-learn classifier."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from ppl_shrinkage.estimators.base import ShrinkageEstimator, Targets
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.model.likelihoods.classes import BernoulliLikelihood, CategoricalLikelihood
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.tables import cells

MOST_CLASSES = 1000


class ShrinkageClassifier(ClassifierMixin, ShrinkageEstimator):
    """A Bayesian neural network for tables, with calibrated probabilities and nothing to tune.

    `y` has shape (rows,), and its labels may be text, whole numbers or booleans. The arguments,
    the recipe and the attributes are those of `ShrinkageRegressor`. The likelihood is Bernoulli
    for two classes, and categorical for more.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
    """

    def __init__(
        self,
        *,
        inference: str = "svi",
        prior: str | Prior | None = None,
        hidden: Sequence[int] = (50,),
        blocks: int | None = None,
        activation: str | Callable[[Any], Any] = "gelu",
        objective: Objective | None = None,
        members: int | None = None,
        screen: bool | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        draws: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.inference = inference
        self.prior = prior
        self.hidden = hidden
        self.blocks = blocks
        self.activation = activation
        self.objective = objective
        self.members = members
        self.screen = screen
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.draws = draws
        self.random_state = random_state
        self.verbose = verbose

    @property
    def classes_(self) -> np.ndarray:
        return cast(np.ndarray, self._checked_fit().target)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row: shape (rows,)."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Shape (rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0."""
        return self._over_rows(X, lambda predictive, _: predictive.log_probabilities)

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """The log probability of each row's label: shape (rows,)."""
        labels = self._targets(y, np.shape(X)[0])
        return self._over_rows(X, lambda predictive, rows: predictive.log_density(labels[rows]))

    def _prediction_table(self, X: Any, coverage: float) -> pd.DataFrame:
        probabilities = self.predict_proba(X)
        table = pd.DataFrame(probabilities, X.index, [f"probability_{c}" for c in self.classes_])
        table.insert(0, "prediction", self.classes_[probabilities.argmax(axis=1)])
        return table

    def _check_target_shape(self, y: Any, table: pd.DataFrame) -> None:
        if table.shape[1] > 1:
            raise ValueError(
                f"y has {table.shape[1]} columns, but the classifier predicts one label a row. "
                "Pass the labels themselves, or fit one classifier for each column."
            )
        if np.ndim(np.asarray(y)) == 2:
            message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=3)

    def _learn_targets(self, y: pd.DataFrame, weights: np.ndarray) -> Targets:
        column = y.iloc[:, 0]
        cells.refuse_missing(column, "y")
        if column.dtype.kind in "fc":
            is_fraction = cells.read_numbers(column, "y") % 1 != 0
            remedy = "Unknown label type: continuous. Use ShrinkageRegressor, or make them text."
            cells.refuse(column, "y", is_fraction, "the label {!r}", remedy)
        try:
            classes, numbers = np.unique(column.astype(object).infer_objects(), return_inverse=True)
        except TypeError as error:
            raise ValueError("y mixes text with other labels. Use y.astype(str).") from error
        if len(classes) == 1:
            raise ValueError(
                f"Column {column.name!r} of y has only one class, {classes.tolist()[0]!r}, so "
                "there is nothing to tell apart. Include rows of another class."
            )
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, over the limit of {MOST_CLASSES:,}. "
                "Group them, or use ShrinkageRegressor if y is a quantity."
            )
        is_binary = len(classes) == 2
        likelihood = BernoulliLikelihood() if is_binary else CategoricalLikelihood(len(classes))
        return Targets(numbers[:, None].astype(np.int32), likelihood, classes)

    def _encode_targets(self, y: pd.DataFrame) -> np.ndarray:
        column = y.iloc[:, 0]
        numbers = pd.Index(self.classes_).get_indexer(column.astype(object))
        problem = "{!r}, which is none of the classes of the fit,"
        cells.refuse(column, "y", numbers < 0, problem, "Drop such rows.")
        return numbers[:, None]
