"""A fitted table model: an encoder, a network's arrays, a calibration and a target."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from ppl_shrinkage.predict.calibration.base import Calibration
from ppl_shrinkage.predict.network import POINTS, FittedNetwork, Parameters
from ppl_shrinkage.predict.qualifiers import Qualifiers
from ppl_shrinkage.predict.targets.base import RowOverflowError, Target
from ppl_shrinkage.predict.targets.numbers import NumberTarget
from ppl_shrinkage.tables.encoder import Encoder
from ppl_shrinkage.tables.novelty import Excess

#: The positions of some rows, and their predictive. Together the blocks hold each row once.
Blocks = Iterable[tuple[np.ndarray, Any]]

# The number of draws times the number of rows in a block.
_VALUES_IN_A_BLOCK, _FEWEST_ROWS_IN_A_BLOCK = 2**16, 64
_IMPUTED_ROWS = 64


@dataclass(frozen=True, eq=False)
class FittedModel:
    encoder: Encoder
    network: FittedNetwork
    calibration: Calibration
    target: Target
    #: The features of the rows that `explain` starts from; by default the encoder's imputations.
    background: np.ndarray | None = None
    #: What `explain` moves from each column's share to the baseline, to make that the mean
    #: prediction: shape (columns, outputs).
    mean_shares: np.ndarray | None = None

    def over_rows(
        self, table: pd.DataFrame, read: Callable[..., np.ndarray], *aligned: Any
    ) -> np.ndarray:
        """Join what `read` makes of each block's predictive, and of its part of any `aligned`."""

        def read_block(rows: np.ndarray, predictive: Any) -> tuple[np.ndarray]:
            with _renumbering(rows):
                return (read(predictive, *(values.take(rows) for values in aligned)),)

        with _renumbering(table.index, table.index.name or "row"):
            return in_order(self.blocks(table), read_block)[0]

    def blocks(self, table: pd.DataFrame) -> Blocks:
        """Predict a table a few rows at a time, so that working memory does not grow with it."""
        qualifiers = self.qualifiers(table)
        for start, x, is_unknown, excess in self.encoder.chunks(table):
            with _renumbering(range(start, len(table))):
                for rows, predictive in self.blocks_of_features(x, is_unknown, excess):
                    yield start + rows, qualifiers[start + rows].exposed(predictive)

    def qualifiers(self, table: pd.DataFrame) -> Qualifiers:
        """Return the table's exposure, if any. What is predicted from features is for one unit."""
        return Qualifiers(self.encoder.exposure(table))

    def blocks_of_features(
        self, x: np.ndarray, is_unknown: np.ndarray | None = None, excess: Excess | None = None
    ) -> Blocks:
        """Predict encoded rows. One with an unknown value gets a mixture over the imputations."""
        for rows, parameters in self._parameters_of_any(x, is_unknown):
            yield rows, self.predictive(parameters, excess and excess.take(rows))

    def predictive(self, parameters: Parameters, excess: Excess | None = None) -> Any:
        if excess is None or not excess.variance.any():
            return self.target.predictive(self.calibration.distribution(parameters))
        return self.target.predictive(self.target.widened(self.calibration, parameters, excess))

    def parameters(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, Parameters]]:
        """Yield the positions of each block's rows, and the likelihood's parameters there."""
        count = self.network.members * self.network.values_per_member
        size = _FEWEST_ROWS_IN_A_BLOCK * max(
            1, _VALUES_IN_A_BLOCK // count // _FEWEST_ROWS_IN_A_BLOCK
        )
        for start in range(0, len(x), size):
            parameters = self.network.parameters(block := x[start : start + size])
            for values in parameters.values():
                if not (is_finite := np.isfinite(values)).all():
                    raise RowOverflowError(start + np.argwhere(~is_finite)[:, 2].min())
            yield np.arange(start, start + len(block)), parameters

    def _imputed_parameters(
        self, x: np.ndarray, is_unknown: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Parameters]]:
        """Add an axis of imputations after the members'. They share out each member's draws."""
        count, imputations = self.network.values_per_member, len(self.encoder.imputed_features)
        shares = np.resize(np.arange(count), (imputations, max(POINTS, count // imputations)))
        for start in range(0, len(x), _IMPUTED_ROWS):
            rows = np.arange(start, min(start + _IMPUTED_ROWS, len(x)))
            with _renumbering(np.tile(rows, imputations)):
                filled = np.concatenate(self._imputed(x[rows], is_unknown[rows]))
                joined = self._joined_parameters(filled)
            places = np.arange(len(filled)).reshape(imputations, 1, -1)
            yield rows, {name: v[:, shares[..., None], places] for name, v in joined.items()}

    def function_draws(self, table: pd.DataFrame, count: int) -> np.ndarray:
        """Return joint draws of the predictive mean, of shape (count, rows, targets or classes)."""
        per_member = max(-(-count // self.network.members), self.network.draws_per_member)
        drawing = replace(
            self, network=replace(self.network, draws_per_member=per_member, propagates=False)
        )
        chunks, factors = [], self.qualifiers(table).mean_factor
        for _, x, is_unknown, excess in self.encoder.chunks(table):
            chunks.append(means := self._drawn_means(drawing, x, count))
            if len(novel := np.flatnonzero(is_unknown.any(axis=1))):
                imputed = self._imputed(x[novel], is_unknown[novel])
                for turn, filled in enumerate(imputed[:count]):
                    turns = slice(turn, None, len(imputed))
                    means[turns, novel] = self._drawn_means(drawing, filled, count)[turns]
            if excess and isinstance(self.target, NumberTarget) and excess.variance.any():
                rows = np.flatnonzero(excess.variance.any(axis=1))
                means[:, rows] = self._with_novelty(means[:, rows], x[rows], excess.take(rows))
        return factors * np.concatenate(chunks, axis=1)

    def check(self) -> None:
        """Refuse parts that do not fit together, as those of a damaged file may not."""
        if len(self.encoder.feature_names) != self.network.inputs:
            raise ValueError("its columns do not match its network")
        if self.mean_shares is not None and len(self.mean_shares) != len(self.encoder.names):
            raise ValueError("its baseline does not match its columns")
        self.network.check()
        # The imputations hold a value of every column, so a prediction reads every part.
        with warnings.catch_warnings(action="ignore"):
            row = pd.DataFrame(np.nan, [0], self.encoder.names)
            if self.encoder.exposure_column is not None:
                row.iloc[0, self.encoder.exposure_column] = 1.0
            ((_, predictive),) = self.blocks(row)
            log_density = predictive.encoded.log_density(
                predictive.encoded.sample(1, np.random.default_rng(0))[0]
            )
            if np.isnan(predictive.mean).any() or np.isnan(log_density).any():
                raise ValueError("its predictions are not numbers")

    def _parameters_of_any(
        self, x: np.ndarray, is_unknown: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, Parameters]]:
        if is_unknown is None or not is_unknown.any():
            yield from self.parameters(x)
            return
        known, other = (np.flatnonzero(is_unknown.any(axis=1) == kind) for kind in (False, True))
        with _renumbering(known):
            for rows, parameters in self.parameters(x[known]):
                yield known[rows], parameters
        with _renumbering(other):
            for rows, parameters in self._imputed_parameters(x[other], is_unknown[other]):
                yield other[rows], {k: np.concatenate(values) for k, values in parameters.items()}

    def _joined_parameters(self, x: np.ndarray) -> Parameters:
        blocks = [parameters for _, parameters in self.parameters(x)]
        return {name: np.concatenate([b[name] for b in blocks], axis=2) for name in blocks[0]}

    def _imputed(self, x: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
        """Return shape (imputations, rows, features)."""
        is_replaced = is_unknown[:, self.encoder.feature_columns]
        return np.where(is_replaced, self.encoder.imputed_features[:, None], x)

    def _drawn_means(self, drawing: "FittedModel", x: np.ndarray, count: int) -> np.ndarray:
        """`drawing` is this model, with enough draws and no propagation."""
        blocks = []
        for rows, draws in drawing.parameters(x):
            if self.network.propagates:
                usual = self._joined_parameters(x[rows])
                draws = {name: _with_moments_of(usual[name], v) for name, v in draws.items()}
            else:
                usual = {name: v[:, : self.network.draws_per_member] for name, v in draws.items()}
            with _renumbering(rows):
                means = self.target.predictive(self.calibration.by_draw(draws, usual)).mean
            # The members take turns, so that any first few draws are spread over them.
            blocks.append(np.concatenate(means.swapaxes(0, 1))[:count])
        return np.concatenate(blocks, axis=1)

    def _with_novelty(self, means: np.ndarray, x: np.ndarray, excess: Excess) -> np.ndarray:
        """Give draws of the mean the shift and the spread that novelty gives the predictions."""
        target, parameters = cast(NumberTarget, self.target), self._joined_parameters(x)
        before, after = self.predictive(parameters), self.predictive(parameters, excess)
        variance = np.maximum(after.stds[0] ** 2 - before.stds[0] ** 2, 0)
        levels = np.random.default_rng(self.network.key_data).permutation(len(means)) + 0.5
        normals = special.ndtri(levels / len(means))[:, None, None]
        if not target.is_multiplicative:
            shifted = means + after.mean - before.mean + np.sqrt(variance) * normals
            return target.within_limits(target.nearest_possible(shifted))
        factors = np.exp(np.sqrt(np.log1p(variance / after.mean**2)) * normals)
        return means * after.mean / before.mean * factors / factors.mean(axis=0)


def in_order(
    blocks: Blocks, read: Callable[[np.ndarray, Any], tuple[np.ndarray, ...]]
) -> list[np.ndarray]:
    """Join each array that `read` makes of the blocks, in the order of the rows."""
    by_block = ((rows, *read(rows, predictive)) for rows, predictive in blocks)
    rows, *arrays = map(np.concatenate, zip(*by_block, strict=True))
    order = np.argsort(rows, kind="stable")
    return [array[order] for array in arrays]


@contextmanager
def _renumbering(rows: Any, word: Any = "row") -> Iterator[None]:
    """Report an overflow in some of the rows by its place among all of them."""
    try:
        yield
    except RowOverflowError as error:
        raise RowOverflowError(rows[error.row], word) from None


def _with_moments_of(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Shift and scale each member's draws to the mean and spread that predictions use."""
    changes = draws - draws.mean(axis=1, keepdims=True)
    spread = np.maximum(changes.std(axis=1, keepdims=True), np.finfo(float).tiny)
    return points.mean(axis=1, keepdims=True) + changes / spread * points.std(axis=1, keepdims=True)
