"""Training by variational EM: a cross-fitted, tempered ensemble, or one network on all the rows.

docs/estimators.md gives the reasons for each step.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.calibration import Twins
from ppl_shrinkage.estimators.ensemble import Ensemble, padded_width, with_inputs, with_width
from ppl_shrinkage.estimators.fit import Fit, left_out_summaries
from ppl_shrinkage.estimators.recipe.base import MOST_ROWS_KEPT, Recipe, two_keys
from ppl_shrinkage.estimators.recipe.reweighting import WeightRowsByNoise
from ppl_shrinkage.estimators.recipe.rows import Rows
from ppl_shrinkage.estimators.recipe.screening import LeftOutProbe
from ppl_shrinkage.estimators.recipe.trials import FEWEST_TRIAL_ROWS, TRIAL_FOLDS, Trial, Trials
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.record import Record
from ppl_shrinkage.inference.specs import identity_of
from ppl_shrinkage.inference.svi.noise_objectives import MonteCarloBound
from ppl_shrinkage.inference.svi.objectives import Objective, ShrinkageELBO
from ppl_shrinkage.inference.svi.optimizer import cosine_adam
from ppl_shrinkage.inference.svi.output_estimators import LocalReparametrization
from ppl_shrinkage.inference.svi.training import TrainingLoop
from ppl_shrinkage.model.likelihoods.location_scale import InputDependentNoise
from ppl_shrinkage.model.priors.dropout import Dropout
from ppl_shrinkage.tables.features import Features

# The screen has a member for each, so it shares the default ensemble's compiled loop.
FOLDS = 8
_SCREEN_KL_WEIGHT = 0.3
# Smaller inputs need larger weights, so a prior that never shrinks weights to 0 still drops them.
_SCREEN_SCALE = 0.5
_MOST_RESERVED_INPUTS = 128
_ROWS_PER_INPUT_TO_SKIP_THE_SCREEN = 1000
_MOST_BRIEF_STEPS = 4000
_MEDIUM_TABLE, _LARGE_TABLE = 4096, 32_768


def default_steps(rows: int) -> int:
    if rows < _MEDIUM_TABLE:
        return int(np.clip(20 * rows, 1000, 4000))
    return 8000 if rows < _LARGE_TABLE else 16_000


def _ramp_count(rows: int) -> int:
    return min(8, rows // 24) if rows < _MEDIUM_TABLE else 16


def _one_each(folds: int) -> np.ndarray:
    return np.arange(folds)[:, None]


@dataclass(frozen=True)
class VariationalRecipe(Recipe):
    """With no `objective`, the recipe chooses one."""

    objective: Objective | None
    members: int
    screen: bool
    steps: int
    batch_size: int | None
    learning_rate: float
    reserved_inputs: int = 0

    def _fit(self, rows: Rows, owners: np.ndarray, rng: np.random.Generator) -> Fit:
        objective = self._objective
        if self.members == 1:
            ensemble, history = self._train(rows, rows.weights[None], rng)
            departure = objective.departure(objective.default_guide(self.network))
            departure = "its rows are weighted" if np.ptp(rows.weights) > 0 else departure
            record = Record(history, 0.0, len(rows.x), departure=departure)
            return self._single(ensemble, objective.kl_weight, rows, record, rng)

        order = np.lexsort((rng.permutation(len(rows.x)), self.task.strata(rows.y)))
        rows = rows._replace(folds=np.argsort(order) % max(self.members, FOLDS))
        recipe = self._with_room_for(rows, Features.plain(np.arange(len(owners))))
        plausible, sure = recipe._screen(rows, owners, rng)
        features, tempering, trial = Features.plain(plausible), 1.0, None
        if self.objective is None and len(rows.x) >= FEWEST_TRIAL_ROWS:
            recipe = recipe._with_room_for(rows, features)
            trial = recipe._best_trial(rows, features, sure, rng)
            features, tempering = trial.features, trial.kl_weight
        rows = rows.as_features(features)
        ensemble, history = recipe._train_folds(rows, _one_each(self.members), tempering, rng)

        def summarise(rows: Rows) -> Any:
            return left_out_summaries(ensemble, self.task, rows.x, rows.folds[None])[0]

        kept = rows.in_first_folds(self.members, MOST_ROWS_KEPT, rng)
        twins = None if trial is None else Twins(summarise(trial.rows), trial.summary, self.members)
        calibration = self.task.calibrate(summarise(kept), kept, twins)
        history |= {name: tempering * history[name] for name in ("fit", "kl_weight")}
        departure = "it is an ensemble, whose members each saw only part of the rows"
        record = Record(history, 0.0, len(rows.x), departure=departure)
        kl_weight = tempering * objective.kl_weight
        return Fit(ensemble, self.task, calibration, kl_weight, features, kept, record)

    @property
    def _objective(self) -> Objective:
        if self.objective is not None:
            return self.objective
        if isinstance(self.network.prior, Dropout):
            return MonteCarloBound()
        # Warming up ends on the true bound, but saves units from being shrunk away unused.
        warmup_steps = self.steps // 4 if self.members == 1 else 0
        return ShrinkageELBO(estimator=LocalReparametrization(), warmup_steps=warmup_steps)

    def _screen(
        self, rows: Rows, owners: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the inputs that may help, and of those that surely do.

        Under a weak prior, useless ones get memorised.
        """
        has_rows_enough = len(rows.x) >= _ROWS_PER_INPUT_TO_SKIP_THE_SCREEN * len(owners)
        if not self.screen or has_rows_enough or len(owners) == 0:
            return np.arange(len(owners)), np.arange(len(owners))
        rows = rows._replace(x=_SCREEN_SCALE * rows.x)
        tempering = _SCREEN_KL_WEIGHT / self._objective.kl_weight
        ensemble, _ = self._brief()._train_folds(rows, _one_each(FOLDS), tempering, rng)
        scored = rows.in_first_folds(FOLDS, MOST_ROWS_KEPT, rng)
        probe = LeftOutProbe(ensemble, self.task, scored, owners, owners.max() + 1)
        plausible, sure = probe.screen()
        return np.flatnonzero(plausible[owners]), np.flatnonzero(sure[owners])

    def _best_trial(
        self, rows: Rows, plain: Features, sure: np.ndarray, rng: np.random.Generator
    ) -> Trial:
        def train(features: Features, left_out: np.ndarray, kl_weights: np.ndarray) -> Ensemble:
            brief = self._brief()
            return brief._train_folds(rows.as_features(features), left_out, kl_weights, rng)[0]

        folds = min(TRIAL_FOLDS, self.members)
        scored = rows.in_first_folds(folds, MOST_ROWS_KEPT, rng)
        trials = Trials(train, self.task, scored, folds, self.members)
        ramps = plain.with_ramps(rows.x, _ramp_count(len(rows.x))) if self.network.hidden else None
        return trials.best(plain, ramps, sure)

    def _with_room_for(self, rows: Rows, plain: Features) -> "VariationalRecipe":
        """On a small table, compiling for each width takes longer than training at the widest."""
        if self.objective is not None or len(rows.x) >= _MEDIUM_TABLE:
            return self
        ramps = plain.with_ramps(rows.x, _ramp_count(len(rows.x))) or plain
        widths = (self.reserved_inputs, len(plain.sources), len(ramps.sources))
        return replace(self, reserved_inputs=max(w for w in widths if w <= _MOST_RESERVED_INPUTS))

    def _brief(self) -> "VariationalRecipe":
        steps = max(1, min(self.steps // 2, _MOST_BRIEF_STEPS), self._objective.warmup_steps)
        return replace(self, steps=steps)

    def _train_folds(
        self,
        rows: Rows,
        left_out: np.ndarray,
        kl_weights: np.ndarray | float,
        rng: np.random.Generator,
    ) -> tuple[Ensemble, dict[str, np.ndarray]]:
        """`left_out` holds the folds that each member does not see, in shape (members, folds)."""
        is_seen = (rows.folds != left_out[..., None]).all(axis=1)
        # Adam ignores the scale of a loss, so dividing the rows' weights equals weighting the KL.
        # Row weights are run-time values: members can differ, and nothing is compiled again.
        return self._train(rows, rows.weights * is_seen / kl_weights, rng)

    def _train(
        self, rows: Rows, weights: np.ndarray, rng: np.random.Generator
    ) -> tuple[Ensemble, dict[str, np.ndarray]]:
        """One member for each row of `weights`, and their mean history."""
        network, objective, members = self.network, self._objective, len(weights)
        predicts_noise = isinstance(getattr(network.likelihood, "noise", None), InputDependentNoise)
        reweight = members > 1 and predicts_noise and isinstance(objective, ShrinkageELBO)
        guide = objective.default_guide(WeightRowsByNoise(network) if reweight else network)
        width = padded_width(network, members, rows.x, self.reserved_inputs)
        inputs = Inputs.of((with_width(rows.x, width), rows.y))
        optimizer = cosine_adam(self.learning_rate)
        identity = identity_of(network, objective, self.learning_rate)
        loop = TrainingLoop(guide, objective, optimizer, inputs, weights, self.batch_size, identity)
        training_key, key_data = two_keys(rng)
        params, history = loop.run(training_key, self.steps, self.progress)
        draws = max(2, -(-self.draws // members))
        history = {
            name: value.reshape(self.steps, -1).mean(axis=1) for name, value in history.items()
        }
        params = with_inputs(params, rows.x.shape[1])
        return Ensemble(network, params, key_data, draws, False, self.reserved_inputs), history
