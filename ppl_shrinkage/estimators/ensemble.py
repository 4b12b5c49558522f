"""Fitted networks of one architecture, and their draws on new rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_shrinkage.estimators.predictive import Draws
from ppl_shrinkage.inference.guide import EMGuide
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.posterior import Posterior
from ppl_shrinkage.inference.survey import Survey
from ppl_shrinkage.model.likelihoods import MEAN, NOISE_SCALE
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.support.compilation import Compiled, pad_rows
from ppl_shrinkage.support.randomness import RandomStream

# One block size means one compilation, and the same arithmetic for a row whatever its company.
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Ensemble:
    """`params` have a leading member axis. `words` fix the draws, so predictions repeat."""

    network: Network
    params: Mapping[str, np.ndarray]
    words: np.ndarray
    draws_per_member: int

    def draws_by_block(self, x: np.ndarray) -> Iterator[tuple[slice, Draws]]:
        """A few rows at a time, so that working memory does not grow with the table."""
        params = jax.device_put(dict(self.params))
        for start in range(0, len(x), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            outputs = self._compiled(params, pad_rows(x[rows], _BLOCK_ROWS), self.words)
            draws = Draws(*(np.asarray(a, float)[:, :, : len(x[rows])] for a in outputs))
            if not np.isfinite(draws).all():
                row = start + np.argwhere(~np.isfinite(draws))[0, 3]
                raise ValueError(
                    f"The network overflows on row {row}, which lies far outside the training "
                    "data. Check that row's values and units."
                )
            yield rows, draws

    def as_posterior(self, x: np.ndarray, y: np.ndarray) -> Posterior:
        """The only member, with these rows as its data, for the functions that analyse fits."""
        if any(len(value) > 1 for value in self.params.values()):
            raise ValueError(
                "This needs one network, but the regressor is an ensemble. Fit it with members=1."
            )
        guide, inputs = self._guide(), Inputs.of((x, y))
        params = {name: value[0] for name, value in self.params.items()}
        return Posterior(guide, params, inputs, Survey.of(guide, inputs), history={})

    @cached_property
    def _compiled(self) -> Compiled:
        # The closure must not hold `self`: a cycle would keep dropped models in memory.
        network, draws, guide = self.network, self.draws_per_member, self._guide()

        def all_draws(params: dict[str, Array], x: Array, words: Array) -> list[Array]:
            def one_draw(index: Array) -> list[Array]:
                member = {name: value[index // draws] for name, value in params.items()}
                sites = guide.run(lambda: network(x), member, RandomStream(words, index)).sites
                return [sites[name]["value"] for name in (MEAN, NOISE_SCALE)]

            members = len(next(iter(params.values())))
            outputs = lax.map(one_draw, jnp.arange(members * draws))
            return [output.reshape(members, draws, len(x), -1) for output in outputs]

        return Compiled(all_draws)

    def _guide(self) -> EMGuide:
        are_points = not any(name.endswith(".log_std") for name in self.params)
        return EMGuide(self.network, point_estimates=are_points)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}
