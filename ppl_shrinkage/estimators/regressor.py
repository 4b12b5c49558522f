"""The scikit-learn regressor."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ppl_shrinkage.estimators import storage
from ppl_shrinkage.estimators.encoding import Standardiser, describe_wild_values, numeric_table
from ppl_shrinkage.estimators.predictive import Predictive
from ppl_shrinkage.estimators.recipe import DEFAULT_BATCH_SIZE, Recipe, default_steps
from ppl_shrinkage.inference.objectives import Objective
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.model.likelihoods import (
    FixedNoise,
    GaussianLikelihood,
    InputDependentNoise,
    LocationScale,
    StudentTLikelihood,
)
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.model.structures import ADD, ARD, ARDADD, Prior
from ppl_shrinkage.support.checks import check_count, check_coverage, check_instance, check_positive
from ppl_shrinkage.support.files import PathLike

_PRIORS = {"ard": ARD, "add": ADD, "ard-add": ARDADD}


class ShrinkageRegressor(RegressorMixin, BaseEstimator):
    """A Bayesian neural network for tables, with calibrated intervals and nothing to tune.

    By default it is an ensemble of tempered variational fits, calibrated on the rows that each
    member left out. That predicts well, but it is not a posterior. `members=1` gives one network
    fitted to all rows on the true bound, with no calibration.

    Inputs and targets need no scaling, and every result is in the target's original units. With
    several targets, results gain a target axis after the row axis.

    Args:
        prior: "ard", "add" or "ard-add", each with half-Cauchy scales; or any prior object, such
            as `ARDADD(InverseGamma(3, 3))` or `Dropout(BernoulliNoise(0.05))`. It applies to
            standardised data.
        hidden: The widths of the plain hidden layers.
        blocks: The number of residual blocks after them.
        activation: As for `Network`.
        likelihood: By default `GaussianLikelihood(InputDependentNoise())`, or Student-t, with a
            warning, if some targets are wild. A `FixedNoise` is in the target's original units, and
            is never calibrated away.
        objective: Such as `ShrinkageELBO(kl_weight=0.1)` or `TailAdaptive()`. By default it is
            `ShrinkageELBO`, or `MonteCarloBound` under `Dropout`, and an ensemble chooses its KL
            weight on left-out rows.
        members: The number of networks.
        steps: Gradient steps; by default 4,000 to 16,000, by the number of rows.
        batch_size: Rows a step; by default 64, or all for `ImportanceWeightedELBO`.
        learning_rate: Adam's first rate, which decays to 0.
        draws: Draws behind each prediction, shared among the members; 2 each at least.
        random_state: A seed, as elsewhere in scikit-learn.
        verbose: Whether to show a progress bar on standard error. None: only on a terminal.

    Attributes:
        n_features_in_, feature_names_in_: As elsewhere in scikit-learn.
        target_names_: The targets' names; "y0", "y1", ... if they had none.
        kl_weight_: The KL weight that the fit used.
    """

    def __init__(
        self,
        *,
        prior: str | Prior = "ard",
        hidden: Sequence[int] = (50,),
        blocks: int = 1,
        activation: str | Callable[[Any], Any] = "gelu",
        likelihood: LocationScale | None = None,
        objective: Objective | None = None,
        members: int = 8,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.01,
        draws: int = 128,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.prior = prior
        self.hidden = hidden
        self.blocks = blocks
        self.activation = activation
        self.likelihood = likelihood
        self.objective = objective
        self.members = members
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.draws = draws
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> "ShrinkageRegressor":
        """Fit `X` of shape (rows, features) to `y` of shape (rows,) or (rows, targets)."""
        x = numeric_table(X, "X")
        targets, target_names = _target_table(y, len(x))
        if len(x) < 2:
            raise ValueError("Fitting needs at least 2 rows, but X has 1 sample.")
        # Tried on a blank first: a fit that fails must leave an earlier one usable.
        validate_data(BaseEstimator(), X, skip_check_array=True)

        likelihood = self.likelihood or _default_likelihood(targets, target_names)
        x_scaling, y_scaling = Standardiser.of(x), Standardiser.of(targets)
        recipe = self._recipe(
            len(x), _standardised_likelihood(likelihood, y_scaling), targets.shape[1]
        )
        seed = check_random_state(self.random_state).randint(2**32, dtype=np.uint32)
        fit = recipe.fit(x_scaling.apply(x), y_scaling.apply(targets), np.random.default_rng(seed))

        validate_data(self, X, skip_check_array=True)
        self._fitted = storage.Fitted(fit, x_scaling, y_scaling, target_names)
        return self

    @property
    def target_names_(self) -> list[str]:
        return list(self._checked_fit().target_names)

    @property
    def kl_weight_(self) -> float:
        return self._checked_fit().fit.kl_weight

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, of shape (rows,); with `return_std`, also the total std."""
        mean, epistemic, aleatoric = self._mean_and_stds(X)
        if return_std:
            return _per_target(mean), _per_target(np.hypot(epistemic, aleatoric))
        return _per_target(mean)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The central interval for a new observation, noise included: shape (rows, 2)."""
        check_coverage(coverage)
        ends = ((1 - coverage) / 2, (1 + coverage) / 2)
        bounds = self._over_rows(X, lambda p, _: np.stack([p.quantile(q) for q in ends], axis=1))
        return _per_target(self._fitted.y_scaling.restore(bounds).swapaxes(1, 2))

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """The log density of each row's targets together, in original units: shape (rows,)."""
        standard = self._standard_targets(y, np.shape(X)[0])
        density = self._over_rows(
            X, lambda predictive, rows: predictive.log_density(standard[rows])
        )
        return density - np.log(self._fitted.y_scaling.unit).sum()

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """`epistemic_std` (the model's doubt), `aleatoric_std` (noise) and `total_std`, by row.

        The squares of the first two add up to that of the third. With several targets, the
        columns have a second level: the target's name.
        """
        _, epistemic, aleatoric = self._mean_and_stds(X)
        stds = {
            "epistemic_std": epistemic,
            "aleatoric_std": aleatoric,
            "total_std": np.hypot(epistemic, aleatoric),
        }
        names = self.target_names_
        columns = pd.MultiIndex.from_product([stds, names]) if len(names) > 1 else list(stds)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(np.hstack(list(stds.values())), index=index, columns=columns)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, without its training data. `load` restores it."""
        storage.save_regressor(path, self, self._checked_fit())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _checked_fit(self) -> storage.Fitted:
        check_is_fitted(self)
        return self._fitted

    def _recipe(self, rows: int, likelihood: LocationScale, targets: int) -> Recipe:
        steps = default_steps(rows) if self.steps is None else self.steps
        counts = {"steps": steps, "members": self.members}
        for name, count in {**counts, "draws": self.draws}.items():
            check_count(name, count)
        check_positive("learning_rate", self.learning_rate)
        if self.objective is not None:
            check_instance("objective", self.objective, Objective, "such as ShrinkageELBO()")
            self.objective.check_steps(steps)
        network = Network(
            hidden=self.hidden,
            blocks=self.blocks,
            prior=_named_prior(self.prior) if isinstance(self.prior, str) else self.prior,
            activation=self.activation,
            likelihood=likelihood,
            targets=targets,
        )
        return Recipe(
            network=network,
            objective=self.objective,
            batch_size=self._batch_size(rows),
            learning_rate=self.learning_rate,
            draws=self.draws,
            progress=self.verbose,
            **counts,
        )

    def _batch_size(self, rows: int) -> int | None:
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.objective is None or not self.objective.needs_full_batch:
            return self.batch_size or DEFAULT_BATCH_SIZE
        self.objective.check_batches((self.batch_size or rows) < rows)
        return None

    def _standard_inputs(self, X: Any) -> np.ndarray:
        scaling, x = self._checked_fit().x_scaling, numeric_table(X, "X")
        validate_data(self, X, skip_check_array=True, reset=False)
        return scaling.apply(x)

    def _standard_targets(self, y: Any, rows: int) -> np.ndarray:
        """Unlike inputs, never clipped or zeroed: a far target must get its low density."""
        scaling = self._checked_fit().y_scaling
        return (_target_table(y, rows, self.target_names_)[0] - scaling.center) / scaling.unit

    def _as_posterior(self, X: Any, y: Any) -> tuple[Posterior, tuple[np.ndarray, np.ndarray]]:
        x = self._standard_inputs(X)
        data = (x, self._standard_targets(y, len(x)))
        return self._fitted.fit.ensemble.as_posterior(*data), data

    def _mean_and_stds(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def summarise(predictive: Predictive, _: slice) -> np.ndarray:
            variances = (predictive.epistemic_variance, predictive.aleatoric_variance)
            return np.stack([predictive.mean, *np.sqrt(variances)], axis=1)

        mean, epistemic, aleatoric = self._over_rows(X, summarise).swapaxes(0, 1)
        scaling = self._fitted.y_scaling
        return scaling.restore(mean), epistemic * scaling.unit, aleatoric * scaling.unit

    def _over_rows(
        self, X: Any, summarise: Callable[[Predictive, slice], np.ndarray]
    ) -> np.ndarray:
        blocks = self._checked_fit().fit.predictive_by_block(self._standard_inputs(X))
        return np.concatenate([summarise(predictive, rows) for rows, predictive in blocks])


def _named_prior(name: str) -> Prior:
    if name not in _PRIORS:
        raise ValueError(
            f"prior must be a prior object or one of {', '.join(_PRIORS)}, but it is {name!r}."
        )
    return _PRIORS[name]()


def _default_likelihood(targets: np.ndarray, names: list[str]) -> LocationScale:
    wild = describe_wild_values(targets, names)
    if wild is None:
        return GaussianLikelihood(InputDependentNoise())
    warnings.warn(
        f"{wild} The fit uses a Student-t likelihood, so its predictions discount them. "
        "Correct any errors; if the target is just skewed, model its logarithm.",
        stacklevel=3,
    )
    return StudentTLikelihood(InputDependentNoise())


def _standardised_likelihood(given: LocationScale, y_scaling: Standardiser) -> LocationScale:
    check_instance("likelihood", given, LocationScale, "GaussianLikelihood or StudentTLikelihood")
    if not isinstance(given.noise, FixedNoise):
        return given
    scales = given.noise.per_target(len(y_scaling.unit)) / y_scaling.unit
    return replace(given, noise=FixedNoise(tuple(scales)))


def _target_table(
    y: Any, rows: int, fitted_names: list[str] | None = None
) -> tuple[np.ndarray, list[str]]:
    """`y` with shape (rows, targets), and the targets' names."""
    if y is None:
        raise ValueError("ShrinkageRegressor requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series):
        y = y.to_frame()
    elif not isinstance(y, pd.DataFrame):
        y = np.asanyarray(y)
        y = y[:, None] if y.ndim == 1 else y
    targets = numeric_table(y, "y")
    if len(targets) != rows:
        raise ValueError(f"X has {rows} rows, but y has {len(targets)}. They must match.")
    labels = getattr(y, "columns", range(targets.shape[1]))
    names = [name if isinstance(name, str) else f"y{i}" for i, name in enumerate(labels)]
    if fitted_names is not None and names != fitted_names:
        is_reordered = sorted(names) == sorted(fitted_names)
        if is_reordered or len(names) != len(fitted_names):
            raise ValueError(f"y has the columns {names}, but must have {fitted_names}, in order.")
    return targets, names


def _per_target(values: np.ndarray) -> np.ndarray:
    """Drop the target axis, the second, if there is only one target."""
    return values[:, 0] if values.shape[1] == 1 else values
