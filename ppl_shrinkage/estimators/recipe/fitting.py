"""The steps of an ensemble's fit that follow the evidence. `fit.py` takes them in order."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.column_effects import NoveltyFinder
from ppl_shrinkage.estimators.recipe.features import for_gradient_steps
from ppl_shrinkage.estimators.recipe.laplace import Learned, learn_by_evidence
from ppl_shrinkage.estimators.recipe.laplace_network import reading_only
from ppl_shrinkage.estimators.recipe.likelihood_choice import is_clearly_better, is_misshapen
from ppl_shrinkage.estimators.recipe.monotone import with_curves
from ppl_shrinkage.estimators.recipe.out_of_fold import scored
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.rounds import ROUNDS, Round, Scored, best_round
from ppl_shrinkage.estimators.recipe.settings import LAPLACE
from ppl_shrinkage.estimators.recipe.totals import adding_up
from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.targets.bounded import CensoredTarget
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.predict.targets.numbers import NumberTarget, has_known_noise
from ppl_shrinkage.tables.features import Features
from ppl_shrinkage.tables.serial_numbers import are_serial_numbers


@dataclass(frozen=True)
class Fitting:
    """What the later steps share: the problem, and what the evidence found."""

    problem: Problem
    rng: np.random.Generator
    candidate: Candidate
    #: The columns that the evidence keeps, and the features that gradient steps choose from.
    is_kept: np.ndarray
    features: Callable[[Problem], list[Features]]
    finder: NoveltyFinder | None

    @classmethod
    def after(
        cls, learned: Learned | None, problem: Problem, rng: np.random.Generator
    ) -> "Fitting":
        is_supported = is_plausible = is_trained = np.ones(len(problem.encoder.columns), bool)
        candidate, of_evidence, finder = problem.candidates[0], problem.encoder.features, None
        if learned:
            of_evidence, effects = learned.fit.model.encoder.features, learned.effects
            finder = NoveltyFinder.of(problem, of_evidence, effects)
            candidate = learned.candidate if len(problem.candidates) > 1 else candidate
            if problem.settings.screens:
                is_supported = effects.is_supported
                # Every new row has a new serial number, so a doubt about it would widen them all.
                may_matter = is_supported | ~are_serial_numbers(problem.measures)
                is_plausible = effects.is_plausible & may_matter
                is_trained = effects.is_worth_training & may_matter
        features = partial(
            for_gradient_steps,
            of_evidence=of_evidence,
            is_supported=is_supported,
            is_trained=is_trained,
        )
        return cls(problem, rng, candidate, is_plausible, features, finder)

    def with_monotone_effects(self, first: FittedModel) -> "Fitting":
        problem = replace(self.problem, candidates=[self.candidate], last_resort=None)
        finder = cast(NoveltyFinder, self.finder)
        # A wider predictive has another mean here, so a far row could move the wrong way.
        if isinstance(self.candidate.target, ClassTarget | CensoredTarget):
            finder = finder.without_distances(problem.directions != 0)
        return replace(self, problem=with_curves(problem, first), finder=finder)

    def by_evidence(self, fit: TableFit, folds: Folds) -> Scored:
        return scored(fit, self.problem, self.candidate, folds, self.finder)

    def by_adam(
        self, folds: Folds, candidate: Candidate, features: Features, round_: Round
    ) -> Scored:
        from ppl_shrinkage.estimators.recipe.members import train_round

        fit = train_round(self.problem, self.rng, candidate, features, folds, round_)
        return scored(fit, self.problem, candidate, folds, self.finder)._replace(round=round_)

    def again(self, best: Scored, folds: Folds) -> Scored:
        """Fit as `best` was fitted, on other folds."""
        if best.round:
            return self.by_adam(folds, self.candidate, best.features, best.round)
        problem = replace(self.problem, candidates=[self.candidate.for_evidence()])
        seen = folds.seen[: problem.settings.members]
        return self.by_evidence(learn_by_evidence(problem, seen, self.rng).fit, folds)

    def or_mixture(self, best: Scored, folds: Folds) -> Scored:
        mixture, settings = self.problem.last_resort, self.problem.settings
        is_plain = type(self.candidate.target) is NumberTarget
        if mixture and is_plain and settings.method != LAPLACE and is_misshapen(best):
            features = [best.features] if best.round else self.features(self.problem)
            rounds = (best.round,) if best.round else ROUNDS
            with suppress(FloatingPointError, ValueError):  # Nobody asked for it, so it may fail.
                rival = best_round(partial(self.by_adam, folds, mixture), features, rounds)
                return rival if is_clearly_better(rival, best) else best
        return best

    def finished(self, best: Scored, calibrating: Scored) -> TableFit:
        problem, model, rows = self.problem, best.fit.model, cast(Rows, best.fit.rows)
        target, out_of_fold = model.target, calibrating.out_of_fold
        if has_known_noise(target.likelihood):
            calibration = target.uncalibrated()
        else:
            calibration = calibrating.calibration.for_ensemble(out_of_fold, target)
        model = replace(model, calibration=calibration)
        if best.round is None:
            model = reading_only(model, self.is_kept)
            inputs = problem.rows.x[problem.rows.positions.searchsorted(rows.positions)]
            rows = replace(rows, x=model.encoder.features.of(inputs))
        if self.finder:
            model = replace(model, encoder=model.encoder.with_novelty(self.finder.of_all_rows))
        if problem.settings.adds_up:
            model = adding_up(model, problem, self.candidate.target.decode(self.candidate.y))
        return replace(best.fit, model=model, rows=rows)
