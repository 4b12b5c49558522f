"""How the estimators train: a cross-fitted, tempered ensemble, or one network on the true bound.

docs/regressor.md gives the reasons for each step.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from ppl_shrinkage.estimators.calibration import Calibration, Moments
from ppl_shrinkage.estimators.ensemble import Ensemble
from ppl_shrinkage.estimators.predictive import Predictive
from ppl_shrinkage.estimators.reweighting import WeightRowsByNoise
from ppl_shrinkage.inference.guide import Model
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.noise_objectives import MonteCarloBound
from ppl_shrinkage.inference.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.optimizer import cosine_adam
from ppl_shrinkage.inference.output_estimators import LocalReparametrization
from ppl_shrinkage.inference.training import TrainingLoop
from ppl_shrinkage.model.dropout import Dropout
from ppl_shrinkage.model.likelihoods import FixedNoise, InputDependentNoise, LocationScale
from ppl_shrinkage.model.network import Network

DEFAULT_BATCH_SIZE = 64
# Two trial members for each weight make 8, so the trial shares the ensemble's compiled loop.
_TRIAL_KL_WEIGHTS = (1.0, 0.3, 0.1, 0.03)
_TRIAL_FOLDS = 2
_FEWEST_FOLDS = 8
# From this many rows the data outweigh any of those KL weights, and a trial is wasted time.
_LARGE_TABLE = 32_768
_LARGE_TABLE_KL_WEIGHT = 0.1
_MOST_ROWS_SCORED = 8192
_ROWS_CHECKED = 256
_WORST_ERROR_RATIO = 1.25


def default_steps(rows: int) -> int:
    """Few values, since each is compiled separately."""
    return 4000 if rows < 4096 else 8000 if rows < _LARGE_TABLE else 16_000


@dataclass(frozen=True)
class Fit:
    ensemble: Ensemble
    calibration: Calibration | None
    kl_weight: float

    def predictive_by_block(self, x: np.ndarray) -> Iterator[tuple[slice, Predictive]]:
        df = _likelihood(self.ensemble.network).degrees_of_freedom
        for rows, draws in self.ensemble.draws_by_block(x):
            if self.calibration is None:
                yield rows, Predictive.of_draws(draws, df)
            else:
                yield rows, self.calibration.predictive(Moments.of(draws))


@dataclass(frozen=True)
class Recipe:
    """Settings for standardised data. With no `objective`, the recipe chooses one."""

    network: Network
    objective: Objective | None
    members: int
    steps: int
    batch_size: int | None
    learning_rate: float
    draws: int
    progress: bool | None

    def fit(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        """`x` has shape (rows, features), and `y` has shape (rows, targets)."""
        fit = self._fit(x, y, rng)
        _warn_if_worse_than_the_mean(fit, x, y)
        return fit

    def _fit(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        if self.members == 1:
            # Warming up ends on the true bound, but saves units from being shrunk away unused.
            objective = self.objective or self._default_objective(warmup_steps=self.steps // 4)
            ensemble = self._train(self.network, objective, x, y, np.ones((1, len(x))), rng)
            return Fit(ensemble, None, objective.kl_weight)

        objective = self.objective or self._default_objective()
        folds = rng.permutation(len(x)) % max(self.members, _FEWEST_FOLDS)
        tempering = 1.0 if self.objective else self._choose_kl_weight(objective, x, y, folds, rng)
        left_out = np.arange(self.members)
        ensemble = self._train_folds(objective, x, y, folds, left_out, tempering, rng)
        calibration = None
        if not isinstance(_likelihood(self.network).noise, FixedNoise):
            rows = _rows_to_score(folds, self.members, rng)
            calibration = Calibration.fit(
                _left_out_moments(ensemble, x[rows], folds[rows]), y[rows]
            )
        return Fit(ensemble, calibration, tempering * objective.kl_weight)

    def _default_objective(self, warmup_steps: int = 0) -> Objective:
        if isinstance(self.network.prior, Dropout):
            return MonteCarloBound()
        return ShrinkageELBO(estimator=LocalReparametrization(), warmup_steps=warmup_steps)

    def _choose_kl_weight(
        self,
        objective: Objective,
        x: np.ndarray,
        y: np.ndarray,
        folds: np.ndarray,
        rng: np.random.Generator,
    ) -> float:
        """Clean tables want a weak prior and noisy ones the true bound, so try a few."""
        if len(x) >= _LARGE_TABLE:
            return _LARGE_TABLE_KL_WEIGHT
        left_out = np.tile(np.arange(_TRIAL_FOLDS), len(_TRIAL_KL_WEIGHTS))
        kl_weights = np.repeat(_TRIAL_KL_WEIGHTS, _TRIAL_FOLDS)[:, None]
        trial = self._train_folds(objective, x, y, folds, left_out, kl_weights, rng)
        rows = _rows_to_score(folds, _TRIAL_FOLDS, rng)

        def cost(candidate: int) -> float:
            moments = _left_out_moments(trial, x[rows], candidate * _TRIAL_FOLDS + folds[rows])
            # The other members have other KL weights, so their disagreement means nothing here.
            moments = moments._replace(disagreement=np.zeros_like(moments.mean))
            density = Calibration.fit(moments, y[rows]).predictive(moments).log_density(y[rows])
            log_rmse = 0.5 * np.log(np.mean((y[rows] - moments.mean) ** 2, axis=0) + 1e-30)
            return log_rmse.sum() - density.mean()

        return _TRIAL_KL_WEIGHTS[min(range(len(_TRIAL_KL_WEIGHTS)), key=cost)]

    def _train_folds(
        self,
        objective: Objective,
        x: np.ndarray,
        y: np.ndarray,
        folds: np.ndarray,
        left_out: np.ndarray,
        kl_weights: np.ndarray | float,
        rng: np.random.Generator,
    ) -> Ensemble:
        # Adam ignores the scale of a loss, so dividing the rows' weights equals weighting the KL.
        # Row weights are run-time values: members can differ, and nothing is compiled again.
        weights = (folds != left_out[:, None]) / kl_weights
        predicts_noise = isinstance(_likelihood(self.network).noise, InputDependentNoise)
        reweight = predicts_noise and isinstance(objective, ShrinkageELBO)
        model = WeightRowsByNoise(self.network) if reweight else self.network
        return self._train(model, objective, x, y, weights, rng)

    def _train(
        self,
        model: Model,
        objective: Objective,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Ensemble:
        optimizer = cosine_adam(self.learning_rate, self.steps)
        inputs = Inputs.of((x, y))
        guide = objective.default_guide(model)
        loop = TrainingLoop(guide, objective, optimizer, inputs, weights, self.batch_size)
        training_words, drawing_words = rng.integers(2**32, size=(2, 2), dtype=np.uint32)
        params = loop.run(training_words, self.steps, self.progress).params
        return Ensemble(self.network, params, drawing_words, max(2, -(-self.draws // len(weights))))


def _warn_if_worse_than_the_mean(fit: Fit, x: np.ndarray, y: np.ndarray) -> None:
    spread_out = slice(None, None, -(-len(x) // _ROWS_CHECKED))
    x, y = x[spread_out], y[spread_out].astype(float)
    means = np.concatenate([predictive.mean for _, predictive in fit.predictive_by_block(x)])
    # The worst few rows are capped: a wild input may rightly be given up on.
    errors = (y - means) ** 2
    if np.mean(
        errors.clip(max=np.quantile(errors, 0.98, method="lower"))
    ) > _WORST_ERROR_RATIO * max(np.mean(y**2), 1.0):
        warnings.warn(
            "The fit predicts its own training rows worse than their mean does, so do not rely on "
            "it. Train for more steps, lower the learning rate, or use a milder dropout noise.",
            stacklevel=4,
        )


def _likelihood(network: Network) -> LocationScale:
    return cast(LocationScale, network.likelihood)


def _rows_to_score(folds: np.ndarray, folds_left_out: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(np.flatnonzero(folds < folds_left_out))[:_MOST_ROWS_SCORED]


def _left_out_moments(ensemble: Ensemble, x: np.ndarray, member: np.ndarray) -> Moments:
    blocks = [Moments.left_out(draws, member[rows]) for rows, draws in ensemble.draws_by_block(x)]
    return Moments(*map(np.concatenate, zip(*blocks, strict=True)))
