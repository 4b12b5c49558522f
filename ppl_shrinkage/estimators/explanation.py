"""Each column's share in a prediction: Shapley values, sampled (Štrumbelj and Kononenko, 2014).

A path starts from a stand-in row, and takes the row's own values one column at a time. Each
column gets the mean, over the paths, of the change that it made.
"""

import numpy as np
import pandas as pd

from ppl_shrinkage.estimators.predictor import Predictor
from ppl_shrinkage.estimators.targets.base import in_order
from ppl_shrinkage.tables.encoder import STAND_INS

MOST_COLUMNS_EXPLAINED = 2000
_CELLS_AT_A_TIME = 2**22


def explanation(predictor: Predictor, table: pd.DataFrame) -> pd.DataFrame:
    """With several targets, or over two classes, the columns have their names as a first level."""
    names, paths = predictor.encoder.names, _Paths(predictor)
    chunks = predictor.encoder.chunks(table)
    values = np.concatenate([paths.shares(x, unknown) for _, x, unknown in chunks])
    baseline = "baseline"
    while baseline in names:
        baseline += "_"
    columns = pd.Index([*names, baseline])
    if values.shape[1] > 1:
        columns = pd.MultiIndex.from_product([predictor.target.expected_labels()[1], columns])
    return pd.DataFrame(values.reshape(len(values), -1), table.index, columns)


class _Paths:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._starts = predictor, _starts(predictor)
        self._used, self._owners = np.unique(predictor.encoder.owners, return_inverse=True)
        if len(self._used) > MOST_COLUMNS_EXPLAINED:
            raise ValueError(
                f"The model reads {len(self._used):,} columns, and explain takes at most "
                f"{MOST_COLUMNS_EXPLAINED:,}. Prune it, or fit it on fewer."
            )
        ordered = np.tile(np.arange(len(self._used)), (STAND_INS // 2, 1))
        turns = np.random.default_rng(0).permuted(ordered, axis=1)
        # Each order runs backwards too, so that of any two columns each is first in half the paths.
        self._turns = np.vstack([turns, len(self._used) - 1 - turns])
        self._at_starts = self._explained(self._starts)

    def shares(self, x: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """Shape (rows, numbers, columns + 1), with the baseline last."""
        shares = np.zeros((len(x), unknown.shape[1] + 1, self._at_starts.shape[1]))
        shares[:, -1] = self._at_starts.mean(axis=0)
        is_known = ~unknown[:, self._used[self._owners]]
        paths = zip(self._starts, self._at_starts, self._turns, strict=True)
        for start, first, turns in paths if len(self._used) else ():
            changes = np.diff(
                self._along(start, turns, x, is_known),
                axis=1,
                prepend=np.broadcast_to(first, (len(x), 1, len(first))),
            )
            shares[:, self._used] += changes[:, turns] / STAND_INS
        # A row with unknown values is predicted by a mixture, whose log odds are no mean of ends.
        rest = self._explained(x, unknown) - shares.sum(axis=1)
        parts = unknown / np.maximum(unknown.sum(axis=1, keepdims=True), 1)
        shares[:, :-1] += parts[..., None] * rest[:, None]
        return shares.swapaxes(1, 2)

    def _along(
        self, start: np.ndarray, turns: np.ndarray, x: np.ndarray, is_known: np.ndarray
    ) -> np.ndarray:
        """After each step: shape (rows, steps, numbers)."""
        size, found = max(1, _CELLS_AT_A_TIME // max(x.shape[1], 64)), []
        for first in range(0, count := len(x) * len(turns), size):
            rows, steps = np.divmod(np.arange(first, min(first + size, count)), len(turns))
            is_own = (turns[self._owners] <= steps[:, None]) & is_known[rows]
            found.append(self._explained(np.where(is_own, x[rows], start)))
        return np.concatenate(found).reshape(len(x), len(turns), -1)

    def _explained(self, x: np.ndarray, unknown: np.ndarray | None = None) -> np.ndarray:
        blocks, target = self._predictor.predictive_by_block(x, unknown), self._predictor.target
        return in_order(blocks, lambda _, predictive: (target.explained(predictive),))[0]


def _starts(predictor: Predictor) -> np.ndarray:
    if (stand_ins := predictor.encoder.stand_in_features) is not None:
        return stand_ins
    predictor.posterior.record.check_has_rows("For a model from an earlier release, explain")
    x = predictor.rows.x
    return x[np.linspace(0, len(x) - 1, STAND_INS).astype(int)]
