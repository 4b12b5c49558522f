"""What an ensemble's members predict for the rows that they left out, and what follows from it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.candidates import Candidate
from ppl_shrinkage.estimators.recipe.column_effects import NoveltyFinder
from ppl_shrinkage.estimators.recipe.problem import Problem
from ppl_shrinkage.estimators.recipe.rounds import Scored
from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.estimators.table_fit import Rows, TableFit
from ppl_shrinkage.model.likelihoods.classes import CategoricalLikelihood
from ppl_shrinkage.predict.calibration.base import OutOfFold
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import Parameters, first_parameter
from ppl_shrinkage.support.arrays import log_softmax

# On a dozen tables, the variance between members on new rows lay this far between its two bounds.
_SHARE_OF_UPPER_BOUND = 0.25


def scored(
    fit: TableFit,
    problem: Problem,
    candidate: Candidate,
    folds: Folds,
    finder: NoveltyFinder | None,
) -> Scored:
    """Give the fit its left-out rows, and predict each by the member that is scored on it."""
    model, target = fit.model, fit.model.target
    left_out = np.flatnonzero(folds.scorers < model.network.members)
    rows = replace(problem.rows, y=candidate.y, folds=folds.scorers).take(left_out)
    rows = replace(rows, x=model.encoder.features.of(rows.x))
    x, novelty = rows.x, np.zeros((len(rows), len(target.names)))
    if finder and folds.is_users:
        x, novelty = _as_new_rows(model, rows, problem.measures[:, left_out], folds, finder)
    elif finder:
        novelty = finder.of_all_rows.excess(problem.measures[:, left_out]).variance
    # Under a user's split the other members saw the row's group, so the upper bound is too high.
    share, by_block = 0.0 if folds.is_users else _SHARE_OF_UPPER_BOUND, []
    for block, parameters in model.parameters(x):
        scorers, outputs = rows.folds[block], first_parameter(parameters).mean(axis=1)
        if isinstance(target.likelihood, CategoricalLikelihood):
            outputs = log_softmax(outputs)  # Members may differ by any shift of the logits.
        of_scorers = _of_scorers(parameters, scorers)
        variance = target.novelty_of(of_scorers, novelty[block])
        summary = target.calibration.summarise(of_scorers, variance)
        by_block.append((*summary, _between_member_variance(outputs, scorers, share)))
    *summary_arrays, variance = map(np.concatenate, zip(*by_block, strict=True))
    out_of_fold = OutOfFold(
        tuple(summary_arrays), rows.y, rows.weights, variance, qualifiers=rows.qualifiers
    )
    calibration = target.calibration.fit(out_of_fold, target)
    cost = calibration.cost(out_of_fold, target)
    return Scored(replace(fit, rows=rows), out_of_fold, calibration, cost)


def out_of_fold_blocks(model: FittedModel, rows: Rows) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the calibrated predictive that each row has under the member that left it out."""
    for block, parameters in model.parameters(rows.x):
        yield block, model.predictive(_of_scorers(parameters, rows.folds[block]))


def _as_new_rows(
    model: FittedModel, rows: Rows, measures: np.ndarray, folds: Folds, finder: NoveltyFinder
) -> tuple[np.ndarray, np.ndarray]:
    """Treat a label or a period that a row's member never saw as a prediction would."""
    encoder, x = model.encoder, rows.x.copy()
    is_level = encoder.are_levels(encoder.features)
    novelty = np.zeros((len(rows), len(model.target.names)))
    for member in np.unique(rows.folds):
        at = np.flatnonzero(rows.folds == member)
        excess = finder.of_rows(folds.seen[member]).excess(measures[:, at])
        x[at] *= ~(excess.is_new_level[:, encoder.feature_columns] & is_level)
        novelty[at] = excess.variance
    return x, novelty


def _of_scorers(parameters: Parameters, scorers: np.ndarray) -> Parameters:
    """Take each row from its own member, as if that were the only one."""
    rows = np.arange(len(scorers))
    return {k: np.moveaxis(v[scorers, :, rows], 0, 1)[None] for k, v in parameters.items()}


def _between_member_variance(outputs: np.ndarray, scorers: np.ndarray, share: float) -> np.ndarray:
    """Estimate the variance that averaging removes from a member's output on a new row.

    Members that saw a row agree too well on it, which gives a lower bound. The one that did not
    lies too far from them, which gives an upper bound.
    """
    members, rows = len(outputs), np.arange(len(scorers))
    others_mean = (outputs.sum(axis=0) - outputs[scorers, rows]) / (members - 1)
    squares = (outputs - others_mean) ** 2
    upper = squares[scorers, rows]
    lower = (squares.sum(axis=0) - upper) / max(1, members - 2)
    return (lower + share * (upper - lower)) * (1 - 1 / members)
