"""The default: a cross-fitted, tempered and calibrated ensemble.

docs/estimators.md gives the reasons for each step.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.effort import effort_in_rounds
from ppl_shrinkage.estimators.recipe.folds import cross_fit, left_out
from ppl_shrinkage.estimators.recipe.line import Lines
from ppl_shrinkage.estimators.recipe.members import MemberRecipe
from ppl_shrinkage.estimators.recipe.rounds import Round, Rounds
from ppl_shrinkage.estimators.recipe.screening import LeftOutProbe
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.tables.features import Features

# The screen has a member for each, so it shares the default ensemble's compiled loop.
FOLDS = 8
_SCREEN_KL_WEIGHT = 0.3
# Smaller inputs need larger weights, so a prior that never shrinks weights to 0 still drops them.
_SCREEN_SCALE = 0.5
_ROWS_PER_INPUT_TO_SKIP_THE_SCREEN = 1000
_SMALL_TABLE, _MOST_RESERVED_INPUTS = 2048, 192


@dataclass(frozen=True)
class EnsembleRecipe(MemberRecipe):
    members: int
    #: None for no screen.
    screen_steps: int | None
    #: Whether later rounds take more and smaller steps than the first.
    lengthens: bool

    def _fit(self, rows: Rows, rng: np.random.Generator) -> Predictor:
        rows, seen = cross_fit(rows, self.target.strata(rows.y), max(self.members, FOLDS), rng)
        recipe = self.with_room_for(rows, self.encoder.features)
        plausible, sure = recipe.screened(rows, seen[:FOLDS], rng)
        plain = Features.plain(plausible)
        recipe, seen = recipe.with_room_for(rows, plain), seen[: self.members]

        def train(features: Features, round_: Round, start: Arrays | None = None) -> Predictor:
            encoder = replace(self.encoder, features=features)
            own = replace(recipe, encoder=encoder, start=start)
            if self.lengthens or start:
                own = replace(own, steps=self.steps * round_.length, pace=round_.pace)
            return own.train_folds(rows.as_features(features), seen, round_.kl_weight, rng)

        if self.objective is not None:
            predictor = train(plain, Round(kl_weight=1.0))
            scored = left_out(predictor)
        else:
            every = self.encoder.features
            every = every.fenced(rows.x) if self.network.hidden else every
            plain, rounds = every.take(plausible), Rounds(train, every)
            best = rounds.best(plain, self.with_ramps(rows, plain), sure)
            lines = Lines.of(rows, seen) if Lines.suit(self.network, rows) else None
            if lines and lines.beat(best.left_out):
                best = rounds.or_from_lines(best, lines.as_start(self.network))
            predictor = _with_record(best.predictor, stopped_early=self.lengthens)
            scored = best.left_out
        return replace(predictor, calibration=self.target.calibrate(scored))

    def screened(
        self, rows: Rows, seen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the inputs that may help, and of those that surely do.

        Under a weak prior, useless ones get memorised.
        """
        owners = self.encoder.owners
        has_rows_enough = len(rows.x) >= _ROWS_PER_INPUT_TO_SKIP_THE_SCREEN * len(owners)
        if self.screen_steps is None or has_rows_enough:
            return np.arange(len(owners)), np.arange(len(owners))
        tempering = _SCREEN_KL_WEIGHT / self.chosen_objective().kl_weight
        predictor = replace(self, steps=self.screen_steps).train_folds(
            rows._replace(x=_SCREEN_SCALE * rows.x), seen, tempering, rng
        )
        plausible, sure = LeftOutProbe(predictor, owners, owners.max() + 1).screen()
        return np.flatnonzero(plausible[owners]), np.flatnonzero(sure[owners])

    def with_ramps(self, rows: Rows, plain: Features) -> Features | None:
        effort = effort_in_rounds(len(rows.x))
        is_linear = not self.network.hidden
        return None if is_linear else plain.with_ramps(rows.x, effort.ramps, effort.features)

    def with_room_for(self, rows: Rows, plain: Features) -> Self:
        """On a small table, compiling for each width takes longer than training at the widest."""
        if self.objective is not None or len(rows.x) >= _SMALL_TABLE:
            return self
        widest = max(self.reserved_inputs, len((self.with_ramps(rows, plain) or plain).sources))
        return replace(self, reserved_inputs=widest) if widest <= _MOST_RESERVED_INPUTS else self

    def train_folds(
        self, rows: Rows, seen: np.ndarray, tempering: float, rng: np.random.Generator
    ) -> Predictor:
        """Members that hold the rows which they left out."""
        # Adam ignores the scale of a loss, so dividing the rows' weights equals weighting the KL.
        # Row weights are run-time values, so nothing is compiled again.
        predictor = self.train(rows, rows.weights * seen / tempering, rng)
        return _as_tempered(predictor, tempering).with_rows(rows.take(rows.folds < len(seen)))


def _as_tempered(predictor: Predictor, tempering: float) -> Predictor:
    """With the record of a fit whose KL was weighted, and not its rows."""
    record = predictor.posterior.record
    history = record.history | {k: tempering * record.history[k] for k in ("fit", "kl_weight")}
    return _with_record(predictor, history=history, kl_weight=tempering * record.kl_weight)


def _with_record(predictor: Predictor, **changes: Any) -> Predictor:
    record = replace(predictor.posterior.record, **changes)
    return replace(predictor, posterior=replace(predictor.posterior, record=record))
