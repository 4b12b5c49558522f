"""Each column's share in a prediction: Shapley values, sampled (Štrumbelj and Kononenko, 2014).

A path starts from a background row, and takes the row's own values one column at a time. Each
column gets the mean, over the paths, of the change that it made.
"""

from typing import Any

import numpy as np
import pandas as pd

from ppl_shrinkage.predict.model import FittedModel, in_order
from ppl_shrinkage.predict.outputs import output_names, output_order
from ppl_shrinkage.predict.targets.classes import ClassPredictive
from ppl_shrinkage.tables.encoder import Chunk
from ppl_shrinkage.tables.novelty import Excess

MOST_COLUMNS_EXPLAINED = 2000
_PATHS = 32
_CELLS_AT_A_TIME = 2**22


def explain(model: FittedModel, table: pd.DataFrame) -> pd.DataFrame:
    """Return a column for each input, and the baseline.

    With several targets, or over two classes, the columns have their names as a first level.
    """
    names, paths = model.encoder.names, _Paths(model)
    exposure, chunks = model.encoder.exposure(table), model.encoder.chunks(table)
    values = np.concatenate([paths.shares(chunk) for chunk in chunks])
    if model.mean_shares is not None:
        values += np.vstack([-model.mean_shares, model.mean_shares.sum(axis=0)]).T
    if exposure is not None:
        values *= exposure[:, None, None]
    baseline = "baseline"
    while baseline in names:
        baseline += "_"
    columns = pd.Index([*names, baseline])
    if values.shape[1] > 1:
        order, outputs = output_order(model.target), output_names(model.target)
        values = values[:, order]
        columns = pd.MultiIndex.from_product([[outputs[at] for at in order], columns])
    return pd.DataFrame(values.reshape(len(values), -1), table.index, columns)


class _Paths:
    def __init__(self, model: FittedModel) -> None:
        self._model = model
        background = (
            model.encoder.imputed_features if model.background is None else model.background
        )
        self._starts = background[np.arange(_PATHS) % len(background)]
        self._used, self._columns = np.unique(model.encoder.feature_columns, return_inverse=True)
        if len(self._used) > MOST_COLUMNS_EXPLAINED:
            raise ValueError(
                f"The model reads {len(self._used):,} columns, and explain takes at most "
                f"{MOST_COLUMNS_EXPLAINED:,}. Prune it, or fit it on fewer."
            )
        ordered = np.tile(np.arange(len(self._used)), (_PATHS // 2, 1))
        turns = np.random.default_rng(0).permuted(ordered, axis=1)
        # Each order runs backwards too, so that of any two columns each is first in half the paths.
        self._turns = np.vstack([turns, len(self._used) - 1 - turns])
        self._at_starts = explained(self._model, self._starts)

    def shares(self, chunk: Chunk) -> np.ndarray:
        """Return shape (rows, outputs, columns + 1), with the baseline last."""
        _, x, is_unknown, excess = chunk
        shares = np.zeros((len(x), is_unknown.shape[1] + 1, self._at_starts.shape[1]))
        shares[:, -1] = self._at_starts.mean(axis=0)
        is_known = ~is_unknown[:, self._used[self._columns]]
        paths = zip(self._starts, self._at_starts, self._turns, strict=True)
        for start, first, turns in paths if len(self._used) else ():
            changes = np.diff(
                self._along(start, turns, x, is_known),
                axis=1,
                prepend=np.broadcast_to(first, (len(x), 1, len(first))),
            )
            shares[:, self._used] += changes[:, turns] / _PATHS
        # A row with unknown or novel values has a wider predictive, whose mean is not that of the
        # paths' ends. Those columns share the difference.
        rest = explained(self._model, x, is_unknown, excess) - shares.sum(axis=1)
        is_cause = is_unknown | excess.is_outside | excess.is_new_level if excess else is_unknown
        parts = is_cause / np.maximum(is_cause.sum(axis=1, keepdims=True), 1)
        shares[:, :-1] += parts[..., None] * rest[:, None]
        return shares.swapaxes(1, 2)

    def _along(
        self, start: np.ndarray, turns: np.ndarray, x: np.ndarray, is_known: np.ndarray
    ) -> np.ndarray:
        """Return the value after each step of one path: shape (rows, steps, outputs)."""
        size, values = max(1, _CELLS_AT_A_TIME // max(x.shape[1], 64)), []
        for first in range(0, count := len(x) * len(turns), size):
            rows, steps = np.divmod(np.arange(first, min(first + size, count)), len(turns))
            is_taken = (turns[self._columns] <= steps[:, None]) & is_known[rows]
            values.append(explained(self._model, np.where(is_taken, x[rows], start)))
        return np.concatenate(values).reshape(len(x), len(turns), -1)


def explained(
    model: FittedModel,
    x: np.ndarray,
    is_unknown: np.ndarray | None = None,
    excess: Excess | None = None,
) -> np.ndarray:
    """Return what the shares of these features add up to."""
    blocks = model.blocks_of_features(x, is_unknown, excess)
    return in_order(blocks, lambda _, predictive: (explained_value(predictive),))[0]


def explained_value(predictive: Any) -> np.ndarray:
    """Return the mean, or each class's log odds against the rest; of two, only the second's."""
    if not isinstance(predictive, ClassPredictive):
        return predictive.mean
    logs = predictive.encoded.log_probabilities
    is_top = np.arange(logs.shape[1]) == logs.argmax(axis=1)[:, None]
    # 1 - p would round to 0 for a class that is all but certain.
    top_rest = np.logaddexp.reduce(np.where(is_top, -np.inf, logs), axis=1, keepdims=True)
    rest = np.where(is_top, top_rest, np.log1p(-np.exp(np.where(is_top, -np.inf, logs))))
    return (logs - rest)[:, int(logs.shape[1] == 2) :]
