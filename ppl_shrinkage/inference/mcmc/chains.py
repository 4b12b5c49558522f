"""The one sampling loop: compiled chunks of draws, with one job for each team of chains."""

import time
from functools import partial
from itertools import cycle
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.mcmc.sampler import LogDensity, Position, Sampler
from ppl_shrinkage.inference.source import Arrays
from ppl_shrinkage.inference.structure import first_impossible_target
from ppl_shrinkage.inference.svi.guide import EMGuide
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.runtime.compilation import Compiled
from ppl_shrinkage.runtime.devices import chain_teams, usable_devices
from ppl_shrinkage.runtime.parallel import Report, side_by_side
from ppl_shrinkage.runtime.progress import next_chunk, progress_bar
from ppl_shrinkage.runtime.randomness import RandomStream
from ppl_shrinkage.support.checks import check_count

_LONGEST_CHUNK, _MOST_BYTES_IN_A_CHUNK = 64, 2**24
_MOST_BYTES_KEPT = 2**28


class Chains:
    """Threads, unlike `pmap`, need no global JAX setting, and no team waits for another."""

    def __init__(
        self, model: Model, sampler: Sampler, warmup: int, draws: int, thin: int | None = None
    ) -> None:
        check_count("draws", draws)
        if thin is not None:
            check_count("thin", thin)
            if thin > draws:
                raise ValueError(f"thin is {thin}, so none of {draws} draws is kept. Draw more.")
        self._model, self._sampler, self._thin = model, sampler, thin
        self._warmup, self._draws = int(warmup), int(draws)
        self._start, self._advance = Compiled(self._first_state), Compiled(self._advance_team)

    def run(
        self,
        keys: np.ndarray,
        starts: list[Position],
        inputs: Inputs,
        progress: bool | None,
        states: list[np.ndarray] | None = None,
    ) -> tuple[tuple[Arrays, Arrays], list[np.ndarray]]:
        """The kept draws and statistics, as (chains, draws, ...), and the last states' leaves.

        Given such leaves, the chains go on from them, and `starts` gives only their structure.
        """
        first = jax.tree.map(_stack, *(self._checked_state(start, inputs) for start in starts))
        if states is not None:
            # A field that a state has gained since it was saved keeps its first value.
            leaves, structure = jax.tree.flatten(first)
            leaves[: len(states)] = map(_restored, leaves, states)
            first = jax.tree.unflatten(structure, leaves)
        placed = []
        for team, device in zip(chain_teams(len(keys)), cycle(usable_devices())):
            team_state = jax.tree.map(lambda array, team=team: array[team], (first, keys))
            placed.append(jax.device_put((*team_state, inputs), device))
            self._advance(*placed[-1], 0, 0)  # No draw is made, but it is traced in this thread.

        fitting = max(1, _MOST_BYTES_KEPT // _bytes(starts))
        thin = self._thin or -(-self._draws // fitting)
        total = len(keys) * (self._warmup + self._draws)
        with progress_bar(total, "Sampling", "draw", progress) as bar:
            teams = side_by_side(
                [partial(self._run_team, team_state, thin) for team_state in placed], bar
            )
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *teams)

    def _checked_state(self, start: Position, inputs: Inputs) -> Any:
        state, log_density = self._start(start, inputs)
        if not np.isfinite(log_density):
            cause = inputs.first_non_finite() or first_impossible_target(
                EMGuide(self._model), inputs
            )
            cause = cause or "a target may be outside the model's support"
            raise ValueError(f"The chains cannot start, as the density is not finite: {cause}.")
        return state

    def _run_team(self, placed: Any, thin: int, report: Report) -> Any:
        states, keys, inputs = placed
        done, chunk, kept = 0, 1, []
        while done < (length := self._warmup + self._draws):
            began, count = time.perf_counter(), min(chunk, length - done)
            states, records = self._advance(states, keys, inputs, done, count)
            records = jax.device_get(records)
            count = min(count, records[1]["lp"].shape[1])
            numbers = done + 1 - self._warmup + np.arange(count)
            (wanted,) = np.nonzero((numbers > 0) & (numbers % thin == 0))
            if len(wanted):
                kept.append(jax.tree.map(partial(np.take, indices=wanted, axis=1), records))
            done += count
            report(count * len(keys))
            chunk = next_chunk(count, time.perf_counter() - began)
        made = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *kept)
        return made, [_storable(leaf) for leaf in jax.tree.leaves(states)]

    def _first_state(self, position: Position, inputs: Inputs) -> tuple[Any, Array]:
        log_density = LogDensity(self._model, inputs)
        state = self._sampler.init(position, log_density, self._warmup)
        # Weak types would change after one draw, and compile the chain a second time.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
        return state, log_density(position)

    def _advance_team(
        self, states: Any, keys: Array, inputs: Inputs, first: Array, count: Array
    ) -> Any:
        advance = partial(self._advance_chain, inputs=inputs, first=first, count=count)
        if len(keys) > 1:
            return jax.vmap(advance)(states, keys)
        # A batch of one would run both sides of every branch.
        alone = advance(*jax.tree.map(lambda array: array[0], (states, keys)))
        return jax.tree.map(lambda array: array[None], alone)

    def _advance_chain(
        self, state: Any, key_data: Array, inputs: Inputs, first: Array, count: Array
    ) -> Any:
        """It makes `count` draws, or fewer if its records have less room."""
        log_density = LogDensity(self._model, inputs)

        @jax.jit  # so that its shapes and the loop share one trace
        def draw(state: Any, number: Array) -> Any:
            key = RandomStream(key_data, number).key()
            state, position, statistics = self._sampler.step(key, state, log_density, self._warmup)
            return state, (
                log_density.constrain(position),
                {**statistics, "lp": log_density(position)},
            )

        def draw_and_keep(index: Array, carry: Any) -> Any:
            state, record = draw(carry[0], first + index)
            return state, jax.tree.map(lambda array, v: array.at[index].set(v), carry[1], record)

        _, shapes = jax.eval_shape(draw, state, first)
        room = min(max(1, _MOST_BYTES_IN_A_CHUNK // _bytes(shapes)), _LONGEST_CHUNK)
        records = jax.tree.map(lambda a: jnp.zeros((room, *a.shape), a.dtype), shapes)
        return lax.fori_loop(0, jnp.minimum(count, room), draw_and_keep, (state, records))


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _stack(*leaves: Array) -> Array:
    return jnp.stack(leaves)


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storable(leaf: Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _restored(like: Array, stored: Any) -> Array:
    return jax.random.wrap_key_data(stored) if _is_key(like) else jnp.asarray(stored, like.dtype)
