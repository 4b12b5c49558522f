"""Fitted networks of one architecture, and their draws on new rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_shrinkage.estimators.predictive import Draws
from ppl_shrinkage.inference.mcmc.stored import Replay
from ppl_shrinkage.inference.specs import identity_of
from ppl_shrinkage.inference.svi.guide import guide_for
from ppl_shrinkage.inference.trace import Model, Run, Source
from ppl_shrinkage.model.network import Network
from ppl_shrinkage.support.compilation import Compiled, pad_rows
from ppl_shrinkage.support.randomness import RandomStream

# One block size means one compilation, and the same arithmetic for a row whatever its company.
_BLOCK_ROWS = 256
_PADDING_STEP = 32
_FIRST_LAYER = ("hidden0_weight.", "hidden0_unit.")


def padded_width(network: Network, members: int, x: np.ndarray, reserved: int) -> int:
    """Columns of zeros let tables of different widths, before and after screening, share code.

    A single network is left as it is, so that its bound is exactly the model's.
    """
    if members == 1 or not network.hidden or network.prior.fan_in:
        return x.shape[1]
    inputs = max(x.shape[1], reserved)
    return max(_PADDING_STEP, inputs + -inputs % _PADDING_STEP)


def with_width(array: np.ndarray, width: int) -> np.ndarray:
    """Pad or cut the second axis."""
    missing = max(0, width - array.shape[1])
    return np.pad(array[:, :width], [(0, 0), (0, missing)] + [(0, 0)] * (array.ndim - 2))


def with_inputs(params: Mapping[str, np.ndarray], width: int) -> dict[str, np.ndarray]:
    """The members' parameters for this many inputs."""
    return {k: with_width(v, width) if k.startswith(_FIRST_LAYER) else v for k, v in params.items()}


@dataclass(frozen=True)
class InTurn:
    """A source whose `params` have a leading member axis. The members take turns to draw."""

    source: Source

    @property
    def model(self) -> Model:
        return self.source.model

    def run(
        self, call_model: Callable[[], Any], params: Mapping[str, Array], stream: RandomStream
    ) -> Run:
        member = {name: value[stream.draw % len(value)] for name, value in params.items()}
        return self.source.run(call_model, member, stream)


@dataclass(frozen=True)
class Ensemble:
    """`params` have a leading member axis. `key_data` fix the draws, so predictions repeat."""

    network: Network
    params: Mapping[str, np.ndarray]
    key_data: np.ndarray
    draws_per_member: int
    #: Whether `params` hold NUTS's draws.
    is_sampled: bool = False
    #: It is padded as if it had at least this many inputs.
    reserved_inputs: int = 0

    @property
    def members(self) -> int:
        return len(next(iter(self.params.values())))

    @property
    def source(self) -> Source:
        return Replay(self.network) if self.is_sampled else guide_for(self.network, self.params)

    def member(self, index: int, inputs: int | None = None) -> dict[str, np.ndarray]:
        params = self.params if inputs is None else with_inputs(self.params, inputs)
        return {name: value[index] for name, value in params.items()}

    def padded(self, x: np.ndarray) -> np.ndarray:
        return with_width(x, padded_width(self.network, self.members, x, self.reserved_inputs))

    def draws_by_block(self, x: np.ndarray, first_row: int = 0) -> Iterator[tuple[slice, Draws]]:
        """A few rows at a time, so that working memory does not grow with the table."""
        params = jax.device_put(with_inputs(self.params, self.padded(x[:0]).shape[1]))
        for start in range(0, len(x), _BLOCK_ROWS):
            block = self.padded(x[start : start + _BLOCK_ROWS])
            outputs = self._compiled(params, pad_rows(block, _BLOCK_ROWS), self.key_data)
            draws = tuple(np.asarray(a, float)[:, :, : len(block)] for a in outputs)
            start += first_row
            if not np.isfinite(draws).all():
                raise ValueError(
                    f"The network overflows on row {start + np.argwhere(~np.isfinite(draws))[0, 3]}"
                    ", which lies far outside the training data. Check that row's values and units."
                )
            yield slice(start, start + len(block)), draws

    @cached_property
    def _compiled(self) -> Compiled:
        # The closure must not hold `self`: a cycle would keep dropped models in memory.
        network, source = self.network, InTurn(self.source)
        members, draws = self.members, self.draws_per_member

        def all_draws(params: dict[str, Array], x: Array, key_data: Array) -> list[Array]:
            def one_draw(index: Array) -> list[Array]:
                sites = source.run(lambda: network(x), params, RandomStream(key_data, index)).sites
                return [sites[name]["value"] for name in network.likelihood.parameter_sites]

            outputs = lax.map(one_draw, jnp.arange(members * draws))
            return [output.reshape(draws, members, len(x), -1).swapaxes(0, 1) for output in outputs]

        return Compiled(all_draws, identity_of(network, draws, self.is_sampled))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}
