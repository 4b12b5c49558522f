"""Which rows each fit sees, and what the fits say of the rows that they left out."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.recipe.base import MOST_ROWS_KEPT
from ppl_shrinkage.estimators.recipe.split import RowsByMember
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import Draws, LeftOut

# Where the variance between members on new rows lay between its two bounds, on a dozen tables.
_LUCK_BETWEEN = 0.25


class DealtSplit(BaseCrossValidator):
    """Deals the rows out like cards, shuffled within each stratum, so that folds get even shares.

    Unlike `StratifiedKFold`, it takes fewer rows than folds, and classes of one row.

    Args:
        share: Of the rows that each split leaves out; by default 1 / `n_splits`.
    """

    def __init__(
        self, n_splits: int, rng: np.random.Generator, share: Fraction | None = None
    ) -> None:
        self.n_splits, self.rng, self.share = n_splits, rng, share

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        """`y` holds the strata."""
        places = np.argsort(np.lexsort((self.rng.permutation(len(X)), y)))
        some, among = (self.share or Fraction(1, self.n_splits)).as_integer_ratio()
        for fold in range(self.n_splits):
            is_left_out = (places - fold) * some % among < some
            yield np.flatnonzero(~is_left_out), np.flatnonzero(is_left_out)


class Folds(NamedTuple):
    """Masks of shape (folds, rows)."""

    seen: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of(cls, splitter: BaseCrossValidator, x: Any, strata: np.ndarray) -> "Folds":
        masks = np.zeros((2, splitter.get_n_splits(x, strata), len(x)), bool)
        for fold, (train, test) in enumerate(splitter.split(x, strata)):
            masks[0, fold, train] = masks[1, fold, test] = True
        return cls(*masks)


def cross_fit(
    rows: Rows, strata: np.ndarray, folds: int, rng: np.random.Generator
) -> tuple[Rows, np.ndarray]:
    """The rows with their folds, and masks of what each fit sees.

    A large table needs only some of its rows left out. The rest get the fold after the last.
    """
    shares = max(folds, -(-len(strata) // max(1, MOST_ROWS_KEPT // folds)))
    seen, unseen = Folds.of(DealtSplit(folds, rng, Fraction(1, shares)), strata, strata)
    return rows._replace(folds=np.where(unseen.any(axis=0), unseen.argmax(axis=0), folds)), seen


def left_out_draws(predictor: Predictor) -> Iterator[tuple[np.ndarray, Draws]]:
    """Of an ensemble's own rows, by block: each by the member that left it out."""
    for block, draws in predictor.draws_by_block(predictor.rows.x):
        yield block, _of_own_members(tuple(a[:, None] for a in draws), predictor.rows.folds[block])


def left_out(predictor: Predictor, split: RowsByMember | None = None) -> LeftOut:
    """Under a user's `split`, a label that a member never saw is treated as at prediction."""
    rows, blocks = predictor.rows, []
    by_block: Iterator[tuple[np.ndarray, Draws]]
    by_block = ((b, tuple(a[:, None] for a in d)) for b, d in predictor.draws_by_block(rows.x))
    if split is not None:
        unknown = split.unknown[split.folds < predictor.posterior.members]
        if unknown[:, predictor.encoder.owners].any():
            by_block = predictor.filled_draws_by_block(rows.x, unknown)
    for block, draws in by_block:
        summary = predictor.target.summarise(_of_own_members(draws, rows.folds[block]))
        between = _LUCK_BETWEEN if split is None else 0.0
        blocks.append((*summary, _luck(draws[0].mean(axis=(1, 2)), rows.folds[block], between)))
    *columns, luck = map(np.concatenate, zip(*blocks, strict=True))
    return LeftOut(tuple(columns), rows.y, rows.weights, luck)


def _of_own_members(draws: Draws, folds: np.ndarray) -> Draws:
    """The second axis, of any stand-ins, takes the members' place."""
    return tuple(np.take_along_axis(a, folds[None, None, None, :, None], 0)[0] for a in draws)


def _luck(outputs: np.ndarray, folds: np.ndarray, between: float) -> np.ndarray:
    """The variance that averaging removes from a member's output on a new row.

    Members that saw a row agree too well on it, and the one that did not lies too far from them.
    Where they saw its group or its period, that distance is mostly no luck.
    """
    members, own = len(outputs), outputs[folds, np.arange(len(folds))]
    squares = (outputs - (outputs.sum(axis=0) - own) / (members - 1)) ** 2
    too_much = squares[folds, np.arange(len(folds))]
    too_little = (squares.sum(axis=0) - too_much) / max(1, members - 2)
    return (too_little + between * (too_much - too_little)) * (1 - 1 / members)
