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
from ppl_shrinkage.tables.features import Shape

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
        x, novelty = _as_new_rows(model, rows, problem, folds, finder)
    elif finder:
        novelty = finder.of_all_rows.excess(problem.measures[:, left_out]).variance
    by_block = []
    for block, parameters in model.parameters(x):
        scorers, outputs = rows.folds[block], first_parameter(parameters).mean(axis=1)
        if isinstance(target.likelihood, CategoricalLikelihood):
            outputs = log_softmax(outputs)  # Members may differ by any shift of the logits.
        of_scorers = _of_scorers(parameters, scorers)
        variance = target.novelty_of(of_scorers, novelty[block])
        summary = target.calibration.summarise(of_scorers, variance)
        by_block.append((*summary, _between_member_variance(outputs, folds, left_out[block])))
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
    model: FittedModel, rows: Rows, problem: Problem, folds: Folds, finder: NoveltyFinder
) -> tuple[np.ndarray, np.ndarray]:
    """Treat a label or a period that a row's member never saw as a prediction would.

    The features were made for all the rows. Made for the member's own, they would stop where those
    do, so the ramps of a later period, which no row has trained, must not act.
    """
    encoder, x = model.encoder, rows.x.copy()
    is_level = encoder.are_levels(encoder.features)
    stops = ~is_level & (encoder.features.shapes != Shape.UNCLIPPED)
    measures = problem.measures[:, problem.rows.positions.searchsorted(rows.positions)]
    novelty = np.zeros((len(rows), len(model.target.names)))
    for member in np.unique(rows.folds):
        at, seen = np.flatnonzero(rows.folds == member), problem.rows.x[folds.seen[member]]
        ends = np.sort(encoder.features.of(np.stack([seen.min(axis=0), seen.max(axis=0)])), axis=0)
        x[at] = np.where(stops, x[at].clip(*ends), x[at])
        excess = finder.of_rows(folds.seen[member]).excess(measures[:, at])
        x[at] *= ~(excess.is_new_level[:, encoder.feature_columns] & is_level)
        novelty[at] = excess.variance
    return x, novelty


def _of_scorers(parameters: Parameters, scorers: np.ndarray) -> Parameters:
    """Take each row from its own member, as if that were the only one."""
    rows = np.arange(len(scorers))
    return {k: np.moveaxis(v[scorers, :, rows], 0, 1)[None] for k, v in parameters.items()}


def _between_member_variance(outputs: np.ndarray, folds: Folds, rows: np.ndarray) -> np.ndarray:
    """Estimate the variance that averaging removes from a member's output on a new row.

    Members that saw a row agree too well on it, which gives a lower bound. The one that did not
    lies too far from them, which gives an upper bound. Under a user's split that is far too high,
    as they saw the row's group too; but members that share a split show the variance itself.
    """
    members, scorers = len(outputs), folds.scorers[rows]
    mean, variance = _moments_among(outputs, folds.seen[:members, rows])
    if folds.is_users:
        is_twin = folds.share_a_split[:members, scorers]
        has_twin = is_twin.sum(axis=0)[:, None] > 1
        variance = np.where(has_twin, _moments_among(outputs, is_twin)[1], variance)
    else:
        upper = (outputs[scorers, np.arange(len(rows))] - mean) ** 2
        variance += _SHARE_OF_UPPER_BOUND * (upper - variance)
    return variance * (1 - 1 / members)


def _moments_among(outputs: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean and unbiased variance over its masked members."""
    mask = mask[..., None]
    count = mask.sum(axis=0, dtype=outputs.dtype)
    mean = np.sum(outputs * mask, axis=0) / count.clip(min=1)
    return mean, np.sum((outputs - mean) ** 2 * mask, axis=0) / (count - 1).clip(min=1)
