"""The estimators' recipe. The default is a cross-fitted and calibrated ensemble.

docs/estimators.md lists its steps. The modules beside this one hold one each, with its reasons.
Gradient steps and samplers need JAX, so `members.py` is imported only where they are taken.
"""

import time
import warnings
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
from ppl_shrinkage.estimators.recipe.settings import LAPLACE, MEMBERS, SVI
from ppl_shrinkage.estimators.recipe.totals import adding_up
from ppl_shrinkage.estimators.splits import Folds, strata_of
from ppl_shrinkage.estimators.table_fit import MOST_ROWS_KEPT, Rows, TableFit
from ppl_shrinkage.predict.model import FittedModel, in_order
from ppl_shrinkage.predict.targets.bounded import CensoredTarget
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.predict.targets.numbers import NumberTarget, has_known_noise
from ppl_shrinkage.tables.features import Features

# Gradient steps pay where a small hidden layer has gained this many nats over an additive model,
# since a larger one will gain more; or where a member had room for only this share of its rows.
_LEAST_HIDDEN_GAIN, _LEAST_SHARE_OF_ROWS = 90.0, 0.5
_FEWEST_ROWS_FOR_ADAM = 200
# If another fit must follow, this many members are enough to learn of the columns.
_MEMBERS_TO_LEARN_FROM = 3
_ROWS_CHECKED = 256


def fit_table(problem: Problem, seed: int) -> TableFit:
    began, rng = time.perf_counter(), np.random.default_rng(seed)
    fit = _fit_ensemble(problem, rng) if problem.settings.members > 1 else _fit_one(problem, rng)
    if _is_worse_than_a_constant(fit):
        warnings.warn(
            "The fit predicts its own training rows worse than their mean does, so do not rely "
            "on it. Train for more steps, lower the learning rate, or use a milder dropout.",
            stacklevel=4,
        )
    model = replace(fit.model, encoder=fit.model.encoder.without_unread_columns())
    return replace(
        fit, model=model, record=replace(fit.record, seconds=time.perf_counter() - began)
    )


def _fit_ensemble(problem: Problem, rng: np.random.Generator) -> TableFit:
    settings = problem.settings

    # 1. Each member leaves out one fold. A time split would waste the latest rows, so there the
    # members that are kept have other folds than those that are scored.
    scoring = problem.folds or _dealt_folds(problem, rng)
    folds = _dealt_folds(problem, rng) if scoring.wastes_rows else scoring

    # 2. The evidence chooses the likelihood and the scales, and fits the members. With
    # monotone effects it first fits those, and then the members around them.
    learned = _learn(problem, folds, rng)
    fitting = _Fitting.after(learned, problem, rng)
    if learned and problem.directions.any():
        fitting = fitting.with_monotone_effects(learned.fit.model)
        learned = None if settings.method == SVI else _learn(fitting.problem, folds, rng)
    best = None
    if learned and settings.method != SVI:
        best = fitting.by_evidence(learned.fit, folds)

    # 3. Rounds of Adam follow where they may pay, and are kept if the left-out rows gain.
    if best is None or (learned and settings.method != LAPLACE and _adam_may_pay(learned)):
        rounds = (Round(None),) if settings.objective else ROUNDS
        train = partial(fitting.by_adam, folds, fitting.candidate)
        trained = best_round(train, fitting.features(fitting.problem), rounds)
        best = trained if best is None or trained.cost < best.cost else best
    # A mixture's narrow modes would not carry over to a later period.
    if folds is scoring:
        best = fitting.or_mixture(best, folds)

    # 4. Left-out rows calibrate the predictions, and a shift makes them add up.
    return fitting.finished(best, best if folds is scoring else fitting.again(best, scoring))


@dataclass(frozen=True)
class _Fitting:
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
    ) -> "_Fitting":
        is_supported = is_plausible = is_trained = np.ones(len(problem.encoder.columns), bool)
        candidate, of_evidence, finder = problem.candidates[0], problem.encoder.features, None
        if learned:
            of_evidence, effects = learned.fit.model.encoder.features, learned.effects
            finder = NoveltyFinder.of(problem, of_evidence, effects)
            candidate = learned.candidate if len(problem.candidates) > 1 else candidate
            if problem.settings.screens:
                is_supported, is_plausible = effects.is_supported, effects.is_plausible
                is_trained = effects.is_worth_training
        masks = {"is_supported": is_supported, "is_trained": is_trained}
        features = partial(for_gradient_steps, of_evidence=of_evidence, **masks)
        return cls(problem, rng, candidate, is_plausible, features, finder)

    def with_monotone_effects(self, first: FittedModel) -> "_Fitting":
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
        problem = replace(self.problem, candidates=[self.candidate])
        seen = folds.seen[: problem.settings.members]
        return self.by_evidence(learn_by_evidence(problem, seen, self.rng).fit, folds)

    def or_mixture(self, best: Scored, folds: Folds) -> Scored:
        mixture, settings = self.problem.last_resort, self.problem.settings
        is_plain = type(self.candidate.target) is NumberTarget
        if mixture and is_plain and settings.method != LAPLACE and is_misshapen(best):
            choices = self.features(self.problem), ROUNDS
            choices = ([best.features], (best.round,)) if best.round else choices
            with suppress(FloatingPointError, ValueError):  # Nobody asked for it, so it may fail.
                rival = best_round(partial(self.by_adam, folds, mixture), *choices)
                return rival if is_clearly_better(rival, best) else best
        return best

    def finished(self, best: Scored, calibrating: Scored) -> TableFit:
        problem, model, rows = self.problem, best.fit.model, cast(Rows, best.fit.rows)
        target, out_of_fold = model.target, calibrating.out_of_fold
        if has_known_noise(target.likelihood):
            calibration = target.uncalibrated()
        elif calibrating is best:
            calibration = best.calibration.for_ensemble(out_of_fold, target)
        else:
            # Those members had fewer rows, so a factor on their variance would not carry over.
            limited = out_of_fold._replace(most_weight_factor=1.0)
            calibration = target.calibration.fit(limited, target)
        model = replace(model, calibration=calibration)
        if best.round is None:
            model = reading_only(model, self.is_kept)
            inputs = problem.rows.x[problem.rows.positions.searchsorted(rows.positions)]
            rows = replace(rows, x=model.encoder.features.of(inputs))
        if self.finder:
            model = replace(model, encoder=model.encoder.with_novelty(self.finder.of_all_rows))
        if isinstance(target, NumberTarget) and target.is_chosen:
            model = adding_up(model, problem, self.candidate.target.decode(self.candidate.y))
        return replace(best.fit, model=model, rows=rows)


def _learn(problem: Problem, folds: Folds, rng: np.random.Generator) -> Learned | None:
    settings = problem.settings
    if not settings.has_evidence:
        return None
    lacks_curves = problem.directions.any() and problem.offsets is None
    members = _MEMBERS_TO_LEARN_FROM if settings.method == SVI or lacks_curves else settings.members
    candidates = [each.for_evidence() for each in problem.candidates]
    return learn_by_evidence(replace(problem, candidates=candidates), folds.seen[:members], rng)


def _adam_may_pay(learned: Learned) -> bool:
    has_rows = learned.fit.record.row_count >= _FEWEST_ROWS_FOR_ADAM
    wants_more_units = has_rows and learned.hidden_gain > _LEAST_HIDDEN_GAIN
    return wants_more_units or learned.share_of_rows < _LEAST_SHARE_OF_ROWS


def _fit_one(problem: Problem, rng: np.random.Generator) -> TableFit:
    """Fit one network to all the rows, with no calibration."""
    if problem.settings.method == LAPLACE:
        fit = learn_by_evidence(problem, np.ones((1, len(problem.rows)), bool), rng).fit
    else:
        from ppl_shrinkage.estimators.recipe.members import sample_network, train_network

        fit = (train_network if problem.settings.method == SVI else sample_network)(problem, rng)
    rows = problem.rows.at_most(MOST_ROWS_KEPT, rng)
    return replace(fit, rows=replace(rows, x=fit.model.encoder.features.of(rows.x)))


def _dealt_folds(problem: Problem, rng: np.random.Generator) -> Folds:
    strata = strata_of(problem.candidates[0].target, problem.rows.y)
    return Folds.dealt(strata, max(problem.settings.members, MEMBERS), rng)


def _is_worse_than_a_constant(fit: TableFit) -> bool:
    target, rows = fit.model.target, cast(Rows, fit.rows)
    rows = rows.take(slice(None, None, -(-len(rows) // _ROWS_CHECKED)))
    if not isinstance(target, NumberTarget) or rows.qualifiers.is_censored is not None:
        return False
    blocks = fit.model.blocks_of_features(rows.x)
    (predicted,) = in_order(blocks, lambda _, predictive: (predictive.encoded.mean,))
    predicted = rows.qualifiers.mean_factor * predicted
    # Counts are the one kind of number that is not standardised.
    centre = rows.y.mean() if target.is_discrete else 0.0
    y, predicted = (
        (values - centre) / target.encoded_std for values in (rows.y.astype(float), predicted)
    )
    # The worst few rows are capped, since a wild input may rightly be given up on.
    errors = (y - predicted) ** 2
    capped = errors.clip(max=np.quantile(errors, 0.98, method="lower"))
    return bool(capped.mean() > 1.25 * max(np.mean(y**2), 1.0))
