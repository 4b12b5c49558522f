"""The scikit-learn regressor."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin

from ppl_shrinkage.analysis.survival import concordance
from ppl_shrinkage.estimators.base import ShrinkageEstimator
from ppl_shrinkage.estimators.candidates import Candidates, TrainingTargets, is_open
from ppl_shrinkage.estimators.kept_rows import KeptRows
from ppl_shrinkage.estimators.qualifying import Qualification, qualification, with_censoring
from ppl_shrinkage.model.likelihoods.location_scale import (
    InputDependentNoise,
    LearnedNoise,
)
from ppl_shrinkage.model.likelihoods.numbers import NumberLikelihood
from ppl_shrinkage.predict.network import MOST_DRAWS
from ppl_shrinkage.predict.outputs import interval_levels
from ppl_shrinkage.predict.qualifiers import Qualifiers
from ppl_shrinkage.predict.targets.numbers import read_numbers
from ppl_shrinkage.predict.targets.positive import PositiveTarget
from ppl_shrinkage.support.checks import (
    check_count,
    check_coverage,
    check_instance,
    checked_weights,
)
from ppl_shrinkage.tables.tails import are_explained, describe_wild_values, wild_values

_MOST_SAMPLED_VALUES = 10**8


@dataclass(kw_only=True, eq=False, repr=False)
class ShrinkageRegressor(RegressorMixin, ShrinkageEstimator):
    """A Bayesian neural network for tables, with calibrated intervals and nothing to tune.

    By default it is an ensemble of small networks, fitted by maximising the evidence (the marginal
    likelihood) and calibrated on the rows that each member left out. Larger networks, trained by
    gradient descent, take their place where they predict better. That predicts well, but it is not
    a posterior. `members=1` fits one network to all the rows by variational inference, and
    `inference="mcmc"` samples its exact posterior.

    `X` needs no scaling or encoding, and its text is read as labels. `y` has shape (rows,) or
    (rows, targets). Every result is in the target's original units. With several targets, results
    gain a target axis after the rows.

        model = ShrinkageRegressor(random_state=0).fit(X, y)
        lower, upper = model.predict_interval(X_new, coverage=0.9).T

    Args:
        inference: "laplace" for the evidence alone, "svi" for gradient steps, "mcmc" for the
            sampler of `fit_mcmc`, or "nuts". By default an ensemble chooses between the first two.
            `steps`, `objective`, `batch_size` and `learning_rate` select "svi". So do residual
            blocks, several hidden layers, your own activation or noise, a prior other than plain
            `ARD`, a mixture, and over 16 classes or targets. "laplace" refuses each of those.
        prior: "ard", "add", "ard-add" or "horseshoe", each with half-Cauchy scales; "weight-ard" or
            "sparse-vd"; or any prior object, such as `Dropout(BernoulliNoise(0.05))`. It applies to
            standardised data. By default the evidence pools the columns' scales. Gradient steps
            take "ard" for one network, and `ARD(InverseGamma(3, 0.3))` for an ensemble.
        hidden: The widths of the plain hidden layers. By default there is one, of up to 32 units
            under "laplace", and otherwise of 50, or up to 96 in the ensemble of a large table.
        blocks: The number of residual blocks after them. By default 1 for gradient steps; with a
            sampler or no hidden layer 0, unless the prior scales blocks.
        activation: As for `Network`.
        likelihood: An object, or "gaussian", "student-t", "negative-binomial", "hurdle",
            "censored" or "mixture". By default an ensemble chooses by the evidence among those
            that could apply, and "continuous" leaves out those with a mass at a point. With either,
            wild targets are left out with a warning, and one network takes
            `GaussianLikelihood(InputDependentNoise())`. With "mcmc" the default noise is
            `LearnedNoise()`. Bounds and a `FixedNoise` are in the target's original units, and
            that noise is not calibrated. See the notes for when each kind is tried.
        positive: For positive, skewed targets: model the logarithm. Means, intervals and densities
            are still in the original units, and stay positive. A `FixedNoise` is then relative.
        exposure: The name or position of a column of `X`, such as the years that a policy ran. It
            is no input: the predicted count or amount is proportional to it.
        objective: Such as `ShrinkageELBO(kl_weight=0.1)` or `TailAdaptive()`. By default it is
            `ShrinkageELBO`, or `MonteCarloBound` under `Dropout`, and an ensemble chooses its KL
            weight, and whether to add ramps of the inputs, on left-out rows.
        members: The number of networks; by default 8, or 1 with a sampler. Each of 2 to 7 still
            leaves out an eighth, so calibration and relevance then use fewer rows.
        screen: Whether to drop the columns that the evidence rules out. By default an ensemble
            does.
        steps: Gradient steps of each round. By default an ensemble's first takes 250 to 500, by
            the number of rows, and each later one twice the last. One network, or a given
            `objective`, has one round, of 1,000 to 16,000. With a sampler, the length of each of 4
            chains: by default 1,250 for "mcmc", a fifth of it warm-up, and 1,000 for "nuts", half
            of it warm-up.
        batch_size: Rows a step; by default 64 to 512, or all for `ImportanceWeightedELBO`.
        learning_rate: Adam's first rate, which decays to 0; by default 0.01 to 0.03.
        draws: Draws behind each prediction, shared among the members. By default an ensemble
            propagates means and variances in their place, except under `Dropout` or with no hidden
            layer. One network takes 128, and a sampler 512. Under "laplace" they are the draws of
            the weights that give those variances: by default 64, and at most 64 a member.
        random_state: A seed, as elsewhere in scikit-learn.
        verbose: Whether to show a progress bar on standard error. None: only on a terminal.
        n_jobs: The workers that share the members or chains; -1 for one a core. They are threads,
            unless `joblib.parallel_config` names another backend. By default the evidence uses
            one core, Adam one for every four members, and a sampler one for every chain. More
            workers for Adam cost more CPU time in all, and round differently. On like processors,
            a cluster gives the same result as threads. Its workers take GPU memory as they need
            it, unless `XLA_PYTHON_CLIENT_PREALLOCATE` is set.
        cv: A scikit-learn splitter, such as `TimeSeriesSplit()`, or a number of folds. It says
            which rows the members leave out. By default the rows, or any `groups`, are split at
            random. With a time split, the members that are kept are fitted on random folds, a
            second ensemble on the split only calibrates them, and no mixture is tried. A saved
            model keeps only the splitter's description, so set `cv` again to refit it.
        monotonic_cst: The columns whose effect may only rise (1) or only fall (-1), such as
            `{"area": 1}`, or a list with an entry for each column. Each gets a curve of its own,
            so it cannot act together with another column, nor change the noise. The curve's own
            uncertainty counts as noise. Beyond the training range a number's interval goes on
            widening, unless the target piles up at a minimum or maximum.

    Attributes:
        n_features_in_, feature_names_in_: As elsewhere in scikit-learn.
        feature_importances_: Each column's relevance, scaled to sum to 1.
        target_names_: The targets' names; "y0", "y1", ... if they had none.
        inference_: The method that was used: "laplace", "svi", "mcmc" or "nuts".
        likelihood_: The one that was given or chosen, in the target's units.
        positive_: Whether that is the likelihood of the target's logarithm.
        kl_weight_: The KL weight that the fit used.
        pruned_: What `prune` removed; None for an estimator that was not pruned.

    Notes:
        The default tries "negative-binomial" for whole numbers that start at 0, 1 or 2, and
        "hurdle" where there are zeros, with a pile on them or a long tail. It tries "censored"
        where the lowest or highest value has 3% of the rows, and the logarithm where that is less
        skewed. Last it tries "mixture", if the left-out errors have the wrong shape, and keeps it
        only for a clearly better CRPS. If many targets share a value, a very narrow density there
        would inflate the score. So no component of a mixture is narrower than half the usual gap
        between values, and a Gaussian keeps the variance that rounding adds.

        Under "laplace", a member is a small hidden layer with a linear path beside it, and a
        smaller network for the noise. A column's value, its dummies and its ramps are groups of
        weights, and each group has a learned scale. Ramps rise between a column's quantiles, so
        that the network can bend sharply. The hidden layer's inputs are clipped near the ends of
        their training range, and the linear path's one range's width beyond. Members leave out
        real folds, because closed-form leave-one-out flatters scales that have seen every row.

        The fitted scales, the ensemble, the calibration and the widening of unusual rows are all
        outside Bayes' rule. So are the KL weight of the gradient steps, and their weighting of rows
        by the predicted noise. A single network does not widen its intervals with distance. It
        treats a new label as a missing value, unless the column had many rare labels, whose pooled
        effect it then gives. The modules of `estimators/recipe/` give each step's constants.
    """

    likelihood: NumberLikelihood | str | None = None
    positive: bool = False
    exposure: str | int | None = None
    _FILE_KIND = "regressor"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, censored: Any = None
    ) -> Self:
        """Fit a table `X`, an array or a DataFrame of shape (rows, columns), to its targets `y`.

        `sample_weight`, of shape (rows,), says how much each row counts against the others. Its
        overall size does not matter, and a row of weight 0 is as good as absent. A weighted row
        equals a repeated one only statistically, and an ensemble counts exact copies once.

        `groups`, of shape (rows,) or the name of a column of `X`, gives each row's customer, site
        or the like. Members then leave out whole groups, so that the intervals hold for new ones.
        It is passed to any `cv`.

        `censored`, of shape (rows,), is True where the true target lies somewhere above `y`, as
        for a machine that was still running. Predictions are of the true target.
        """
        return self.fit_prepared(self.prepare(X, y, sample_weight, groups, censored))

    @property
    def positive_(self) -> bool:
        return isinstance(self._model.target, PositiveTarget)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, of shape (rows,); with `return_std`, also the total std."""
        if return_std:
            mean, epistemic, aleatoric = self._moments(X)
            return _per_target(mean), _per_target(np.hypot(epistemic, aleatoric))
        return _per_target(self._over_rows(X, lambda block: block.mean))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The central interval for a new observation, noise included: shape (rows, 2)."""
        check_coverage(coverage)
        return self.predict_quantiles(X, interval_levels(coverage))

    def predict_quantiles(self, X: Any, quantiles: Sequence[float]) -> np.ndarray:
        """Quantiles of a new observation, such as [0.1, 0.5, 0.9]: shape (rows, quantiles)."""
        levels = np.atleast_1d(np.asarray(quantiles, float))
        if levels.ndim > 1 or levels.size == 0 or not np.all((levels > 0) & (levels < 1)):
            raise ValueError(f"quantiles must lie strictly between 0 and 1, but are {quantiles!r}.")
        return _per_target(self._over_rows(X, lambda block: block.quantiles(levels)))

    def predict_cdf(self, X: Any, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """The probability that a new observation is at most each value: shape (rows, values).

        For a time to an event, one less this is the chance of surviving past that time.
        """
        points = np.atleast_1d(np.asarray(values, float))
        if points.ndim > 1 or points.size == 0 or np.isnan(points).any():
            raise ValueError(f"values must be a number or a list of numbers, not {values!r:.80}.")
        table = self._table(X)
        if points.size * len(table) * len(self.target_names_) > _MOST_SAMPLED_VALUES:
            raise ValueError(
                f"{points.size:,} values for {len(table):,} rows are over the limit of "
                f"{_MOST_SAMPLED_VALUES:,} probabilities. Ask for fewer values or rows."
            )
        return _per_target(self._model.over_rows(table, lambda block: block.at_most(points)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> float:
        """R², or given `censored` the concordance, which a model of censored rows needs.

        That is the share of the pairs of rows whose order is known that the predicted medians put
        in that order: 0.5 by chance, and at best 1.
        """
        if censored is None:
            self._fit.check_needs_no_mask("score(X, y, censored=...)")
            return super().score(X, y, sample_weight)
        medians = self.predict_quantiles(X, [0.5])[:, 0]
        observed = with_censoring(self._observations(y, len(medians)), censored)
        weights = observed.weights
        if sample_weight is not None:
            weights = checked_weights("sample_weight", sample_weight, len(medians))
        share = concordance(
            observed.values[:, 0], ~observed.qualifiers.has_density, medians, weights
        )
        if np.isnan(share):
            raise ValueError("No row is known to outlast another, so there is no concordance.")
        return share

    def log_predictive_density(self, X: Any, y: Any, censored: Any = None) -> np.ndarray:
        """The log density of each row's targets together, in original units: shape (rows,).

        For a count, or a target on a bound of a `CensoredLikelihood`, it is a log probability.
        An impossible value is an error under a likelihood that you named. Under one that the
        default chose, it scores as the nearest possible value, less 7 + log(1 + the distance).
        For a row that `censored` marks, it is the log probability of a value above `y`.
        """
        return self._log_density(X, y, censored)

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """`epistemic_std` (the model's), `aleatoric_std` (noise) and `total_std`, by row.

        The squares of the first two add up to that of the third. With several targets, the
        columns have a second level: the target's name.
        """
        _, epistemic, aleatoric = self._moments(X)
        stds = {
            "epistemic_std": epistemic,
            "aleatoric_std": aleatoric,
            "total_std": np.hypot(epistemic, aleatoric),
        }
        names = self.target_names_
        columns = pd.MultiIndex.from_product([stds, names]) if len(names) > 1 else list(stds)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(np.hstack(list(stds.values())), index=index, columns=columns)

    def sample_functions(self, X: Any, draws: int = 100) -> np.ndarray:
        """Joint draws of the expected target at every row, without noise: shape (draws, rows).

        Draw i is the same function in every call with as many draws. The draws' spread is
        `epistemic_std`, up to Monte Carlo error, and they are proportional to any exposure. The
        limits are 100,000 draws and 10⁸ values.
        """
        check_count("draws", draws)
        table = self._table(X)
        values = draws * len(table) * len(self.target_names_)
        if draws > MOST_DRAWS or values > _MOST_SAMPLED_VALUES:
            raise ValueError(
                f"{draws:,} draws of {len(table):,} rows are over the limit of {MOST_DRAWS:,} "
                f"draws, or of {_MOST_SAMPLED_VALUES:,} values in all. Ask for fewer draws or rows."
            )
        functions = self._model.function_draws(table, draws)
        return functions[..., 0] if functions.shape[-1] == 1 else functions

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = bool(self.positive)
        return tags

    def _moments(self, X: Any) -> np.ndarray:
        """Return the mean, and the epistemic and aleatoric stds: shape (3, rows, targets)."""
        moments = self._over_rows(X, lambda block: np.stack([block.mean, *block.stds], axis=1))
        return moments.swapaxes(0, 1)

    def _qualification(
        self, X: pd.DataFrame, y: pd.DataFrame, weights: np.ndarray, censored: Any
    ) -> Qualification:
        found = qualification(X, y, weights, self.exposure, censored)
        if found.qualifiers and self.inference in ("mcmc", "nuts"):
            raise ValueError(
                f"{'censored' if self.exposure is None else 'exposure'} cannot be combined with "
                f'inference="{self.inference}". Leave that out, or use "laplace" or "svi".'
            )
        return found

    def _candidates(self, kept: KeptRows, chooses: bool) -> Candidates:
        check_instance("positive", self.positive, bool, "True or False")
        # Under input-dependent noise the chains do not agree in any reasonable time.
        noise = LearnedNoise() if self.inference == "mcmc" else InputDependentNoise()
        targets = TrainingTargets.of(kept.targets, kept.weights, noise, kept.qualifiers)
        return targets.candidates(self.likelihood, self.positive, chooses)

    def _usable_rows(self, X: pd.DataFrame, y: pd.DataFrame, qualifiers: Qualifiers) -> np.ndarray:
        """Leave out a wild target, unless the user's likelihood says what to make of it."""
        if not is_open(self.likelihood) or self.positive:
            return np.ones(len(y), bool)
        numbers = read_numbers(y)
        is_wild = np.column_stack([wild_values(column) for column in numbers.T])
        if qualifiers.exposure is not None:  # A long exposure explains a large target.
            is_wild[:, 0] &= wild_values(numbers[:, 0] / qualifiers.exposure)
        for column in is_wild.T:
            column &= column.any() and not are_explained(column, X)
        if is_wild.any():
            warnings.warn(describe_wild_values(is_wild, numbers, y), stacklevel=4)
        return is_wild.sum(axis=1) == 0


def _per_target(values: np.ndarray) -> np.ndarray:
    """Drop the target axis, the second, if there is only one target."""
    return values[:, 0] if values.shape[1] == 1 else values
