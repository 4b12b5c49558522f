"""The one sampling loop: compiled chunks of draws, with one thread for each chain."""

import threading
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
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.support.checks import check_count
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.progress import next_chunk, progress_bar
from ppl_shrinkage.support.randomness import RandomStream
from ppl_shrinkage.support.threads import in_threads

_LONGEST_CHUNK = 64


class Chains:
    """Threads, unlike `pmap`, need no global JAX setting, and no chain waits for another's tree."""

    def __init__(self, model: Model, sampler: Sampler, warmup: int, draws: int) -> None:
        check_count("warmup", warmup)
        check_count("draws", draws)
        self._model, self._sampler = model, sampler
        self._warmup, self._length = int(warmup), int(warmup + draws)
        self._start, self._advance = Compiled(self._first_state), Compiled(self._advance_chain)

    def run(
        self, keys: np.ndarray, starts: list[Position], inputs: Inputs, progress: bool | None
    ) -> tuple[Arrays, Arrays]:
        """The draws and the sampler's statistics after warm-up, of shape (chains, draws, ...)."""
        placed = []
        for key, start, device in zip(keys, starts, cycle(jax.local_devices())):
            state, log_density = self._start(start, inputs)
            if not np.isfinite(log_density):
                cause = inputs.first_non_finite() or "a target may be outside the model's support"
                raise ValueError(f"The chains cannot start, as the density is not finite: {cause}.")
            placed.append(jax.device_put((state, key, inputs), device))
            self._advance(*placed[-1], 0, 0)  # No draw is made, but it is traced in this thread.

        stop = threading.Event()
        with progress_bar(len(starts) * self._length, "Sampling", "draw", progress) as bar:
            chains = in_threads([partial(self._run_chain, p, stop, bar) for p in placed], stop)
        return jax.tree.map(lambda *arrays: np.stack(arrays), *chains)

    def _run_chain(self, placed: Any, stop: threading.Event, bar: Any) -> Any:
        state, *fixed = placed
        done, chunk, kept = 0, 1, []
        while done < self._length:
            if stop.is_set():
                return None
            end = self._warmup if done < self._warmup else self._length
            count = min(chunk, _LONGEST_CHUNK, end - done)
            began = time.perf_counter()
            state, records = self._advance(state, *fixed, done, count)
            records = jax.device_get(records)
            if done >= self._warmup:
                kept.append(jax.tree.map(lambda array, count=count: array[:count], records))
            done += count
            bar.update(count)
            chunk = next_chunk(count, time.perf_counter() - began)
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *kept)

    def _first_state(self, position: Position, inputs: Inputs) -> tuple[Any, Array]:
        log_density = LogDensity(self._model, inputs)
        state = self._sampler.init(position, log_density, self._warmup)
        # Weak types would change after one draw, and compile the chain a second time.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
        return state, log_density(position)

    def _advance_chain(
        self, state: Any, key_data: Array, inputs: Inputs, first: Array, count: Array
    ) -> Any:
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
        records = jax.tree.map(lambda a: jnp.zeros((_LONGEST_CHUNK, *a.shape), a.dtype), shapes)
        return lax.fori_loop(0, count, draw_and_keep, (state, records))
