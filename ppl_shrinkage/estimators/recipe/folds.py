"""Which rows each fit sees, and what the fits say of the rows that they left out."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.targets.base import Draws, Summary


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
    left_out: np.ndarray

    @classmethod
    def of(cls, splitter: BaseCrossValidator, x: Any, strata: np.ndarray) -> "Folds":
        masks = np.zeros((2, splitter.get_n_splits(x, strata), len(x)), bool)
        for fold, (train, test) in enumerate(splitter.split(x, strata)):
            masks[0, fold, train] = masks[1, fold, test] = True
        return cls(*masks)


def left_out_draws(
    predictor: Predictor, x: np.ndarray, *teams: np.ndarray
) -> Iterator[tuple[slice, list[Draws]]]:
    """By block and team. A team names the members to ask of each row, in shape (members, rows)."""
    for rows, draws in predictor.draws_by_block(x):
        asked = [team[:, None, rows, None] for team in teams]
        yield rows, [tuple(np.take_along_axis(a, own, axis=0) for a in draws) for own in asked]


def left_out_summaries(predictor: Predictor, x: np.ndarray, *teams: np.ndarray) -> list[Summary]:
    blocks = left_out_draws(predictor, x, *teams)
    by_team = zip(*(list(map(predictor.target.summarise, own)) for _, own in blocks), strict=True)
    return [tuple(map(np.concatenate, zip(*own, strict=True))) for own in by_team]
