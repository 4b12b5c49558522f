"""The default: a cross-fitted, tempered and calibrated ensemble.

docs/estimators.md gives the reasons for each step.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.base import MOST_ROWS_KEPT
from ppl_shrinkage.estimators.recipe.folds import DealtSplit, Folds, left_out_summaries
from ppl_shrinkage.estimators.recipe.members import MemberRecipe
from ppl_shrinkage.estimators.recipe.screening import LeftOutProbe
from ppl_shrinkage.estimators.recipe.trials import FEWEST_TRIAL_ROWS, TRIAL_FOLDS, Trial, Trials
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import SeparateFits, Summary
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


@dataclass(frozen=True)
class EnsembleRecipe(MemberRecipe):
    members: int
    screen: bool

    def _fit(self, rows: Rows, rng: np.random.Generator) -> Predictor:
        splitter = DealtSplit(max(self.members, FOLDS), rng)
        seen, left_out = Folds.of(splitter, rows.x, self.target.strata(rows.y))
        rows = rows._replace(folds=left_out.argmax(axis=0))
        recipe = self.with_room_for(rows, self.encoder.features)
        plausible, sure = recipe.screened(rows, seen, rng)
        features, tempering, trial = Features.plain(plausible), 1.0, None
        if self.objective is None and len(rows.x) >= FEWEST_TRIAL_ROWS:
            recipe = recipe.with_room_for(rows, features)
            trial = recipe.best_trial(rows, seen, features, sure, rng)
            features, tempering = trial.features, trial.kl_weight
        recipe = replace(recipe, encoder=replace(self.encoder, features=features))
        rows = rows.as_features(features)
        predictor = recipe.train_folds(rows, seen[: self.members], tempering, rng)
        predictor = predictor.with_rows(rows.in_first_folds(self.members, MOST_ROWS_KEPT, rng))
        return _calibrated(_as_tempered(predictor, tempering), trial)

    def screened(
        self, rows: Rows, seen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the inputs that may help, and of those that surely do.

        Under a weak prior, useless ones get memorised.
        """
        owners = self.encoder.owners
        has_rows_enough = len(rows.x) >= _ROWS_PER_INPUT_TO_SKIP_THE_SCREEN * len(owners)
        if not self.screen or has_rows_enough or len(owners) == 0:
            return np.arange(len(owners)), np.arange(len(owners))
        rows = rows._replace(x=_SCREEN_SCALE * rows.x)
        tempering = _SCREEN_KL_WEIGHT / self.chosen_objective().kl_weight
        predictor = self._brief().train_folds(rows, seen[:FOLDS], tempering, rng)
        predictor = predictor.with_rows(rows.in_first_folds(FOLDS, MOST_ROWS_KEPT, rng))
        plausible, sure = LeftOutProbe(predictor, owners, owners.max() + 1).screen()
        return np.flatnonzero(plausible[owners]), np.flatnonzero(sure[owners])

    def best_trial(
        self,
        rows: Rows,
        seen: np.ndarray,
        plain: Features,
        sure: np.ndarray,
        rng: np.random.Generator,
    ) -> Trial:
        def train(features: Features, seen: np.ndarray, kl_weights: np.ndarray) -> Predictor:
            return self._brief().train_folds(rows.as_features(features), seen, kl_weights, rng)

        folds = min(TRIAL_FOLDS, self.members)
        scored = rows.in_first_folds(folds, MOST_ROWS_KEPT, rng)
        ramps = plain.with_ramps(rows.x, _ramp_count(len(rows.x))) if self.network.hidden else None
        return Trials(train, scored, seen[:folds], self.members).best(plain, ramps, sure)

    def with_room_for(self, rows: Rows, plain: Features) -> Self:
        """On a small table, compiling for each width takes longer than training at the widest."""
        if self.objective is not None or len(rows.x) >= _MEDIUM_TABLE:
            return self
        ramps = plain.with_ramps(rows.x, _ramp_count(len(rows.x))) or plain
        widths = (self.reserved_inputs, len(plain.sources), len(ramps.sources))
        return replace(self, reserved_inputs=max(w for w in widths if w <= _MOST_RESERVED_INPUTS))

    def train_folds(
        self, rows: Rows, seen: np.ndarray, kl_weights: np.ndarray | float, rng: np.random.Generator
    ) -> Predictor:
        # Adam ignores the scale of a loss, so dividing the rows' weights equals weighting the KL.
        # Row weights are run-time values: members can differ, and nothing is compiled again.
        return self.train(rows, rows.weights * seen / kl_weights, rng)

    def _brief(self) -> Self:
        warmup_steps = self.chosen_objective().warmup_steps
        return replace(self, steps=max(1, min(self.steps // 2, _MOST_BRIEF_STEPS), warmup_steps))


def _as_tempered(predictor: Predictor, tempering: float) -> Predictor:
    """With the record of a fit whose KL was weighted, and not its rows."""
    record = predictor.posterior.record
    history = record.history | {k: tempering * record.history[k] for k in ("fit", "kl_weight")}
    record = replace(record, history=history, kl_weight=tempering * record.kl_weight)
    return replace(predictor, posterior=replace(predictor.posterior, record=record))


def _calibrated(predictor: Predictor, trial: Trial | None) -> Predictor:
    def summary(rows: Rows) -> Summary:
        return left_out_summaries(predictor, rows.x, rows.folds[None])[0]

    rows, members = predictor.rows, predictor.posterior.members
    fits = None if trial is None else SeparateFits(summary(trial.rows), trial.summary, members)
    calibration = predictor.target.calibrate(summary(rows), rows.y, rows.weights, fits)
    return replace(predictor, calibration=calibration)
