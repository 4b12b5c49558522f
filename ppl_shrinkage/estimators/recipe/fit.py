"""The estimators' recipe. The default is a cross-fitted and calibrated ensemble.

docs/estimators.md lists its steps. The modules beside this one hold one each, with its reasons.
Gradient steps and samplers need JAX, so `members.py` is imported only where they are taken.
"""

import time
import warnings
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ppl_shrinkage.estimators.recipe.fitting import Fitting
from ppl_shrinkage.estimators.recipe.laplace import Learned, learn_by_evidence
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.rounds import ROUNDS, Round, best_round
from ppl_shrinkage.estimators.recipe.settings import LAPLACE, MEMBERS, SVI
from ppl_shrinkage.estimators.splits import Folds, strata_of
from ppl_shrinkage.estimators.table_fit import MOST_ROWS_KEPT, Rows, TableFit
from ppl_shrinkage.predict.model import in_order
from ppl_shrinkage.predict.targets.numbers import NumberTarget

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
    fitting = Fitting.after(learned, problem, rng)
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
        cost_to_beat = best.cost if best else np.inf
        trained = best_round(train, fitting.features(fitting.problem), rounds, cost_to_beat)
        best = trained if best is None or trained.cost < cost_to_beat else best
    # A mixture's narrow modes would not carry over to a later period.
    if folds is scoring:
        best = fitting.or_mixture(best, folds)

    # 4. Left-out rows calibrate the predictions, and a shift makes them add up.
    return fitting.finished(best, best if folds is scoring else fitting.again(best, scoring))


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
