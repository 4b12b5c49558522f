"""Prior variances for groups of weights, pooled around centres that the evidence sets too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

#: From ‖w‖² and the number of determined weights to a variance, as a hyperprior's `m_step`.
MStep = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: The M-step ignores that the Jacobian will change, so it is trusted only this far.
MOST_FACTOR = 3.0
# A hyperprior counts as this many weights whose variance is the centre.
_POOLING, _POOLING_OF_CENTRES, _POOLING_OF_THE_REST = 1.0, 2.0, 30.0
_LEAST_VARIANCE, _LEAST_DETERMINED = 1e-12, 1e-9


@dataclass(frozen=True)
class PooledScales:
    """Groups of one family, such as each column's ramps, are drawn towards one centre.

    With few rows or nearly collinear columns that acts as ridge regression. With more, each group
    goes its own way, as under automatic relevance determination.
    """

    #: These three have one entry for each group.
    variances: np.ndarray
    families: np.ndarray
    #: A group that reads no column, such as the biases, stays near its first variance.
    reads_a_column: np.ndarray
    #: One for each family.
    centres: np.ndarray
    #: A user's own hyperprior for the columns' groups, which takes the place of the pooling.
    users_m_step: MStep | None = None

    def updated(self, squares: np.ndarray, determined: np.ndarray) -> Self:
        """Take MacKay's step, given each group's ‖w‖² and its number of determined weights."""
        determined, count = determined.clip(min=_LEAST_DETERMINED), len(self.centres)
        found, expected = (
            np.bincount(self.families, values * self.reads_a_column, count) + _POOLING_OF_CENTRES
            for values in (squares / self.variances, determined)
        )
        centres = _towards(self.centres, self.centres * found / expected)
        pooling = np.where(self.reads_a_column, _POOLING, _POOLING_OF_THE_REST)
        best = (squares + pooling * centres[self.families]) / (determined + pooling)
        if self.users_m_step is not None:
            best = np.where(self.reads_a_column, self.users_m_step(squares, determined), best)
        return replace(self, variances=_towards(self.variances, best), centres=centres)


def _towards(current: np.ndarray, best: np.ndarray) -> np.ndarray:
    return best.clip(current / MOST_FACTOR, current * MOST_FACTOR).clip(min=_LEAST_VARIANCE)
