"""What an ensemble's members predict for the rows that they left out, and what follows from it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl_shrinkage.estimators.splits import Folds
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.predict.calibration.base import Calibration, OutOfFold
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import Parameters, first_parameter
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.numbers import has_known_noise

# On a dozen tables, the variance between members on new rows lay this far between its two bounds.
_SHARE_OF_UPPER_BOUND = 0.25


def predict_out_of_fold(model: FittedModel, rows: Rows, folds: Folds) -> OutOfFold:
    """Under a user's split, a label that a member never saw is treated as at prediction."""
    blocks, share = _with_one_imputation(model, rows), _SHARE_OF_UPPER_BOUND
    if folds.is_unknown is not None:
        # The other members saw the row's group or period, so the upper bound is far too high.
        is_unknown, share = folds.is_unknown[folds.scorers < model.network.members], 0.0
        if is_unknown[:, model.encoder.feature_columns].any():
            blocks = model.imputed_parameters(rows.x, is_unknown)
    by_block = []
    for block, parameters in blocks:
        scorers, outputs = rows.folds[block], first_parameter(parameters).mean(axis=(1, 2))
        summary = model.target.calibration.summarise(_of_scorers(parameters, scorers))
        by_block.append((*summary, _between_member_variance(outputs, scorers, share)))
    *summary_arrays, variance = map(np.concatenate, zip(*by_block, strict=True))
    return OutOfFold(tuple(summary_arrays), rows.y, rows.weights, variance)


def out_of_fold_blocks(model: FittedModel, rows: Rows) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield the calibrated predictive that each row has under the member that left it out."""
    for block, parameters in _with_one_imputation(model, rows):
        yield block, model.predictive(_of_scorers(parameters, rows.folds[block]))


def calibrate(target: Target, rows: OutOfFold) -> Calibration:
    """Fit the calibration of the whole ensemble. A noise that the user gave is left as it is."""
    if has_known_noise(target.likelihood):
        return target.uncalibrated()
    return target.calibration.fit(rows, target).for_ensemble(rows, target)


def cost_of(target: Target, rows: OutOfFold) -> float:
    """Estimate how badly the calibrated ensemble would predict such rows, in nats a row."""
    return target.calibration.fit(rows, target).cost(rows, target)


def single_member_predictive(target: Target, rows: OutOfFold) -> Any:
    return target.predictive(target.calibration.fit(rows, target).around(rows.summary))


def _with_one_imputation(model: FittedModel, rows: Rows) -> Iterator[tuple[np.ndarray, Parameters]]:
    """Yield the parameters in the shape of `FittedModel.imputed_parameters`."""
    for block, parameters in model.parameters(rows.x):
        yield block, {name: values[:, None] for name, values in parameters.items()}


def _of_scorers(parameters: Parameters, scorers: np.ndarray) -> Parameters:
    """Take each row from its own member. The axis of imputations takes the members' place."""
    rows = np.arange(len(scorers))
    return {k: np.moveaxis(v[scorers, :, :, rows], 0, 2) for k, v in parameters.items()}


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
