"""What the host prepares for the training loop: each step's key, KL weight, rate and rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_shrinkage.inference.svi.batches import BatchStream
from ppl_shrinkage.inference.svi.objectives import Objective
from ppl_shrinkage.runtime.devices import spread_over_devices


class Plan(NamedTuple):
    """Each of shape (members, steps, ...). The full batch has no `rows`."""

    key_data: Any
    kl_weight: Any
    learning_rate: Any
    rows: Any


class Planner:
    """For one team. Its plans all have one length, so that timing never changes the result."""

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
