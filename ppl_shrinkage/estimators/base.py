"""What the regressor and the classifier share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_shrinkage.analysis.export import to_arviz
from ppl_shrinkage.estimators import storage
from ppl_shrinkage.estimators.fitted import Fitted
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.estimators.recipe.settings import build_recipe
from ppl_shrinkage.estimators.targets.numbers import TargetScale
from ppl_shrinkage.estimators.tasks import task_for
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.record import Pruned
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.support.checks import checked_weights
from ppl_shrinkage.support.files import PathLike
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.encoder import Encoder


class Targets(NamedTuple):
    #: Standardised numbers or class numbers, of shape (rows, targets).
    values: np.ndarray
    likelihood: Likelihood
    meaning: TargetScale | np.ndarray


class ShrinkageEstimator(BaseEstimator, ABC):
    random_state: Any

    @abstractmethod
    def _learn_targets(self, y: pd.DataFrame, weights: np.ndarray) -> Targets: ...

    @abstractmethod
    def _encode_targets(self, y: pd.DataFrame) -> np.ndarray:
        """As `Targets.values`, for a fitted estimator."""

    @abstractmethod
    def _prediction_table(self, X: Any, coverage: float) -> pd.DataFrame:
        """What `ppl-shrinkage predict` writes for a DataFrame, from one pass of the network."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a table `X`, an array or a DataFrame of shape (rows, columns), to its targets `y`.

        `sample_weight`, of shape (rows,), says how much each row counts against the others. Its
        overall size does not matter, and a row of weight 0 is as good as absent.
        """
        table = cells.as_frame(X, "X")
        target_table = cells.target_frame(y, len(table), type(self).__name__)
        self._check_target_shape(y, target_table)
        weights, positions = np.ones(len(table)), np.arange(len(table))
        if sample_weight is not None:
            weights = checked_weights("sample_weight", sample_weight, len(table))
            positions = np.flatnonzero(weights)
            table, target_table, weights = (a[weights > 0] for a in (table, target_table, weights))
            weights = weights / weights.mean()
        if len(table) < 2:
            raise ValueError("Fitting needs at least 2 rows, but X has 1 sample.")
        # Tried on a blank first: a fit that fails must leave an earlier one usable.
        validate_data(BaseEstimator(), X, skip_check_array=True)

        encoder = Encoder.of(table)
        values, likelihood, meaning = self._learn_targets(target_table, weights)
        task = task_for(likelihood, getattr(meaning, "positive", False))
        recipe = build_recipe(self, likelihood, task, values.shape[1], len(table))
        seed = check_random_state(self.random_state).randint(2**32, dtype=np.uint32)
        rows = Rows(encoder.encode(table), values, weights, 0 * positions, positions)
        fit = recipe.fit(rows, encoder.owners, seed)

        validate_data(self, X, skip_check_array=True)
        is_unnamed = table.columns.equals(pd.RangeIndex(table.shape[1]))
        names = [f"x{name}" if is_unnamed else str(name) for name in table.columns]
        self._fitted = Fitted(fit, encoder, names, cells.names_of_targets(target_table), meaning)
        return self

    @property
    def target_names_(self) -> list[str]:
        return list(self._checked_fit().target_names)

    @property
    def kl_weight_(self) -> float:
        return self._checked_fit().fit.kl_weight

    @property
    def pruned_(self) -> Pruned | None:
        return self._checked_fit().fit.record.pruned

    @property
    def feature_importances_(self) -> np.ndarray:
        sizes = self._checked_fit().relevance()["relevance"]
        return sizes / (sizes.sum() or 1.0)

    def relevance(self) -> pd.DataFrame:
        """How much each column does to the predictions: one row a column, in the table's order.

        `relevance` is as for the function `relevance`: in standard deviations of the target, or in
        probability. A category's dummies count as one column, and a column that the fit left out
        has 0. In an ensemble, `evidence` is the t statistic of the loss that swapping the column
        adds on left-out rows, and `selected` allows for the number of columns. `scale` is the
        fitted scale of the column's weights.
        """
        fitted = self._checked_fit()
        return pd.DataFrame(fitted.relevance(), pd.Index(fitted.column_names, name="input"))

    def to_arviz(self, *, draws: int | None = None) -> Any:
        """The fit for ArviZ, with the targets in their original units: see `to_arviz`."""
        return to_arviz(self, draws=draws)

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Write the fitted model to one file, which `load` restores.

        The file holds up to 8,192 encoded training rows, for `to_arviz`, `diagnose` and `prune`.
        `compact=True` leaves them out, which changes no prediction.
        """
        fitted = self._checked_fit()
        storage.save_estimator(path, self, fitted.compact() if compact else fitted)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_target_shape(self, y: Any, table: pd.DataFrame) -> None:
        """Any shape will do, unless a subclass says otherwise."""

    def _checked_fit(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def _table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        table = cells.as_frame(X, "X")
        validate_data(self, X, skip_check_array=True, reset=False)
        return table

    def _over_rows(self, X: Any, summarise: Callable[[Any, slice], np.ndarray]) -> np.ndarray:
        table = self._table(X)
        return self._fitted.over_rows(table, summarise)

    def _targets(self, y: Any, rows: int) -> np.ndarray:
        frame, fitted_names = cells.target_frame(y, rows, type(self).__name__), self.target_names_
        names = cells.names_of_targets(frame)
        is_reordered = names != fitted_names and sorted(names) == sorted(fitted_names)
        if is_reordered or len(names) != len(fitted_names):
            raise ValueError(f"y has the columns {names}, but must have {fitted_names}, in order.")
        return self._encode_targets(frame)

    def _encoded(self, X: Any = None, y: Any = None) -> tuple[np.ndarray, ...]:
        """The arguments of the network, for as many of `X` and `y` as are given."""
        if X is None:
            return ()
        table = self._table(X)
        x = self._fitted.encode(table)
        return (x,) if y is None else (x, self._targets(y, len(x)))

    def _as_posterior(self, *data: Any) -> tuple[Posterior, tuple[np.ndarray, ...]]:
        if self._checked_fit().fit.ensemble.members > 1:
            raise ValueError(
                "This needs one network, but the estimator is an ensemble. Fit it with members=1."
            )
        return self._fitted.fit.member(0), self._encoded(*data)
