"""Running NumPyro's NUTS kernel: compiled chunks of draws, with one thread for each chain."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.svi.factors import Params
from ppl_shrinkage.inference.trace import Model
from ppl_shrinkage.support.checks import check_count, is_number
from ppl_shrinkage.support.compilation import Compiled
from ppl_shrinkage.support.progress import next_chunk, progress_bar
from ppl_shrinkage.support.threads import in_threads

_LONGEST_CHUNK = 64
_FIRST_STEP_SIZE = 0.01
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sampler:
    """The settings of `fit_nuts`."""

    chains: int = 4
    warmup: int = 500
    draws: int = 500
    max_tree_depth: int = 8
    target_accept: float = 0.9

    def __post_init__(self) -> None:
        for name in ("chains", "warmup", "draws", "max_tree_depth"):
            check_count(name, getattr(self, name))
        if self.max_tree_depth > 20:
            raise ValueError("A tree depth above 20 is a million steps a draw. Lower it.")
        if not (is_number(self.target_accept) and 0 < self.target_accept < 1):
            raise ValueError(
                f"target_accept must lie strictly between 0 and 1, but is {self.target_accept!r}."
            )


class Chains:
    """Threads, unlike `pmap`, need no global JAX setting, and no chain waits for another's tree.

    Args:
        start: From random key_data and the inputs to a point on the unconstrained scale.
    """

    def __init__(
        self, model: Model, sampler: Sampler, start: Callable[[Array, Inputs, Any], Params]
    ) -> None:
        self._model, self._sampler, self._first_point = model, sampler, start
        self._init_kernel, self._kernel = hmc(potential_fn_gen=self._potential, algo="NUTS")
        self._start, self._advance = Compiled(self._first_state), Compiled(self._advance_chain)

    def run(
        self, key_data: np.ndarray, inputs: Inputs, start_params: Any, progress: bool | None
    ) -> tuple[Arrays, Arrays]:
        """The draws and the sampler's statistics after warm-up, of shape (chains, draws, ...)."""
        sampler, devices = self._sampler, jax.local_devices()
        seeds = np.random.default_rng(key_data).integers(
            2**32, size=(sampler.chains, 2), dtype="u4"
        )
        states = [self._start(seed, inputs, start_params) for seed in seeds]
        if not all(np.isfinite(state.potential_energy) for state in states):
            cause = inputs.first_non_finite() or "a target may lie outside the likelihood's support"
            raise ValueError(f"NUTS cannot start, as the log density is not finite: {cause}.")
        # Traced and compiled here, since NumPyro's handlers are shared by all threads.
        self._advance(*jax.device_put((states[0], inputs), devices[0]), 0)

        stop = threading.Event()
        total = sampler.chains * (sampler.warmup + sampler.draws)
        with progress_bar(total, "Sampling", "draw", progress) as bar:
            jobs = []
            for chain, state in enumerate(states):
                placed = jax.device_put((state, inputs), devices[chain % len(devices)])
                jobs.append(partial(self._run_chain, placed[0], placed[1], stop, bar.update))
            chains = in_threads(jobs, stop)
        return jax.tree.map(lambda *arrays: np.stack(arrays), *chains)

    def _run_chain(
        self, state: Any, inputs: Inputs, stop: threading.Event, count_draws: Callable[[int], Any]
    ) -> Any:
        warmup, total = self._sampler.warmup, self._sampler.warmup + self._sampler.draws
        done, chunk, kept = 0, 1, []
        while done < total:
            if stop.is_set():
                return None
            count = min(chunk, _LONGEST_CHUNK, (warmup if done < warmup else total) - done)
            began = time.perf_counter()
            state, records = self._advance(state, inputs, count)
            records = jax.device_get(records)
            if done >= warmup:
                kept.append(jax.tree.map(lambda array, count=count: array[:count], records))
            done += count
            count_draws(count)
            chunk = next_chunk(count, time.perf_counter() - began)
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *kept)

    def _potential(self, inputs: Inputs) -> Callable[[Params], Array]:
        return partial(potential_energy, self._model, inputs.rows, inputs.shared)

    def _first_state(self, key_data: Array, inputs: Inputs, start_params: Any) -> Any:
        state = self._init_kernel(
            self._first_point(key_data, inputs, start_params),
            self._sampler.warmup,
            step_size=_FIRST_STEP_SIZE,
            target_accept_prob=self._sampler.target_accept,
            max_tree_depth=self._sampler.max_tree_depth,
            trajectory_length=None,
            model_args=(inputs,),
            rng_key=jax.random.wrap_key_data(key_data, impl="threefry2x32"),
        )
        # Weak types would change after one draw, and trace the chain again inside a thread.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)

    def _advance_chain(self, state: Any, inputs: Inputs, count: Array) -> Any:
        def record(state: Any) -> Any:
            return constrain_fn(self._model, inputs.rows, inputs.shared, state.z), {
                "diverging": state.diverging,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
                "energy": state.energy,
                "lp": -state.potential_energy,
            }

        def draw(index: Array, carry: Any) -> Any:
            state = self._kernel(carry[0], model_args=(inputs,))
            return state, jax.tree.map(lambda a, v: a.at[index].set(v), carry[1], record(state))

        shapes = jax.eval_shape(record, state)
        records = jax.tree.map(lambda a: jnp.zeros((_LONGEST_CHUNK, *a.shape), a.dtype), shapes)
        return lax.fori_loop(0, count, draw, (state, records))
