"""What a fit would have predicted for a row, or a group of rows, that it had not seen."""

from __future__ import annotations

from typing import NamedTuple

from ppl_shrinkage.support.arrays import namespace
from ppl_shrinkage.support.lazy import Array


class LeftOut(NamedTuple):
    """The likelihood's parameters f for each group, as Λ^½ f, without that group's own targets."""

    #: How far their mean lies from the fitted one, in shape (groups, size).
    shift: Array
    #: Shape (groups, size, size).
    covariance: Array
    #: Added to a group's log-likelihood at the mode, it gives its left-out log density.
    log_density_change: Array


def leave_one_out(leverages: Array, scores: Array) -> LeftOut:
    """Take each group's term out of the Gaussian, with no refit. The prior scales stay as they are.

    It is exact for a linear Gaussian model. For any other likelihood, the density is Laplace's
    approximation to the integral over f.

    Args:
        leverages: `Curvature.leverages`, of shape (groups, size, size).
        scores: Λ^−½ times the log-likelihood's derivative by f, of shape (groups, size).
    """
    xp = namespace(leverages)
    remainder = xp.eye(scores.shape[1]) - leverages
    covariance = xp.linalg.solve(remainder, leverages)
    shift = -xp.einsum("gij,gj->gi", covariance, scores)
    change = (xp.linalg.slogdet(remainder)[1] + (scores * shift).sum(axis=1)) / 2
    return LeftOut(shift, covariance, change)
