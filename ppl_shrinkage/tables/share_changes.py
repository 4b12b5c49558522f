"""Whether some kind of cell makes up another share of the new rows than of the training rows.

Every question about a column comes down to this one. Fisher's exact test answers it for any
distribution and any numbers of rows, also where the kind is "below a training quantile".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

# With many rows, chance explains nothing, so a change must also be large enough to matter. This is
# Cohen's h for a small effect: from 0 to 1%, from 10% to 17%, or from 50% to 60%.
_LEAST_EFFECT = 0.2


class Change(NamedTuple):
    #: The position of the kind of cell that changed.
    kind: int
    new_share: float
    training_share: float

    @property
    def size(self) -> float:
        return float(abs(self.new_share - self.training_share))


@dataclass(frozen=True)
class Counts:
    """The number of rows that hold each of some kinds of cell."""

    #: Shape (kinds,). Where a count is not known exactly, this is the most that it can be.
    training: np.ndarray
    training_rows: float
    #: Shape (countings, kinds). The first counts every row, and the second leaves out copies.
    new: np.ndarray
    #: Shape (countings,).
    new_rows: np.ndarray

    def of_other_rows(self) -> "Counts":
        """Count the rows that are not of each kind, so that a fall becomes a rise."""
        others = self.new_rows[:, None] - self.new
        return Counts(self.training_rows - self.training, self.training_rows, others, self.new_rows)

    def largest_rise(self, levels: float | np.ndarray) -> Change | None:
        """Return the largest rise that matters, and is significant under every counting.

        `levels` is the chance of a false alarm that each kind is allowed.
        """
        rows, new_rows = round(self.training_rows), self.new_rows.round()[:, None]
        if not (rows and new_rows.all()):
            return None
        before, now = self.training.round().clip(0, rows), self.new.round().clip(0, new_rows)
        old_shares, new_shares = before / rows, now / new_rows
        effects = 2 * (np.arcsin(new_shares**0.5) - np.arcsin(old_shares**0.5)).min(axis=0)
        levels = np.broadcast_to(levels, before.shape)
        kinds = np.flatnonzero(effects >= _LEAST_EFFECT)
        for kind in kinds[np.argsort((old_shares - new_shares[0])[kinds], kind="stable")]:
            found, drawn = now[:, kind], new_rows[:, 0]
            chances = stats.hypergeom.sf(found - 1, rows + drawn, before[kind] + found, drawn)
            if chances.max() <= levels[kind]:
                return Change(int(kind), new_shares[0, kind], old_shares[kind])
        return None

    def largest_fall(self, levels: float | np.ndarray) -> Change | None:
        """Here `training` must hold the least that each count can be."""
        rise = self.of_other_rows().largest_rise(levels)
        return rise and Change(rise.kind, 1 - rise.new_share, 1 - rise.training_share)
