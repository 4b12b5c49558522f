"""The one training loop: compiled chunks of steps, with the host looking in between them."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from tqdm.auto import tqdm

from ppl_shrinkage.inference.batches import BatchStream, batch_weights
from ppl_shrinkage.inference.divergence import check_finite, check_no_blow_up
from ppl_shrinkage.inference.factors import Params
from ppl_shrinkage.inference.guide import EMGuide
from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.objectives import Objective, Step, Terms
from ppl_shrinkage.support.compilation import Compiled, pad_rows, padded_size
from ppl_shrinkage.support.randomness import RandomStream

# Each call pays to wake XLA's threads, so chunks are long; their row indices stay a few MB.
_LONGEST_PLAN = 4096
_MOST_PLANNED_ROWS = 2**19
# How long Ctrl-C and the progress bar may have to wait.
_SECONDS_PER_CHUNK = 0.25
_SMALLEST_PADDED_TABLE = 2048


class Trained(NamedTuple):
    """Parameters with any member axis first; `fit` and `kl` of shape (steps, *members)."""

    params: dict[str, np.ndarray]
    fit: np.ndarray
    kl: np.ndarray


class _Plan(NamedTuple):
    """The random words, and any row indices, of each step of a chunk."""

    words: Any
    rows: Any


class TrainingLoop:
    """Fits one model, or several members at once under `vmap`.

    Args:
        weights: One for each row, of shape (rows,) or (members, rows). None, on the full batch,
            also suits models whose likelihood does not split into rows.
        batch_size: None for the full batch, which the model sees unpadded and in order.
    """

    def __init__(
        self,
        guide: EMGuide,
        objective: Objective,
        optimizer: optax.GradientTransformation,
        inputs: Inputs,
        weights: np.ndarray | None = None,
        batch_size: int | None = None,
    ) -> None:
        self._guide, self._objective, self._inputs = guide, objective, inputs
        self._optimizer = optax.with_extra_args_support(optimizer)
        self._batch_size = batch_size
        self._weights = np.ones(inputs.row_count) if weights is None else weights
        self._members = self._weights.shape[:-1]
        rows_a_step = math.prod(self._members) * (batch_size or 1)
        self._plan_steps = max(1, min(_LONGEST_PLAN, _MOST_PLANNED_ROWS // rows_a_step))
        if batch_size is not None:
            # No batch holds a padding row: padding only lets tables share compiled code.
            size = padded_size(inputs.row_count, _SMALLEST_PADDED_TABLE)
            inputs = inputs.map_rows(lambda array: pad_rows(array, size))
            weights = pad_rows(batch_weights(self._weights, batch_size).T, size).T
        self._table, self._table_weights = jax.device_put((inputs, weights))
        self._start = Compiled(self._start_members)
        self._advance = Compiled(self._advance_members)

    def run(self, words: np.ndarray, steps: int, progress: bool | None = None) -> Trained:
        """Train from scratch. `progress=None` shows a bar only on a terminal."""
        rng = np.random.default_rng(np.asarray(words))
        streams = self._batch_streams(rng)
        state = self._start(self._random_words(rng), self._table)
        history = np.empty((steps, 2, *self._members))
        done, chunk = 0, 4
        hidden = None if progress is None else not progress
        with tqdm(total=steps, desc="Fitting", unit="step", disable=hidden, leave=False) as bar:
            while done < steps:
                offset = done % self._plan_steps
                if offset == 0:
                    plan = self._plan(rng, streams)
                count = min(chunk, steps - done, self._plan_steps - offset)
                began = time.perf_counter()
                state, terms = self._advance(
                    state, self._table, self._table_weights, plan, done, done + count
                )
                terms = history[done : done + count] = np.asarray(terms)[offset : offset + count]
                check_finite(np.isfinite(terms), done, self._inputs)
                done += count
                bar.update(count)
                chunk = max(1, int(count * _SECONDS_PER_CHUNK / (time.perf_counter() - began)))

        params = jax.device_get(state[0])
        finite = all(np.isfinite(value).all() for value in params.values())
        check_finite(np.array([finite]), steps - 1, self._inputs)
        fit, kl = history[:, 0], history[:, 1]
        check_no_blow_up(fit + self._objective.kl_weight * kl, self._inputs.row_count)
        return Trained(params, fit, kl)

    def _batch_streams(self, rng: np.random.Generator) -> list[BatchStream]:
        if self._batch_size is None:
            return []
        return [BatchStream(row, self._batch_size, rng) for row in np.atleast_2d(self._weights)]

    def _random_words(self, rng: np.random.Generator, *leading: int) -> np.ndarray:
        return rng.integers(2**32, size=(*leading, *self._members, 2), dtype=np.uint32)

    def _plan(self, rng: np.random.Generator, streams: list[BatchStream]) -> _Plan:
        """Always for the longest chunk, so that timing never changes the result."""
        rows = None
        if streams:
            rows = np.stack([stream.take(self._plan_steps) for stream in streams], axis=1)
            rows = rows.reshape(self._plan_steps, *self._members, -1)
        return _Plan(self._random_words(rng, self._plan_steps), rows)

    def _over_members(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function) if self._members else function

    def _start_members(self, words: Array, table: Inputs) -> Any:
        if self._batch_size is not None:
            first_rows = np.arange(self._batch_size) % table.row_count
            table = table.map_rows(lambda array: array[first_rows])

        def start(words: Array) -> Any:
            run = self._guide.run(table.bind(self._guide.model), None, RandomStream(words))
            # Weak types would change after one step, and compile the loop a second time.
            params = jax.tree.map(lambda value: jnp.asarray(value, float), run.params)
            return params, self._optimizer.init(params)

        return self._over_members(start)(words)

    def _advance_members(
        self, state: Any, table: Inputs, weights: Any, plan: _Plan, first: Array, stop: Array
    ) -> tuple[Any, Array]:
        """Take steps `first` to `stop`. They are run-time values, so one program serves all."""

        def step(number: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            state, history = carry
            slot = number % self._plan_steps
            planned = jax.tree.map(lambda array: array[slot], plan)
            update = self._over_members(lambda *member: self._update(table, number, *member))
            state, terms = update(state, weights, planned)
            return state, history.at[slot].set(jnp.stack(terms))

        history = jnp.zeros((self._plan_steps, 2, *self._members))
        return lax.fori_loop(first, stop, step, (state, history))

    def _update(
        self, table: Inputs, number: Array, state: Any, weights: Any, plan: _Plan
    ) -> tuple[Any, Terms]:
        params, optimizer_state = state
        batch = table
        if plan.rows is not None:
            batch = table.map_rows(lambda array: array.at[plan.rows].get(mode="promise_in_bounds"))
            weights = weights.at[plan.rows].get(mode="promise_in_bounds")

        def loss(params: Params) -> tuple[Array, Terms]:
            call_model = batch.bind(self._guide.model)
            kl_weight = self._objective.kl_weight_at(number)
            step = Step(self._guide, call_model, params, plan.words, kl_weight, weights)
            terms = self._objective.terms(step)
            return terms.fit + kl_weight * terms.kl, terms

        (value, terms), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        # Line searches and plateau schedules read these; other optimisers ignore them.
        extras = {"value": value, "grad": gradient, "value_fn": lambda params: loss(params)[0]}
        updates, optimizer_state = self._optimizer.update(
            gradient, optimizer_state, params, **extras
        )
        return (optax.apply_updates(params, updates), optimizer_state), terms
