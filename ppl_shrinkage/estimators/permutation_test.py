"""Which columns help an ensemble's members on the rows that they left out."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ppl_shrinkage.analysis.row_sample import RowSample
from ppl_shrinkage.analysis.swaps import NEGLIGIBLE, draw_partners
from ppl_shrinkage.estimators.column_swaps import ColumnSwaps
from ppl_shrinkage.estimators.table_fit import Rows
from ppl_shrinkage.predict.model import FittedModel
from ppl_shrinkage.predict.network import Parameters
from ppl_shrinkage.predict.targets.classes import ClassTarget

# One swap doubles the variance of the test; eight add an eighth.
_SWAPS = 8
_FEWEST_ROWS, _MOST_ROWS = 128, 512
#: The chance that any useless column is selected.
_FALSE_SELECTION = 0.02


class ColumnTests(NamedTuple):
    #: How far a member's mean and noise move together, in the encoded target's standard deviations.
    movement: np.ndarray
    #: The mean rise in left-out loss when a column is swapped, over its standard error.
    evidence: np.ndarray
    selected: np.ndarray


def permutation_test(model: FittedModel, rows: Rows) -> ColumnTests:
    """Swap each column among the rows that each member left out."""
    target, rng = model.target, np.random.default_rng(model.network.key_data)
    own, lenders, is_left_out = _left_out_and_lenders(rows, model.network.members, rng)
    swaps, y = ColumnSwaps(model, rows.x[own][:, None]), rows.y[own]
    sample = RowSample(rows.weights, rows.groups).take(own[is_left_out])
    # Each member counts alike, however many rows it left out.
    shares = is_left_out / np.maximum(is_left_out.sum(axis=1, keepdims=True), 1)
    loss = _brier_score if isinstance(target, ClassTarget) else _gaussian_crps

    def response(parameters: Parameters) -> list[np.ndarray]:
        """Return the class probabilities, or the means and the scales."""
        return [part.mean(axis=1) for part in target.likelihood.response(parameters)]

    def losses(parameters: Parameters, responses: list[np.ndarray]) -> np.ndarray:
        if rows.qualifiers:
            return _log_loss(target, parameters, rows, own)
        return loss(y, *responses)

    before = response(as_they_are := swaps.as_they_are())
    loss_before, (movement, evidence) = losses(as_they_are, before), np.zeros((2, len(swaps.sizes)))
    for column in np.flatnonzero(swaps.sizes).tolist():
        features, count = swaps.features_of(column), _SWAPS if swaps.is_leading[column] else 1
        values = rows.x[:, features]
        parameters = [swaps.with_values(features, values[at, :]) for at in lenders[:count]]
        swapped = list(map(response, parameters))
        after = [np.stack(part) for part in zip(*swapped, strict=True)]
        squares = sum(np.sum((a - b) ** 2, -1).mean(0) for a, b in zip(after, before, strict=True))
        # Halved, it is the variance of the column's contribution, where that adds.
        movement[column] = np.sqrt(np.sum(squares * shares) / shares.sum() / 2) / target.encoded_std
        rises = (np.mean(list(map(losses, parameters, swapped)), 0) - loss_before)[is_left_out]
        evidence[column] = sample.mean(rises) / (sample.error(rises) + 1e-30)
    is_sure = evidence > sample.errors_for(_FALSE_SELECTION / len(evidence))
    return ColumnTests(movement, evidence, is_sure & (movement > NEGLIGIBLE))


def _left_out_and_lenders(
    rows: Rows, members: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each member's rows, the rows that lend them values, and which of the first count.

    The shapes are (members, rows), (swaps, members, 1, rows) and (members, rows). Other rows fill
    a member's block, so that even one with few rows has values to swap.
    """
    left_out = [
        rng.permutation(np.flatnonzero(rows.folds == member))[:_MOST_ROWS]
        for member in range(members)
    ]
    counts = np.array(list(map(len, left_out)))
    most = int(counts.max())
    size = max(_FEWEST_ROWS, 2 ** (most - 1).bit_length())
    blocks = np.array(
        [np.r_[own, rng.integers(len(rows), size=size - len(own))] for own in left_out]
    )
    lenders = blocks[:, draw_partners(size, _SWAPS, rng)[:, :most]].swapaxes(0, 1)
    return blocks[:, :most], lenders[:, :, None], np.arange(most) < counts[:, None]


def _log_loss(target: Any, parameters: Parameters, rows: Rows, own: np.ndarray) -> np.ndarray:
    """Score each member's `own` rows. Unlike the CRPS, it stays proper under censoring."""
    qualifiers, y = rows.qualifiers[own.ravel()], rows.y[own.ravel()]
    as_one_member = {
        name: values.swapaxes(0, 1).reshape(1, values.shape[1], own.size, -1)
        for name, values in parameters.items()
    }
    outcome = target.outcome(target.uncalibrated().distribution(as_one_member))
    return -qualifiers.log_density(qualifiers.exposed(outcome), y).reshape(own.shape)


def _gaussian_crps(y: np.ndarray, location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Like the Brier score, it is a proper score that no single row can dominate."""
    z = (y - location) / scale
    terms = z * special.erf(z / 2**0.5) + (2 / np.pi) ** 0.5 * np.exp(-(z**2) / 2) - np.pi**-0.5
    return np.sum(scale * terms, axis=-1)


def _brier_score(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """With two classes, only the second's probability is given."""
    classes = np.arange(probabilities.shape[-1]) if probabilities.shape[-1] > 1 else 1
    return np.sum((probabilities - (y == classes)) ** 2, axis=-1)
