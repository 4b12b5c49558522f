"""Which rows each member of an ensemble trains on, and which it is scored on."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_shrinkage.estimators.table_fit import MOST_ROWS_KEPT
from ppl_shrinkage.predict.targets.base import Target
from ppl_shrinkage.predict.targets.classes import ClassTarget
from ppl_shrinkage.tables import cells

MOST_SPLITS = 10_000
# Members that lack more of a row than this, as of the latest rows, are trained again on all.
_LEAST_SHARE_SEEING = 0.7


def group_numbers(groups: Any, rows: int) -> np.ndarray:
    if np.shape(groups := cells.in_pandas(groups)) not in ((rows,), (rows, 1)):
        raise ValueError(f"groups must have shape ({rows},), but has {np.shape(groups)}.")
    column = pd.DataFrame(groups).iloc[:, 0]
    is_missing, remedy = cells.is_missing(column), "Give every row a group."
    cells.refuse(column, "groups", is_missing, "a missing value", remedy)
    return cells.distinct(column)[0]


def columns_of_groups(table: pd.DataFrame, groups: Any) -> list[Any]:
    """Return the columns that hold `groups`, or text that divides the rows in the same way.

    Other numbers that do so are measurements of each group.
    """
    numbers = group_numbers(groups, len(table))
    given = pd.DataFrame(cells.in_pandas(groups)).iloc[:, 0]
    return [
        name
        for name, column in table.items()
        if np.array_equal(cells.distinct(column)[0], numbers)
        and (column.dtype.kind in "OU" or column.tolist() == given.tolist())
    ]


def deal(strata: np.ndarray, folds: int, share: Fraction, rng: np.random.Generator) -> np.ndarray:
    """Return masks, of shape (folds, rows), that each hold this share of every stratum.

    The rows are shuffled within each stratum, and dealt out like cards. Unlike `StratifiedKFold`,
    that takes fewer rows than folds, and classes of one row.
    """
    places = np.argsort(np.lexsort((rng.permutation(len(strata)), strata)))
    some, among = share.as_integer_ratio()
    return np.stack([(places - fold) * some % among < some for fold in range(folds)])


def strata_of(target: Target, y: np.ndarray) -> np.ndarray:
    """Return what folds should share out evenly: the classes, if there are any."""
    return y[:, 0] if isinstance(target, ClassTarget) else np.zeros(len(y))


@dataclass(frozen=True)
class Folds:
    #: The rows that each member trains on: shape (members, rows).
    seen: np.ndarray
    #: The member that is scored on each row; for none, the number of members.
    scorers: np.ndarray
    #: Whether they follow a user's `cv` or `groups`.
    is_users: bool = False

    @classmethod
    def dealt(cls, strata: np.ndarray, members: int, rng: np.random.Generator) -> Self:
        """Deal the rows at random. Of a large table, only as many are left out as can be kept."""
        shares = max(members, -(-len(strata) // max(1, MOST_ROWS_KEPT // members)))
        unseen = deal(strata, members, Fraction(1, shares), rng)
        return cls(~unseen, np.where(unseen.any(axis=0), unseen.argmax(axis=0), members))

    @classmethod
    def of_splitter(
        cls,
        cv: Any,
        data: tuple[Any, Any, np.ndarray | None],
        positions: np.ndarray,
        members: int,
        has_classes: bool,
    ) -> Self:
        """Follow a user's `cv` and `groups`.

        `data` holds X, y and any groups, of which only the rows at `positions` count.
        """
        seen, unseen = _masks(_splitter(cv, data, members, has_classes), data, members)
        # The last split first, since few members should take the latest periods.
        order = np.resize(np.arange(len(seen))[::-1], members)
        seen, unseen = seen[order][:, positions], unseen[order][:, positions]
        if not (seen.any(axis=1).all() and unseen.any(axis=1).all()):
            raise ValueError(
                "A split of cv has no training rows or no test rows. Use fewer splits."
            )
        # Members that share a split take its rows in turns.
        turns = np.arange(len(positions)) % np.maximum(unseen.sum(0), 1)
        folds = np.sum(unseen.cumsum(axis=0) <= turns, axis=0)
        scored = np.flatnonzero(folds < members)
        folds[np.random.default_rng(0).permutation(scored)[MOST_ROWS_KEPT:]] = members
        return cls(seen, folds, is_users=True)

    @cached_property
    def share_a_split(self) -> np.ndarray:
        """Whether each two members train on the same rows."""
        return np.array([(self.seen == mask).all(axis=1) for mask in self.seen])

    @property
    def wastes_rows(self) -> bool:
        """Whether a user's split hides some rows from many members, as a time split the latest."""
        return self.is_users and bool(self.seen.mean(axis=0).min() < _LEAST_SHARE_SEEING)


def _splitter(cv: Any, data: tuple[Any, Any, Any], members: int, has_classes: bool) -> Any:
    # It takes a tenth of a second to import, which opening a saved model should not pay.
    from sklearn.model_selection import GroupKFold, check_cv

    _, y, groups = data
    if isinstance(cv, str):
        raise ValueError(
            f"cv must be a splitter or a number of folds, but it is the text {cv!r}. A saved model "
            "keeps only its splitter's description, so call set_params(cv=...) to fit it again."
        )
    if groups is not None and (cv is None or np.isscalar(cv)):
        if groups.max() == 0:
            raise ValueError("All the rows are in one group, so none can be left out. Drop groups.")
        return GroupKFold(min(members, groups.max() + 1) if cv is None else cv)
    return check_cv(cv, y, classifier=has_classes)


def _masks(splitter: Any, data: tuple[Any, Any, Any], most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test rows. Of too many splits, neighbours merge or are skipped."""
    if not 0 < (count := splitter.get_n_splits(*data)) <= MOST_SPLITS:
        raise ValueError(f"cv makes {count:,} splits. Give it from 1 to {MOST_SPLITS:,}.")
    shape = (min(count, most), len(data[0]))
    merged, last = (np.stack([np.ones(shape, bool), np.zeros(shape, bool)]) for _ in range(2))
    for number, (train, test) in enumerate(splitter.split(*data)):
        fold = number * shape[0] // count
        seen, unseen = last[:, fold]
        seen[:] = unseen[:] = False
        seen[train] = unseen[test] = True
        if np.any(seen & unseen):
            raise ValueError("A split of cv tests on its own training rows. Keep the two apart.")
        merged[0, fold] &= seen
        merged[1, fold] |= unseen
    return tuple(
        merged if merged[0].any(1).all() and 2 * merged[0].sum() >= last[0].sum() else last
    )
