"""What the host prepares for each training step: its rows, key, KL weight and learning rate.

The host shuffles the rows, because sorting on the device costs more than a step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.runtime.devices import spread_over_devices


class BatchStream:
    """Batches cut from one shuffle after another, so that none is short or padded.

    Rows of weight 0 never appear, which is how an ensemble member leaves its fold out.
    """

    def __init__(self, weights: np.ndarray, batch_size: int, rng: np.random.Generator) -> None:
        self._rows = np.flatnonzero(weights).astype(np.int32)
        self._batch_size = batch_size
        self._rng = rng
        self._waiting = self._rows[:0]

    def take(self, steps: int) -> np.ndarray:
        """Row indices of shape (steps, batch size)."""
        needed = steps * self._batch_size
        epochs = -(-(needed - len(self._waiting)) // len(self._rows))
        if epochs > 0:
            shuffled = self._rng.permuted(np.tile(self._rows, (epochs, 1)), axis=1)
            self._waiting = np.concatenate([self._waiting, shuffled.ravel()])
        taken, self._waiting = self._waiting[:needed], self._waiting[needed:]
        return taken.reshape(steps, self._batch_size)


def batch_weights(weights: np.ndarray, batch_size: int) -> np.ndarray:
    """Multiply the weights by N / B, which makes a batch's sum unbiased for the whole sum."""
    return weights * np.count_nonzero(weights, axis=-1, keepdims=True) / batch_size


class Plan(NamedTuple):
    """Each field has the shape (members, steps, ...). The full batch has no `rows`."""

    key_data: Any
    kl_weight: Any
    learning_rate: Any
    rows: Any


class Planner:
    """It plans one team's steps, always as many at once, so that timing changes no result."""

    def __init__(
        self,
        objective: Objective,
        key_data: np.ndarray,
        weights: np.ndarray,
        batch_size: int | None,
        length: int,
        learning_rate: float,
    ) -> None:
        self._objective, self._length, self._learning_rate = objective, length, learning_rate
        self._rngs, shufflers = zip(
            *(np.random.default_rng(key).spawn(2) for key in key_data), strict=True
        )
        pairs = zip(weights, shufflers, strict=True)
        self._streams = [BatchStream(w, batch_size, rng) for w, rng in pairs] if batch_size else []
        self.starting_keys = spread_over_devices(_keys(self._rngs, 1)[:, 0], len(key_data))
        self._first, self._plan = 0, self._next_plan(0)

    def covering(self, step: int) -> Plan:
        """Ask for the steps in order."""
        if step == self._first + self._length:
            self._first, self._plan = step, self._next_plan(step)
        return self._plan

    def _next_plan(self, first: int) -> Plan:
        members, rows = len(self._rngs), None
        if self._streams:
            rows = np.stack([stream.take(self._length) for stream in self._streams])
        kl_weights = self._objective.kl_weight_at(first + np.arange(self._length))
        rates = np.full((members, self._length), float(self._learning_rate))
        plan = Plan(_keys(self._rngs, self._length), np.tile(kl_weights, (members, 1)), rates, rows)
        return spread_over_devices(plan, members)


def _keys(rngs: Sequence[np.random.Generator], steps: int) -> np.ndarray:
    return np.stack([rng.integers(2**32, size=(steps, 2), dtype=np.uint32) for rng in rngs])
