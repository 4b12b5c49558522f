"""The estimators' recipe. The default is a cross-fitted, tempered and calibrated ensemble.

docs/estimators.md lists its steps. The modules beside this one hold one each, with its reasons.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.likelihood_choice import best_by_crps, is_misshapen
from ppl_shrinkage.estimators.recipe.line import Lines
from ppl_shrinkage.estimators.recipe.members import (
    default_objective,
    sample_network,
    train_members,
    with_features,
)
from ppl_shrinkage.estimators.recipe.out_of_fold import calibrate, predict_out_of_fold
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.rounds import Round, Rounds, Trial
from ppl_shrinkage.estimators.recipe.screening import PermutationTest
from ppl_shrinkage.estimators.recipe.settings import MEMBERS
from ppl_shrinkage.estimators.splits import Folds, strata_of
from ppl_shrinkage.estimators.table_fit import MOST_ROWS_KEPT, Rows, TableFit
from ppl_shrinkage.predict.calibration.base import OutOfFold
from ppl_shrinkage.predict.model import in_order
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.predict.weights import Arrays
from ppl_shrinkage.tables.features import Features

_SCREEN_KL_WEIGHT = 0.3
# Smaller inputs need larger weights, so a prior that never shrinks weights to 0 still drops them.
_SCREEN_SCALE = 0.5
_ROWS_PER_INPUT_TO_SKIP_THE_SCREEN = 1000
_SMALL_TABLE, _MOST_RESERVED_COLUMNS = 2048, 192
_ROWS_CHECKED = 256


def fit_table(problem: Problem, seed: int) -> TableFit:
    began, rng = time.perf_counter(), np.random.default_rng(seed)
    if problem.settings.sampler is not None:
        fit = sample_network(problem, rng)
    elif problem.settings.members == 1:
        fit = _fit_one_network(problem, rng)
    else:
        fit = _fit_ensemble(problem, rng)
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

    # 1. Each member leaves out one fold.
    folds = problem.folds or _dealt_folds(problem, rng)

    # 2. A screen drops the inputs that do not help.
    reserved = _reserved_columns(problem, problem.encoder.features)
    plausible, sure = _screen(problem, folds, rng, reserved)
    reserved = _reserved_columns(problem, Features.plain(plausible), reserved)

    # 3. Rounds choose the likelihood, the features and the KL weight. A user's objective has one.
    train_round = partial(_train_round, problem, rng, reserved)
    if settings.objective is None:
        candidate, best = _best_trial(problem, folds, partial(train_round, folds), plausible, sure)
        chosen = best.features, best.round, best.start
        fit, out_of_fold = best.fit, best.out_of_fold
    else:
        candidate, chosen = problem.candidates[0], (Features.plain(plausible), Round(None), None)
        fit, out_of_fold = train_round(folds, candidate, *chosen)

    # 4. With a time split, the model is refitted on all rows at the end.
    if folds.wastes_rows:
        fit, _ = train_round(_dealt_folds(problem, rng), candidate, *chosen)
        # The scored members differed by the rows that they saw, which averaging does not remove.
        # They had fewer rows too, so a factor on their epistemic variance would not carry over.
        no_variance = 0 * out_of_fold.between_member_variance
        out_of_fold = out_of_fold._replace(
            between_member_variance=no_variance, most_weight_factor=1.0
        )

    # 5. The out-of-fold rows calibrate the predictions.
    model = replace(fit.model, calibration=calibrate(candidate.target, out_of_fold))
    stopped_early = settings.lengthens_rounds and settings.objective is None
    return replace(fit, model=model, record=replace(fit.record, stopped_early=stopped_early))


def _fit_one_network(problem: Problem, rng: np.random.Generator) -> TableFit:
    settings, rows, features = problem.settings, problem.rows, problem.encoder.features
    # A warm-up ends on the true bound, but saves units from being shrunk away before they learn.
    objective = settings.objective or default_objective(settings.network, settings.steps // 4)
    fit = train_members(
        problem,
        rng,
        candidate=problem.candidates[0],
        features=features,
        weights=rows.weights[None],
        objective=objective,
        steps=settings.steps,
        learning_rate=settings.learning_rate,
    )
    return replace(fit, rows=rows.at_most(MOST_ROWS_KEPT, rng))


def _dealt_folds(problem: Problem, rng: np.random.Generator) -> Folds:
    strata = strata_of(problem.candidates[0].target, problem.rows.y)
    return Folds.dealt(strata, max(problem.settings.members, MEMBERS), rng)


def _screen(
    problem: Problem, folds: Folds, rng: np.random.Generator, reserved: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the inputs that may help, and of those that surely do.

    The later rounds have weak priors, under which useless inputs would be memorised.
    """
    settings, columns = problem.settings, problem.encoder.feature_columns
    has_rows_enough = len(problem.rows) >= _ROWS_PER_INPUT_TO_SKIP_THE_SCREEN * len(columns)
    if settings.screen_steps is None or has_rows_enough:
        return np.arange(len(columns)), np.arange(len(columns))
    features = replace(problem.encoder.features, unit=problem.encoder.features.unit / _SCREEN_SCALE)
    # It has as many members as the default ensemble, and so shares its compiled loop.
    fit = train_members(
        problem,
        rng,
        candidate=problem.candidates[0],
        features=features,
        weights=problem.rows.weights * folds.seen[:MEMBERS],
        objective=settings.objective or default_objective(settings.network),
        steps=settings.screen_steps,
        learning_rate=settings.learning_rate,
        kl_weight=_SCREEN_KL_WEIGHT,
        reserved_columns=reserved,
    )
    rows = _scored_rows(problem.rows, folds, MEMBERS, features)
    plausible, sure = PermutationTest(fit.model, rows, columns.max() + 1).screen()
    # New groups cannot show the use of a column that names the groups.
    is_group = np.isin(columns, problem.group_columns)
    return np.flatnonzero(plausible[columns] | is_group), np.flatnonzero(sure[columns] | is_group)


def _best_trial(
    problem: Problem,
    folds: Folds,
    train_round: Callable[..., tuple[TableFit, OutOfFold]],
    plausible: np.ndarray,
    sure: np.ndarray,
) -> tuple[Candidate, Trial]:
    settings, rows, every = problem.settings, problem.rows, problem.encoder.features
    every = every.clipped(rows.x) if settings.network.hidden else every
    plain = every.take(plausible)
    ramps = _with_ramps(problem, plain)

    def rounds_of(candidate: Candidate) -> Rounds:
        return Rounds(partial(train_round, candidate), every)

    first, *others = problem.candidates
    early = [other for other in others if not other.is_last_resort]
    rivals = [(other, partial(rounds_of(other).opening, plain, ramps)) for other in early]
    chosen, opening = best_by_crps((first, rounds_of(first).opening(plain, ramps)), rivals)
    best = rounds_of(chosen).best(opening, plain, sure)

    # A mixture's narrow modes would not carry over to refitted members, or to a later period.
    late = [other for other in others if other.is_last_resort and not folds.wastes_rows]
    if chosen.margin < 0:  # Later rounds may have found less noise than a count must have.
        late.append(first._replace(margin=-chosen.margin))
    if late and is_misshapen(best):
        rivals = [(other, partial(rounds_of(other).repeat, best)) for other in late]
        chosen, best = best_by_crps((chosen, best), rivals)

    if Lines.suit(network := best.fit.model.network.network, rows, folds.seen):
        lines = Lines.of(
            replace(rows, y=chosen.y, folds=folds.scorers), folds.seen[: settings.members]
        )
        if lines.beat(best.out_of_fold):
            best = rounds_of(chosen).or_from_lines(best, lines.as_start(network))
    return chosen, best


def _train_round(
    problem: Problem,
    rng: np.random.Generator,
    reserved: int,
    folds: Folds,
    candidate: Candidate,
    features: Features,
    round_: Round,
    start: Arrays | None,
) -> tuple[TableFit, OutOfFold]:
    settings = problem.settings
    if not (settings.lengthens_rounds or start):
        round_ = Round(round_.kl_weight)
    fit = train_members(
        problem,
        rng,
        candidate=candidate,
        features=features,
        weights=problem.rows.weights * folds.seen[: settings.members],
        objective=settings.objective or default_objective(settings.network),
        steps=settings.steps * round_.steps_factor,
        learning_rate=settings.learning_rate * round_.rate_factor,
        kl_weight=round_.kl_weight,
        start=start,
        reserved_columns=reserved,
    )
    rows = _scored_rows(replace(problem.rows, y=candidate.y), folds, settings.members, features)
    return replace(fit, rows=rows), predict_out_of_fold(fit.model, rows, folds)


def _scored_rows(rows: Rows, folds: Folds, members: int, features: Features) -> Rows:
    """Return the rows that this many members leave out, with their features."""
    return with_features(replace(rows, folds=folds.scorers).take(folds.scorers < members), features)


def _with_ramps(problem: Problem, plain: Features) -> Features | None:
    settings = problem.settings
    if not settings.network.hidden:
        return None
    return plain.with_ramps(problem.rows.x, settings.most_ramps, settings.most_features)


def _reserved_columns(problem: Problem, plain: Features, at_least: int = 0) -> int:
    """On a small table, compiling for each width takes longer than training at the widest."""
    if problem.settings.objective is not None or len(problem.rows) >= _SMALL_TABLE:
        return at_least
    widest = max(at_least, len((_with_ramps(problem, plain) or plain).sources))
    return widest if widest <= _MOST_RESERVED_COLUMNS else at_least


def _is_worse_than_a_constant(fit: TableFit) -> bool:
    target, rows = fit.model.target, cast(Rows, fit.rows)
    rows = rows.take(slice(None, None, -(-len(rows) // _ROWS_CHECKED)))
    if not isinstance(target, NumberTarget):
        return False
    blocks = fit.model.blocks_of_features(rows.x)
    (predicted,) = in_order(blocks, lambda _, predictive: (predictive.encoded.mean,))
    # Counts are the one kind of number that is not standardised.
    centre = rows.y.mean() if target.is_discrete else 0.0
    y, predicted = (
        (values - centre) / target.encoded_std for values in (rows.y.astype(float), predicted)
    )
    # The worst few rows are capped, since a wild input may rightly be given up on.
    errors = (y - predicted) ** 2
    capped = errors.clip(max=np.quantile(errors, 0.98, method="lower"))
    return bool(capped.mean() > 1.25 * max(np.mean(y**2), 1.0))
