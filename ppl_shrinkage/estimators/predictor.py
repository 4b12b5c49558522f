"""A fitted estimator: an encoder, a target, a `Posterior` and a calibration."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import jax
import numpy as np
import pandas as pd
from jax import Array

from ppl_shrinkage.estimators.padding import padded_width, with_inputs
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import (
    Blocks,
    Calibration,
    Draws,
    RowOverflowError,
    Target,
    in_order,
)
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.inference.svi.members import VariationalMembers
from ppl_shrinkage.inference.svi.output_estimators import Drawing
from ppl_shrinkage.inference.trace import Run
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.tables.encoder import STAND_INS, Encoder

# One block size means one compilation, and the same arithmetic for a row whatever its company.
_BLOCK_ROWS = 256
# With fewer draws, the host takes several blocks at once.
_DRAWS_OF_A_BLOCK = 256
_FILLED_ROWS = 64


@dataclass(eq=False)
class Predictor:
    encoder: Encoder
    target: Target
    #: Of a `Network`. Its data are some training rows; in an ensemble, a member left each one out.
    posterior: Posterior
    calibration: Calibration
    #: It fixes the draws, so that predictions repeat.
    key_data: np.ndarray
    draws_per_member: int
    #: The rest of those rows' `Rows`, after their features and targets.
    row_details: list[np.ndarray]
    #: The columns of `relevance`, once something has asked for them.
    known_relevance: dict[str, np.ndarray] | None = None
    #: Whether two points of `MomentPropagation` stand in for each member's draws.
    propagates: bool = False
    #: It is padded as if it had at least this many inputs, as it was in training.
    reserved_inputs: int = 0

    @property
    def rows(self) -> Rows:
        # In earlier files, each row's position stands for its group.
        arrays = [*self.posterior.inputs.rows, *self.row_details, self.row_details[-1]]
        return Rows(*arrays[: len(Rows._fields)])

    def with_rows(self, rows: Rows) -> Self:
        posterior = replace(self.posterior, inputs=Inputs((rows.x, rows.y)))
        return replace(self, posterior=posterior, row_details=list(rows[2:]))

    def over_rows(
        self, table: pd.DataFrame, summarise: Callable[..., np.ndarray], *aligned: np.ndarray
    ) -> np.ndarray:
        """What `summarise` makes of each block's predictive, and of its part of `aligned`."""

        def read(rows: np.ndarray, predictive: Any) -> tuple[np.ndarray]:
            with _renumbering(rows):
                return (summarise(predictive, *(values[rows] for values in aligned)),)

        with _renumbering(table.index, table.index.name or "row"):
            return in_order(self.blocks(table), read)[0]

    def blocks(self, table: pd.DataFrame) -> Blocks:
        for start, x, unknown in self.encoder.chunks(table):
            with _renumbering(range(start, len(table))):
                for rows, predictive in self.predictive_by_block(x, unknown):
                    yield start + rows, predictive

    def predictive_by_block(self, x: np.ndarray, unknown: np.ndarray | None = None) -> Blocks:
        """`unknown` is the mask of `Encoder.chunks`."""
        if unknown is None or not unknown.any():
            for rows, draws in self.draws_by_block(x):
                yield rows, self.predictive(draws)
            return
        usual, novel = (np.flatnonzero(unknown.any(axis=1) == kind) for kind in (False, True))
        with _renumbering(usual):
            for rows, draws in self.draws_by_block(x[usual]):
                yield usual[rows], self.predictive(draws)
        with _renumbering(novel):
            for rows, draws in self.filled_draws_by_block(x[novel], unknown[novel]):
                yield novel[rows], self.predictive(tuple(map(np.concatenate, draws)))

    def predictive(self, draws: Draws) -> Any:
        return self.target.outcome(self.calibration.predictive(draws))

    def filled_draws_by_block(
        self, x: np.ndarray, unknown: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Draws]]:
        """With an axis for the stand-ins after the members'. They share out each member's draws."""
        count = POINTS if self.propagates else self.draws_per_member
        shares = np.resize(np.arange(count), (STAND_INS, max(POINTS, count // STAND_INS)))
        for start in range(0, len(x), _FILLED_ROWS):
            rows = np.arange(start, min(start + _FILLED_ROWS, len(x)))
            with _renumbering(np.tile(rows, STAND_INS)):
                filled = np.concatenate(self._filled(x[rows], unknown[rows]))
                parts = zip(*(draws for _, draws in self.draws_by_block(filled)), strict=True)
                joined = [np.concatenate(own, axis=2) for own in parts]
            places = np.arange(len(filled)).reshape(STAND_INS, 1, -1)
            yield rows, tuple(values[:, shares[..., None], places] for values in joined)

    def draws_by_block(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, Draws]]:
        """A few rows at a time, so that working memory does not grow with the table."""
        count = self.posterior.members * (POINTS if self.propagates else self.draws_per_member)
        size = _BLOCK_ROWS * max(1, _DRAWS_OF_A_BLOCK // count)
        for start in range(0, len(x), size):
            block = x[start : start + size]
            parts = [
                self._draws(block[at:][:_BLOCK_ROWS]) for at in range(0, len(block), _BLOCK_ROWS)
            ]
            draws = tuple(np.concatenate(a, axis=2, dtype=float) for a in zip(*parts, strict=True))
            is_finite = np.all([np.isfinite(a).all(axis=(0, 1, 3)) for a in draws], axis=0)
            if not is_finite.all():
                raise RowOverflowError(start + is_finite.argmin())
            yield np.arange(start, start + len(block)), draws

    def prediction_table(self, table: pd.DataFrame, coverage: float) -> pd.DataFrame:
        def records(predictive: Any) -> np.ndarray:
            return self.target.prediction_table(predictive, coverage).to_records(index=False)

        return pd.DataFrame(self.over_rows(table, records), table.index)

    def function_draws(self, table: pd.DataFrame, count: int) -> np.ndarray:
        """Joint draws of `Target.expected`: shape (count, rows, numbers)."""
        found = []
        for _, x, unknown in self.encoder.chunks(table):
            found.append(functions := self._functions(x, count))
            if len(novel := np.flatnonzero(unknown.any(axis=1))):
                for turn, filled in enumerate(self._filled(x[novel], unknown[novel])[:count]):
                    functions[turn::STAND_INS, novel] = self._functions(filled, count)[
                        turn::STAND_INS
                    ]
        return np.concatenate(found, axis=1)

    def _filled(self, x: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """Shape (stand-ins, rows, features)."""
        stand_ins = cast(np.ndarray, self.encoder.stand_in_features)
        return np.where(unknown[:, self.encoder.owners], stand_ins[:, None], x)

    def _functions(self, x: np.ndarray, count: int) -> np.ndarray:
        wanted, usual, blocks = -(-count // self.posterior.members), self.draws_per_member, []
        enough = replace(self, draws_per_member=max(wanted, usual), propagates=False)
        for rows, draws in enough.draws_by_block(x):
            behind_predictions = tuple(a[:, :usual] for a in draws)
            if self.propagates:
                ((_, behind_predictions),) = self.draws_by_block(x[rows])
                draws = tuple(map(_with_moments_of, behind_predictions, draws))
            functions = self.calibration.functions(draws, behind_predictions)
            # In turns again, so that any first few draws are spread over the members.
            blocks.append(np.stack([np.concatenate(a.swapaxes(0, 1))[:count] for a in functions]))
        return self.target.expected(*np.concatenate(blocks, axis=2))

    def _draws(self, x: np.ndarray) -> Draws:
        outputs = self._parameters(x)
        if self.propagates:
            shape = (self.posterior.members, POINTS, _BLOCK_ROWS, -1)
            return tuple(a.reshape(shape)[:, :, : len(x)] for a in outputs)
        # The members took turns.
        shape = (self.draws_per_member, self.posterior.members, _BLOCK_ROWS, -1)
        return tuple(a.reshape(shape).swapaxes(0, 1)[:, :, : len(x)] for a in outputs)

    @cached_property
    def _parameters(self) -> Callable[[np.ndarray], list[np.ndarray]]:
        """Of the likelihood, for up to a block of rows."""
        fit, inputs = self.posterior, self.posterior.inputs.rows[0].shape[1]
        width = padded_width(fit.model, fit.members, inputs, self.reserved_inputs)
        params = fit.stacked_params
        params = jax.device_put(params if width == inputs else with_inputs(params, width))
        read, each = (_propagated, 1) if self.propagates else (_drawn, self.draws_per_member)
        function = fit.map_draws(read, fit.members * each, self.key_data, reuse=True)

        def parameters(x: np.ndarray) -> list[np.ndarray]:
            block = np.zeros((_BLOCK_ROWS, width), x.dtype)
            block[: len(x), :inputs] = x
            return function(Inputs((block,)), params=params)

        return parameters

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "_parameters"}


@contextmanager
def _renumbering(rows: Any, word: Any = "row") -> Iterator[None]:
    """An overflow in some rows is told by their place among more."""
    try:
        yield
    except RowOverflowError as error:
        raise RowOverflowError(rows[error.row], word) from None


def _drawn(draw: Draw) -> list[Array]:
    return _likelihood_parameters(draw, draw.run())


def _propagated(draw: Draw) -> list[Array]:
    drawing = Drawing(MomentPropagation(draw.inputs.row_count))
    return _likelihood_parameters(draw, cast(VariationalMembers, draw.source).run(draw, drawing))


def _likelihood_parameters(draw: Draw, run: Run) -> list[Array]:
    likelihood = cast(Network, draw.model).likelihood
    names = likelihood.parameters(np.zeros((1, likelihood.outputs(1))), 1, {"noise": np.ones(1)})
    return [run.sites[name]["value"] for name in names]


def _with_moments_of(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Each member's draws, shifted and scaled to the mean and spread that predictions use."""
    changes = draws - draws.mean(axis=1, keepdims=True)
    spread = np.maximum(changes.std(axis=1, keepdims=True), np.finfo(float).tiny)
    return points.mean(axis=1, keepdims=True) + changes / spread * points.std(axis=1, keepdims=True)
