"""What the regressor and the classifier share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from joblib import parallel_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_shrinkage.estimators.kept_rows import KeptRows
from ppl_shrinkage.estimators.qualifying import Qualification, with_censoring
from ppl_shrinkage.estimators.relevance import units_of
from ppl_shrinkage.estimators.splits import Folds, columns_of_groups, group_numbers
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.estimators.view import TableView
from ppl_shrinkage.inference.record import Pruned
from ppl_shrinkage.model.likelihoods.base import Likelihood
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.predict.explain import explain
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.qualifiers import Qualifiers
from ppl_shrinkage.predict.targets.base import Observations
from ppl_shrinkage.storage.archive import write_archive
from ppl_shrinkage.storage.codec import encode
from ppl_shrinkage.support.checks import checked_weights
from ppl_shrinkage.support.files import PathLike, check_writable
from ppl_shrinkage.tables import cells

# What trains or analyses a fit needs JAX, and is imported only by the methods that do so.
if TYPE_CHECKING:
    from ppl_shrinkage.estimators.candidates import Candidates
    from ppl_shrinkage.estimators.recipe.problem import Problem
    from ppl_shrinkage.inference.svi.objectives import Objective


@dataclass(kw_only=True, eq=False, repr=False)
class ShrinkageEstimator(BaseEstimator):
    inference: str | None = None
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
    monotonic_cst: Any = None
    #: For the engine: all that the fit learned.
    table_fit_: TableFit = field(init=False)
    _FILE_KIND: ClassVar[str]

    @abstractmethod
    def _candidates(self, kept: KeptRows, chooses: bool) -> Candidates:
        """Return the ways to model the targets. Only an ensemble `chooses` among several."""

    def _qualification(
        self, X: pd.DataFrame, y: pd.DataFrame, weights: np.ndarray, censored: Any
    ) -> Qualification:
        """Return any exposure or censoring of the rows."""
        return Qualification()

    def _usable_rows(self, X: pd.DataFrame, y: pd.DataFrame, qualifiers: Qualifiers) -> np.ndarray:
        """Return a mask of the rows to train on, and warn of any others."""
        return np.ones(len(y), bool)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a table `X`, an array or a DataFrame of shape (rows, columns), to its targets `y`.

        `sample_weight`, of shape (rows,), says how much each row counts against the others. Its
        overall size does not matter, and a row of weight 0 is as good as absent. A weighted row
        equals a repeated one only statistically, and an ensemble counts exact copies once.

        `groups`, of shape (rows,) or the name of a column of `X`, gives each row's customer, site
        or the like. Members then leave out whole groups, so that the intervals hold for new ones.
        It is passed to any `cv`.
        """
        return self.fit_prepared(self.prepare(X, y, sample_weight, groups))

    def prepare(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, censored: Any = None
    ) -> Problem:
        """For the engine: the first half of `fit`, which checks and encodes but trains nothing."""
        from ppl_shrinkage.estimators.recipe import monotone
        from ppl_shrinkage.estimators.recipe import settings as recipe
        from ppl_shrinkage.estimators.recipe.problem import Problem

        recipe.check_arguments(self)
        X, y = cells.in_pandas(X), cells.in_pandas(y)
        table = cells.as_frame(X, "X")
        target_table = cells.target_frame(y, len(table), type(self).__name__)
        self._check_target_shape(y, target_table)
        groups = _named_groups(table, groups) if isinstance(groups, str) else groups
        labels = [] if groups is None else columns_of_groups(table, groups)
        groups = None if groups is None else group_numbers(groups, len(table))
        whole = table, target_table.squeeze(axis=1).to_numpy(), groups
        weights = np.ones(len(table))
        if sample_weight is not None:
            weights = checked_weights("sample_weight", sample_weight, len(table))
        qualification = self._qualification(table, target_table, weights, censored)
        positions = np.flatnonzero(np.where(qualification.is_idle, 0, weights))
        if len(positions) < 2:
            raise ValueError("Fitting needs at least 2 rows, but X has 1 sample.")
        validate_data(BaseEstimator(), X, skip_check_array=True)  # It checks the columns' names.
        positions = positions[
            self._usable_rows(
                table.iloc[positions],
                target_table.iloc[positions],
                qualification.qualifiers[positions],
            )
        ]

        is_ensemble = recipe.is_ensemble(self)
        kept = KeptRows.of(table, target_table, weights, positions, labels, qualification)
        kept = kept.without_copies(groups) if is_ensemble else kept
        candidates, last_resort = self._candidates(kept, is_ensemble)
        target, has_split = candidates[0].target, self.cv is not None or groups is not None
        settings, folds = recipe.settings_of(self, target, len(kept.positions), has_split), None
        if has_split:
            count, has_classes = max(settings.members, recipe.MEMBERS), is_classifier(self)
            folds = Folds.of_splitter(self.cv, whole, kept.positions, count, has_classes)
        directions = monotone.directions_of(self.monotonic_cst, kept.encoder)
        if directions.any():
            monotone.check_can_be_monotone(settings, target)
        rows = Rows.of(kept.encoder.inputs_of(kept.measures), candidates[0].y)
        rows = replace(rows, qualifiers=kept.qualifiers)
        groups = kept.positions if groups is None else groups[kept.positions]
        return Problem(
            settings=settings,
            encoder=kept.encoder,
            rows=replace(rows, weights=kept.weights, positions=kept.positions, groups=groups),
            measures=kept.measures,
            total_weights=kept.total_weights,
            copies=len(positions) - len(kept.positions),
            candidates=candidates,
            last_resort=last_resort,
            folds=folds,
            directions=directions,
        )

    def fit_prepared(self, problem: Problem) -> Self:
        """For the engine: the second half of `fit`."""
        from ppl_shrinkage.estimators.recipe.fit import fit_table

        seed = check_random_state(self.random_state).randint(2**32, dtype=np.uint32)
        with nullcontext() if self.n_jobs is None else parallel_config(n_jobs=self.n_jobs):
            self.table_fit_ = replace(fit_table(problem, seed), units=units_of(problem))
        self.table_fit_.has_censoring = problem.rows.qualifiers.is_censored is not None
        self.table_fit_.is_weighted = not np.allclose(problem.rows.weights, 1)
        return self

    @property
    def n_features_in_(self) -> int:
        return len(self._model.encoder.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self._model.encoder.is_named:
            raise AttributeError("It was fitted on a table whose columns had no text for names.")
        return np.array(self._model.encoder.names, object)

    @property
    def target_names_(self) -> list[str]:
        return list(self._model.target.names)

    @property
    def likelihood_(self) -> Likelihood:
        return self._model.target.users_likelihood

    @property
    def inference_(self) -> str:
        return self._model.network.inference

    @property
    def kl_weight_(self) -> float:
        return self._fit.record.kl_weight

    @property
    def pruned_(self) -> Pruned | None:
        return self._fit.record.pruned

    @property
    def feature_importances_(self) -> np.ndarray:
        sizes = self.relevance()["relevance"].to_numpy()
        return sizes / (sizes.sum() or 1.0)

    def relevance(self) -> pd.DataFrame:
        """How much each column does to the predictions: one row a column, in the table's order.

        In an ensemble, `relevance` is how far swapping the column moves the predicted mean, in
        standard deviations of the target or in probability. `evidence` is the t statistic of the
        loss that swapping adds on left-out rows, and `selected` allows for the number of columns:
        a column that moves only the noise can be selected too. One that is not selected may still
        have an effect, which these rows do not show clearly. One network's are as for the function
        `relevance`. A category's dummies count as one column, and a column that the fit left out
        has 0. `scale` is the fitted scale of the column's weights. It decides nothing, because a
        small scale can feed a large one in a later layer.

        An ensemble's `relevance` is the root mean square change in `predict` or `predict_proba`,
        over √2, under any likelihood. For a column whose effect simply adds, that is the effect's
        standard deviation. Past the 128 columns with the largest weights, a column is swapped once
        and not eight times, so its figures are rougher. A single network's `relevance` under
        `positive=True` is in standard deviations of the logarithm.
        """
        return self.analysis_view().input_relevance((), key=0)

    def explain(self, X: Any) -> pd.DataFrame:
        """Why each row is predicted as it is: a column for each input, and "baseline".

        A row adds up to its `predict`, or for two classes to the log odds of the second. With
        several targets or more classes, the columns have a first level that names each. The shares
        are Shapley values, sampled along 32 fixed paths. The baseline is the mean over the training
        rows, and a column that the fit left out has 0.
        """
        return explain(self.analysis_view().explaining_model(), self._table(X))

    def to_arviz(self, X: Any = None, y: Any = None, *, draws: int | None = None) -> Any:
        """The fit for ArviZ, with the targets in their original units: see `to_arviz`.

        A model that was loaded or unpickled holds no training rows, so it needs `X` and `y`.
        """
        from ppl_shrinkage.analysis.export import to_arviz

        return to_arviz(self, *(data for data in (X, y) if data is not None), draws=draws)

    def save(self, path: PathLike, *, compact: bool = True) -> None:
        """Write the fitted model to one file, which `load` restores.

        The file holds no training row. It holds what `relevance` and `diagnose` say of those rows,
        which the first save works out, and a few draws of the weights under "laplace". Any other
        fit keeps a SHA-256 hash of all the encoded rows together, by which `to_arviz` knows them if
        you pass them back. `compact=False` keeps up to 8,192 encoded rows, so that `to_arviz` and
        `prune` need no data.
        """
        check_writable(path)
        settings = self.get_params(deep=False)
        if isinstance(settings["random_state"], np.random.RandomState):
            # The fit has moved it on, so it could not repeat that fit anyway.
            settings["random_state"] = None
        if not isinstance(self.cv, Integral | str | None):
            settings["cv"] = repr(self.cv)[:200]  # A file holds no code.
        encoded_settings = encode(settings)
        with suppress(ValueError):  # The command `predict` explains without reading any rows.
            self.analysis_view().explaining_model()
        fit = self._without_rows() if compact else self._fit
        write_archive(path, self._FILE_KIND, {"settings": encoded_settings, "fit": encode(fit)})

    def to_onnx(self, path: PathLike, coverage: float = 0.9) -> None:
        """Write an ONNX graph, with an input for each column in use. It needs the `onnx` extra.

        Its outputs are the prediction, and the class probabilities or an interval of `coverage`.
        """
        from ppl_shrinkage.predict.onnx.export import write_onnx

        write_onnx(self._model, path, coverage)

    def analysis_view(self) -> TableView:
        """For the engine: the fit as `relevance`, `diagnose`, `prune` and `to_arviz` read it."""
        return TableView(self._fit, self._table, self._observations, self._copy_with)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no training rows."""
        fitted = {"table_fit_": self._without_rows()} if hasattr(self, "table_fit_") else {}
        return super().__getstate__() | fitted

    # Copies stay in this process, so they keep the rows.
    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__ = dict(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__ = deepcopy(dict(vars(self)), memo)
        return copy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_target_shape(self, y: Any, table: pd.DataFrame) -> None:
        """Any shape will do, unless a subclass says otherwise."""

    @property
    def _fit(self) -> TableFit:
        if not hasattr(self, "table_fit_"):  # The check itself takes a tenth of a prediction.
            check_is_fitted(self, "table_fit_")
        return self.table_fit_

    @property
    def _model(self) -> FittedModel:
        return self._fit.model

    def _without_rows(self) -> TableFit:
        """Work out first whatever needs the rows."""
        if self._fit.rows is not None:
            self.analysis_view().summarise_rows()
        return self._fit.without_rows()

    def _copy_with(self, fit: TableFit) -> Self:
        estimator = self.__copy__()
        estimator.table_fit_ = fit
        return estimator

    def _table(self, X: Any) -> pd.DataFrame:
        encoder, X = self._model.encoder, cells.in_pandas(X)
        table = cells.as_frame(X, "X")
        if encoder.is_named and any(isinstance(name, str) for name in table.columns):
            return encoder.by_name(table)
        validate_data(self, X, skip_check_array=True, reset=False)
        return table

    def _over_rows(self, X: Any, read: Callable[[Any], np.ndarray]) -> np.ndarray:
        return self._model.over_rows(self._table(X), read)

    def _log_density(self, X: Any, y: Any, censored: Any = None) -> np.ndarray:
        table = self._table(X)
        observations = with_censoring(self._observations(y, len(table)), censored)
        return self._model.over_rows(
            table, lambda block, some: block.log_density(some), observations
        )

    def _observations(self, y: Any, rows: int) -> Observations:
        frame, fitted_names = cells.target_frame(y, rows, type(self).__name__), self.target_names_
        names = cells.names_of_targets(frame)
        is_reordered = names != fitted_names and sorted(names) == sorted(fitted_names)
        if is_reordered or len(names) != len(fitted_names):
            raise ValueError(f"y has the columns {names}, but must have {fitted_names}, in order.")
        return self._model.target.read(frame)


def _named_groups(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table.columns:
        raise ValueError(
            f"groups is {name!r}, but X has no such column. Name one of its columns, or pass each "
            "row's group."
        )
    return table[name]
