"""The default: a cross-fitted, tempered and calibrated ensemble.

docs/estimators.md lists its steps. The modules beside this one hold one each, with its reasons.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.choosing import best_by_crps, is_misshapen
from ppl_shrinkage.estimators.recipe.effort import effort_in_rounds
from ppl_shrinkage.estimators.recipe.folds import cross_fit, left_out
from ppl_shrinkage.estimators.recipe.line import Lines
from ppl_shrinkage.estimators.recipe.members import MemberRecipe
from ppl_shrinkage.estimators.recipe.rounds import Round, Rounds, Trial
from ppl_shrinkage.estimators.recipe.screening import LeftOutProbe
from ppl_shrinkage.estimators.recipe.split import RowsByMember
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import Candidate, LeftOut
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
    #: The ways to model the target, of which the first is `target`.
    candidates: list[Candidate]
    #: None to deal the rows into folds.
    split: RowsByMember | None
    #: The positions of the columns that name each row's group. New groups cannot show their use.
    group_columns: list[int]

    def _fit(self, rows: Rows, rng: np.random.Generator) -> Predictor:
        folded, seen = self.in_folds(rows, rng)
        recipe = self.with_room_for(folded, self.encoder.features)
        plausible, sure = recipe.screened(folded, seen[:FOLDS], rng)
        recipe = recipe.with_room_for(folded, Features.plain(plausible))
        if self.objective is None:
            candidate, best = recipe.best_trial(folded, seen, plausible, sure, rng)
            how = best.features, best.round, best.start
            predictor, scored = best.predictor, best.left_out
        else:
            candidate, how = self.candidates[0], (Features.plain(plausible), Round(1.0), None)
            predictor, scored = recipe.train_round(candidate, folded, seen, rng, *how)
        if self.split and self.split.wastes_rows:
            # Those members differed by the rows they saw, and not by luck that averaging removes.
            # They had fewer rows too, so a factor on their doubt would not carry over.
            scored = scored._replace(luck=0 * scored.luck, most_weight_factor=1.0)
            dealing = replace(recipe, split=None)
            folded, seen = dealing.in_folds(rows, rng)
            predictor, _ = dealing.train_round(candidate, folded, seen, rng, *how)
        predictor = _with_record(predictor, stopped_early=self.lengthens and not self.objective)
        return replace(predictor, calibration=predictor.target.calibrate(scored))

    def in_folds(self, rows: Rows, rng: np.random.Generator) -> tuple[Rows, np.ndarray]:
        if self.split:
            return rows._replace(folds=self.split.folds), self.split.seen
        return cross_fit(rows, self.target.strata(rows.y), max(self.members, FOLDS), rng)

    def best_trial(
        self,
        rows: Rows,
        seen: np.ndarray,
        plausible: np.ndarray,
        sure: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Candidate, Trial]:
        every = self.encoder.features
        every = every.fenced(rows.x) if self.network.hidden else every
        plain = every.take(plausible)
        ramps = self.with_ramps(rows, plain)

        def rounds_of(candidate: Candidate) -> Rounds:
            return Rounds(partial(self.train_round, candidate, rows, seen, rng), every)

        first, *others = self.candidates
        early = [
            (own, partial(rounds_of(own).opening, plain, ramps))
            for own in others
            if not own.is_last_resort
        ]
        chosen, opening = best_by_crps((first, rounds_of(first).opening(plain, ramps)), early)
        best = rounds_of(chosen).best(opening, plain, sure)
        # A mixture's narrow modes would not carry over to other members, or to a later period.
        retrains = self.split and self.split.wastes_rows
        late = [own for own in others if own.is_last_resort and not retrains]
        if chosen.margin < 0:  # Later rounds may have found less noise than a count must have.
            late.append(first._replace(margin=-chosen.margin))
        if late and is_misshapen(best):
            rivals = [(own, partial(rounds_of(own).repeat, best)) for own in late]
            chosen, best = best_by_crps((chosen, best), rivals)
        if Lines.suit(network := best.predictor.posterior.model, rows, seen):
            lines = Lines.of(rows._replace(y=chosen.y), seen[: self.members])
            if lines.beat(best.left_out):
                best = rounds_of(chosen).or_from_lines(best, lines.as_start(network))
        return chosen, best

    def train_round(
        self,
        candidate: Candidate,
        rows: Rows,
        seen: np.ndarray,
        rng: np.random.Generator,
        features: Features,
        round_: Round,
        start: Arrays | None,
    ) -> tuple[Predictor, LeftOut]:
        network = replace(self.network, likelihood=candidate.target.likelihood)
        encoder = replace(self.encoder, features=features)
        own = replace(self, network=network, encoder=encoder, target=candidate.target, start=start)
        if self.lengthens or start:
            own = replace(own, steps=self.steps * round_.length, pace=round_.pace)
        rows = rows._replace(y=candidate.y)
        predictor = own.train_folds(rows, seen[: self.members], round_.kl_weight, rng)
        return predictor, left_out(predictor, self.split)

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
        features = replace(self.encoder.features, unit=self.encoder.features.unit / _SCREEN_SCALE)
        brief = replace(
            self, steps=self.screen_steps, encoder=replace(self.encoder, features=features)
        )
        predictor = brief.train_folds(rows, seen, tempering, rng)
        plausible, sure = LeftOutProbe(predictor, owners, owners.max() + 1).screen()
        is_group = np.isin(owners, self.group_columns)
        return np.flatnonzero(plausible[owners] | is_group), np.flatnonzero(sure[owners] | is_group)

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
        return _as_tempered(predictor, tempering).with_rows(
            predictor.rows.take(rows.folds < len(seen))
        )


def _as_tempered(predictor: Predictor, tempering: float) -> Predictor:
    """With the record of a fit whose KL was weighted, and not its rows."""
    record = predictor.posterior.record
    history = record.history | {k: tempering * record.history[k] for k in ("fit", "kl_weight")}
    return _with_record(predictor, history=history, kl_weight=tempering * record.kl_weight)


def _with_record(predictor: Predictor, **changes: Any) -> Predictor:
    record = replace(predictor.posterior.record, **changes)
    return replace(predictor, posterior=replace(predictor.posterior, record=record))
