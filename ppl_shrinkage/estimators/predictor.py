"""A fitted estimator: an encoder, a target, a `Posterior` and a calibration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import jax
import numpy as np
import pandas as pd
from jax import Array

from ppl_shrinkage.estimators.padding import padded_width, with_inputs, with_width
from ppl_shrinkage.estimators.rows import Rows
from ppl_shrinkage.estimators.targets.base import Calibration, Draws, RowOverflowError, Target
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.source import Draw
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.storage.codec import Saved
from ppl_shrinkage.support.compilation import pad_rows
from ppl_shrinkage.tables.encoder import Encoder

# One block size means one compilation, and the same arithmetic for a row whatever its company.
_BLOCK_ROWS = 256


@dataclass(eq=False)
class Predictor(Saved):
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

    @property
    def rows(self) -> Rows:
        return Rows(*self.posterior.inputs.rows, *self.row_details)

    def with_rows(self, rows: Rows) -> Self:
        posterior = replace(self.posterior, inputs=Inputs((rows.x, rows.y)))
        return replace(self, posterior=posterior, row_details=list(rows[2:]))

    def over_rows(
        self, table: pd.DataFrame, summarise: Callable[..., Any], *aligned: np.ndarray
    ) -> list[Any]:
        """What `summarise` makes of each block's predictive, and of its part of `aligned`."""
        results, done = [], 0
        try:
            for _, x in self.encoder.chunks(table):
                for rows, predictive in self.predictive_by_block(x):
                    end = done + rows.stop - rows.start
                    results.append(summarise(predictive, *(a[done:end] for a in aligned)))
                    done = end
        except RowOverflowError as error:
            raise RowOverflowError(
                table.index[done + error.row], table.index.name or "row"
            ) from None
        return results

    def predictive_by_block(self, x: np.ndarray) -> Iterator[tuple[slice, Any]]:
        return ((rows, self.calibration.predictive(d)) for rows, d in self.draws_by_block(x))

    def draws_by_block(self, x: np.ndarray) -> Iterator[tuple[slice, Draws]]:
        """A few rows at a time, so that working memory does not grow with the table."""
        members = self.posterior.members
        width = padded_width(self.posterior.model, members, x.shape[1])
        params = self.posterior.stacked_params
        params = jax.device_put(params if width == x.shape[1] else with_inputs(params, width))
        for start in range(0, len(x), _BLOCK_ROWS):
            block = with_width(x[start : start + _BLOCK_ROWS], width)
            outputs = self._parameters(Inputs((pad_rows(block, _BLOCK_ROWS),)), params=params)
            # The members took turns.
            by_turn = (a.reshape(self.draws_per_member, members, _BLOCK_ROWS, -1) for a in outputs)
            draws = tuple(a.swapaxes(0, 1)[:, :, : len(block)].astype(float, "C") for a in by_turn)
            if not np.isfinite(draws).all():
                raise RowOverflowError(np.argwhere(~np.isfinite(draws))[0, 3])
            yield slice(start, start + len(block)), draws

    def prediction_table(self, table: pd.DataFrame, coverage: float) -> pd.DataFrame:
        blocks = self.over_rows(table, lambda block: self.target.prediction_table(block, coverage))
        return pd.concat(blocks).set_axis(table.index)

    def function_draws(self, table: pd.DataFrame, count: int) -> np.ndarray:
        """Joint draws of `Target.expected`: shape (count, rows, numbers)."""
        wanted, usual = -(-count // self.posterior.members), self.draws_per_member
        enough = self if wanted <= usual else replace(self, draws_per_member=wanted)
        blocks = []
        for _, draws in enough.draws_by_block(self.encoder.encode(table)):
            functions = self.calibration.functions(draws, tuple(a[:, :usual] for a in draws))
            # In turns again, so that any first few draws are spread over the members.
            blocks.append(np.stack([np.concatenate(a.swapaxes(0, 1))[:count] for a in functions]))
        return self.target.expected(*np.concatenate(blocks, axis=2))

    @cached_property
    def _parameters(self) -> Callable[..., Any]:
        draws = self.posterior.members * self.draws_per_member
        return self.posterior.map_draws(_likelihood_parameters, draws, self.key_data, reuse=True)

    def __getstate__(self) -> dict[str, Any]:
        return self.__saved_state__()


def _likelihood_parameters(draw: Draw) -> list[Array]:
    sites = draw.run().sites
    return [sites[name]["value"] for name in cast(Network, draw.model).likelihood.parameter_sites]
