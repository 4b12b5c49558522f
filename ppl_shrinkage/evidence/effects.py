"""What a fitted head says of each column: how much it does, and how surely."""

from typing import NamedTuple

import numpy as np

from ppl_shrinkage.evidence.climb import LinearisedHead
from ppl_shrinkage.evidence.head import Head

_ROWS, _ROWS_UNDER_A_CURVE = 96, 8
# In units of the noise's variance over the number of rows. A useless column's signal is mostly
# below the first number, and always below the second.
CHANCE, _BEYOND_CHANCE = 6.0, 100.0
_LEAST_SIGNAL_OVER_UNCERTAINTY = 2.0


class Contributions(NamedTuple):
    """Of each column, to first order. The first two are in units of the noise's variance."""

    #: The variance of its contribution over the rows, at the weights' means.
    signal: np.ndarray
    #: What the uncertainty of the weights adds to that.
    uncertainty: np.ndarray
    #: The same, in the output's own units.
    variance: np.ndarray


def is_supported(signal: np.ndarray, uncertainty: np.ndarray, rows: float) -> np.ndarray:
    """Mark the columns that do more than chance. A collinear one may be large, yet unsure."""
    is_sure = signal > _LEAST_SIGNAL_OVER_UNCERTAINTY * uncertainty
    return signal * rows > np.where(is_sure, CHANCE, _BEYOND_CHANCE)


def contributions(
    fitted: LinearisedHead, deviations: np.ndarray, count: int, features: np.ndarray | None = None
) -> Contributions:
    """`deviations` holds draws of the weights less their means. There are `count` columns.

    With a mask of `features`, only those count.
    """
    head, design = fitted.head, fitted.head.design
    hidden, _, linear = head.parts(np.vstack([head.weights, deviations]))
    slopes, by_column = head.at_weights.slopes[:_ROWS], np.zeros((count + 1, len(linear), 1))
    of_hidden = head.to_hidden[:_ROWS, :-1].T * (hidden[:, :-1] @ slopes.T)
    of_linear = head.to_output[:_ROWS, :-1].T * linear[:, :-1, None]
    by_column = by_column.repeat(len(slopes), axis=2)
    for path, terms in ((design.hidden, of_hidden), (design.linear, of_linear)):
        terms = terms if features is None else terms * features[path, None]
        columns, starts = np.unique(design.columns[path].clip(max=count), return_index=True)
        if len(columns):
            by_column[columns] += np.add.reduceat(terms.swapaxes(0, 1), starts)
    variances, information = by_column[:count].var(axis=2), fitted.derivatives.information.mean()
    signal, uncertainty = variances[:, 0], variances[:, 1:].mean(axis=1)
    return Contributions(information * signal, information * uncertainty, uncertainty)


def prior_variances(head: Head) -> np.ndarray:
    """Return the variance that a unit of each feature would add, had no row shown its effect."""
    design, (hidden, _, linear) = head.design, head.parts(head.variances)
    variances = np.zeros(len(design.columns))
    variances[design.hidden] += hidden[:-1] @ np.mean(head.at_weights.slopes**2, axis=0)
    variances[design.linear] += linear[:-1]
    return variances


def variograms(
    head: Head, grid: np.ndarray, is_moved: np.ndarray, columns: np.ndarray, has_rows: np.ndarray
) -> np.ndarray:
    """Return the mean squared change of the output as one column moves by 1, 2, ... lags.

    The shape is (columns, 2, lags), for the lower half of each range and the upper.

    Args:
        grid: The features at 2 × lags + 1 evenly spaced values of every column.
        is_moved: Which features follow their column along it.
        has_rows: Whether any row lies between neighbouring values: shape (columns, 2, lags).
    """
    design, (hidden, output, linear) = head.design, head.parts(head.weights)
    rows, lags = head.to_hidden[:_ROWS_UNDER_A_CURVE], has_rows.shape[2]
    inputs, curves = rows @ hidden, np.zeros((len(columns), len(rows), len(grid)))
    owners = np.where(is_moved, design.columns, -1)
    of_hidden, of_linear = owners[design.hidden], owners[design.linear]
    for curve, column in zip(curves, columns, strict=True):
        at = np.flatnonzero(of_linear == column)
        curve += grid[:, design.linear[at]] @ linear[at]
        if len(at := np.flatnonzero(of_hidden == column)):
            changes = (grid[:, design.hidden[at]] - rows[:, None, at]) @ hidden[at]
            curve += design.activation(inputs[:, None] + changes)[0] @ output
    halves = np.stack([curves[..., : lags + 1], curves[..., lags:]], axis=1)
    squares = [(halves[..., lag:] - halves[..., :-lag]) ** 2 for lag in range(1, lags + 1)]
    fitted = np.stack([each.mean(axis=(2, 3)) for each in squares], axis=2)
    # A fit is smooth across a gap. The truth may wander there as it does among the rows.
    steps = np.sum(squares[0].mean(axis=2) * has_rows, axis=2) / has_rows.sum(axis=2).clip(min=1)
    return np.maximum(fitted, steps[..., None] * np.arange(1, lags + 1))
