"""What the regressor and the classifier share."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_shrinkage.analysis.export import to_arviz
from ppl_shrinkage.analysis.relevance import relevance
from ppl_shrinkage.estimators.column_relevance import without_rows
from ppl_shrinkage.estimators.explanation import explanation
from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.settings import Problem, build_recipe
from ppl_shrinkage.estimators.recipe.split import RowsByMember, columns_of_groups, group_numbers
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.table_view import TableView
from ppl_shrinkage.estimators.targets.base import Candidate
from ppl_shrinkage.inference.record import Pruned
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.storage.archive import write_archive
from ppl_shrinkage.storage.codec import encode
from ppl_shrinkage.support.checks import checked_weights
from ppl_shrinkage.support.files import PathLike
from ppl_shrinkage.tables import cells
from ppl_shrinkage.tables.encoder import Encoder


@dataclass(kw_only=True, eq=False, repr=False)
class ShrinkageEstimator(BaseEstimator):
    inference: str = "svi"
    prior: str | Prior | None = None
    hidden: Sequence[int] | None = None
    blocks: int | None = None
    activation: str | Callable[[Any], Any] = "gelu"
    objective: Objective | None = None
    members: int | None = None
    screen: bool | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    draws: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: bool | None = None
    n_jobs: int | None = None
    cv: Any = None
    #: For the engine: all that the fit learned.
    predictor_: Predictor = field(init=False)
    _FILE_KIND: ClassVar[str]

    @abstractmethod
    def _candidates(self, y: pd.DataFrame, weights: np.ndarray) -> list[Candidate]:
        """The ways to model the targets."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a table `X`, an array or a DataFrame of shape (rows, columns), to its targets `y`.

        `sample_weight`, of shape (rows,), says how much each row counts against the others. Its
        overall size does not matter, and a row of weight 0 is as good as absent.

        `groups`, of shape (rows,), names each row's customer, site or the like. Members then leave
        out whole groups, so that the intervals hold for new ones. It is passed to any `cv`.
        """
        return self.__fit_showing__(lambda _: None, X, y, sample_weight, groups)

    def __fit_showing__(
        self,
        show: Callable[[Encoder], None],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """For the engine: `fit`, which shows its encoder after every check and before training."""
        X, y = cells.in_pandas(X), cells.in_pandas(y)
        table = cells.as_frame(X, "X")
        target_table = cells.target_frame(y, len(table), type(self).__name__)
        self._check_target_shape(y, target_table)
        labels = [] if groups is None else columns_of_groups(table, groups)
        groups = None if groups is None else group_numbers(groups, len(table))
        whole = table, target_table.squeeze(axis=1).to_numpy(), groups
        weights, positions = np.ones(len(table)), np.arange(len(table))
        if sample_weight is not None:
            weights = checked_weights("sample_weight", sample_weight, len(table))
            positions = np.flatnonzero(weights)
            table, target_table, weights = (a[weights > 0] for a in (table, target_table, weights))
            weights = weights / weights.mean()
        if len(table) < 2:
            raise ValueError("Fitting needs at least 2 rows, but X has 1 sample.")
        validate_data(BaseEstimator(), X, skip_check_array=True)  # It checks the columns' names.

        encoder, candidates = Encoder.of(table, labels), self._candidates(target_table, weights)

        def split(folds: int) -> RowsByMember:
            return RowsByMember.of(self.cv, whole, positions, folds, encoder.label_numbers(table))

        has_split = self.cv is not None or groups is not None
        group_columns = table.columns.get_indexer(labels).tolist()
        recipe = build_recipe(
            self, Problem(encoder, candidates, split if has_split else None, group_columns)
        )
        show(encoder)
        seed = check_random_state(self.random_state).randint(2**32, dtype=np.uint32)
        details = (
            weights,
            0 * positions,
            positions,
            positions if groups is None else groups[positions],
        )
        rows = Rows(encoder.encode(table), candidates[0].y, *details)
        with nullcontext() if self.n_jobs is None else parallel_config(n_jobs=self.n_jobs):
            self.predictor_ = recipe.fit(rows, seed)
        if caveat := next(c.caveat for c in candidates if c.target is self.predictor_.target):
            warnings.warn(caveat, stacklevel=3)
        return self

    @property
    def n_features_in_(self) -> int:
        return len(self._predictor.encoder.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._predictor.encoder.is_named:
            raise AttributeError("It was fitted on a table whose columns had no text for names.")
        return np.array(self._predictor.encoder.names, object)

    @property
    def target_names_(self) -> list[str]:
        return list(self._predictor.target.names)

    @property
    def likelihood_(self) -> Likelihood:
        return self._predictor.target.users_likelihood

    @property
    def kl_weight_(self) -> float:
        return self._predictor.posterior.record.kl_weight

    @property
    def pruned_(self) -> Pruned | None:
        return self._predictor.posterior.pruned

    @property
    def feature_importances_(self) -> np.ndarray:
        sizes = self.relevance()["relevance"].to_numpy()
        return sizes / (sizes.sum() or 1.0)

    def relevance(self) -> pd.DataFrame:
        """How much each column does to the predictions: one row a column, in the table's order.

        `relevance` is as for the function `relevance`: in standard deviations of the target, or in
        probability. A category's dummies count as one column, and a column that the fit left out
        has 0. In an ensemble, `evidence` is the t statistic of the loss that swapping the column
        adds on left-out rows, and `selected` allows for the number of columns. `scale` is the
        fitted scale of the column's weights.
        """
        return relevance(self)

    def explain(self, X: Any) -> pd.DataFrame:
        """Why each row is predicted as it is: a column for each input, and "baseline".

        A row adds up to its `predict`, or for two classes to the log odds of the second. With
        several targets or more classes, the columns have a first level that names each. The shares
        are Shapley values, sampled along 32 fixed paths. A column that the fit left out has 0.
        """
        return explanation(self._predictor, self._table(X))

    def to_arviz(self, *, draws: int | None = None) -> Any:
        """The fit for ArviZ, with the targets in their original units: see `to_arviz`."""
        return to_arviz(self, draws=draws)

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Write the fitted model to one file, which `load` restores.

        The file holds up to 8,192 encoded training rows, for `to_arviz`, `diagnose` and `prune`.
        `compact=True` leaves them out, which changes no prediction.
        """
        predictor = without_rows(self._predictor) if compact else self._predictor
        settings = self.get_params(deep=False)
        if isinstance(settings["random_state"], np.random.RandomState):
            # The fit has moved it on, so it could not repeat that fit anyway.
            settings["random_state"] = None
        if not isinstance(self.cv, Integral | str | None):
            settings["cv"] = repr(self.cv)[:200]  # A file holds no code.
        write_archive(path, self._FILE_KIND, encode([settings, predictor]))

    def analysis_view(self) -> TableView:
        return TableView(
            self._predictor.posterior, self._predictor, self._table, self._targets, self._copy_with
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_target_shape(self, y: Any, table: pd.DataFrame) -> None:
        """Any shape will do, unless a subclass says otherwise."""

    @property
    def _predictor(self) -> Predictor:
        check_is_fitted(self, "predictor_")
        return self.predictor_

    def _copy_with(self, predictor: Predictor) -> Self:
        estimator = copy(self)
        estimator.predictor_ = predictor
        return estimator

    def _table(self, X: Any) -> pd.DataFrame:
        encoder, X = self._predictor.encoder, cells.in_pandas(X)
        table = cells.as_frame(X, "X")
        if encoder.is_named and any(isinstance(name, str) for name in table.columns):
            return encoder.by_name(table)
        validate_data(self, X, skip_check_array=True, reset=False)
        return table

    def _over_rows(self, X: Any, summarise: Callable[..., Any], *aligned: np.ndarray) -> np.ndarray:
        return self._predictor.over_rows(self._table(X), summarise, *aligned)

    def _log_density(self, X: Any, y: Any) -> np.ndarray:
        X = cells.in_pandas(X)
        return self._over_rows(
            X, self._predictor.target.log_density, self._targets(y, np.shape(X)[0])
        )

    def _targets(self, y: Any, rows: int) -> np.ndarray:
        frame, fitted_names = cells.target_frame(y, rows, type(self).__name__), self.target_names_
        names = cells.names_of_targets(frame)
        is_reordered = names != fitted_names and sorted(names) == sorted(fitted_names)
        if is_reordered or len(names) != len(fitted_names):
            raise ValueError(f"y has the columns {names}, but must have {fitted_names}, in order.")
        return self._predictor.target.observed(frame)
