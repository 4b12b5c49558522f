"""Compile each distinct computation once, however many Python objects describe it."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from ppl_shrinkage.runtime.forks import check_is_not_forked
from ppl_shrinkage.runtime.parallel import tracing

_MOST_PROGRAMS_KEPT = 48
_programs: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()
_traces: OrderedDict[Hashable, Any] = OrderedDict()


class Compiled:
    """Like `jax.jit(function)`, but it shares machine code with every equal computation.

    `jax.jit` recognises a function by identity. That compiles again for each new closure or
    `optax.adam(...)`, and runs stale code after a global that a model reads has changed.
    Recognising the lowered program instead has neither fault, and costs one trace per instance.

    Args:
        identity: A description of all that `function` closes over, where there is one. Instances
            with the same identity share their traces too.
    """

    def __init__(self, function: Callable[..., Any], identity: str | None = None) -> None:
        self._function, self._identity = function, identity
        self._by_signature: dict[Hashable, tuple[Callable[..., Any], Any]] = {}
        if identity is not None:
            key = (function.__qualname__, identity, str(jax.config.values))
            self._by_signature = _remembered(_traces, key, dict)

    def __call__(self, *args: Any) -> Any:
        check_is_not_forked()
        leaves, structure = jax.tree.flatten(args)
        settings = jax.default_device.value, jax.default_matmul_precision.value
        types = (*settings, *map(_type_and_place, leaves))
        if (structure, types) not in self._by_signature:
            self._by_signature[structure, types] = self._compile(leaves, structure, types)
        program, output_structure = self._by_signature[structure, types]
        return jax.tree.unflatten(output_structure, program(*leaves))

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function, self._identity)  # Machine code stays in its process.

    def _compile(self, leaves: list[Any], structure: Any, types: Hashable) -> tuple[Any, Any]:
        output_structure = None

        # A fresh function keeps JAX's own trace cache, which goes by identity, out of it.
        def flat(*leaves: Any) -> list[Any]:
            nonlocal output_structure
            results = self._function(*jax.tree.unflatten(structure, leaves))
            outputs, output_structure = jax.tree.flatten(results)
            return outputs

        with tracing:
            lowered = jax.jit(flat, keep_unused=True).lower(*leaves)
        text = lowered.as_text()
        # The text does not say which Python is called back, nor what a hoisted constant holds.
        if "callback" in text or "jax.const" in text:
            return lowered.compile(), output_structure
        key = (hashlib.sha256(text.encode()).digest(), types)
        return _remembered(_programs, key, lowered.compile), output_structure


def padded_size(rows: int, smallest: int) -> int:
    """The next power of two: arrays padded to it come in few shapes, so few are compiled."""
    return max(smallest, 1 << (rows - 1).bit_length())


def pad_rows(array: np.ndarray, size: int) -> np.ndarray:
    if size == len(array):
        return array
    return np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))


def _type_and_place(leaf: Any) -> Hashable:
    is_placed = isinstance(leaf, jax.Array) and leaf.committed
    return jax.typeof(leaf), leaf.sharding if is_placed else None


def _remembered(cache: OrderedDict[Any, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    with tracing:
        cache[key] = cache.pop(key) if key in cache else make()
        if len(cache) > _MOST_PROGRAMS_KEPT:
            cache.popitem(last=False)
        return cache[key]
