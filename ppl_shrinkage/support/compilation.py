"""Compile each distinct computation once, however many Python objects describe it."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

_MOST_PROGRAMS_KEPT = 48
_programs: OrderedDict[bytes, Callable[..., Any]] = OrderedDict()
_traces: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.Lock()


class Compiled:
    """Like `jax.jit(function)`, but it shares machine code with every equal computation.

    `jax.jit` recognises a function by identity. That compiles again for each new closure or
    `optax.adam(...)`, and runs stale code after a global that a model reads has changed.
    Recognising the traced program instead has neither fault, and costs one trace per instance.

    Args:
        identity: A description of all that `function` closes over, where there is one. Instances
            with the same identity share their traces too.
    """

    def __init__(self, function: Callable[..., Any], identity: str | None = None) -> None:
        self._function = function
        self._by_signature: dict[Hashable, tuple[Callable[..., Any], Any]] = {}
        if identity is not None:
            key = (function.__qualname__, identity, str(jax.config.values))
            self._by_signature = _remembered(_traces, key, dict)

    def __call__(self, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        signature = (structure, tuple(jax.typeof(leaf) for leaf in leaves))
        if signature not in self._by_signature:
            # The fresh lambda keeps JAX's own trace cache, which goes by identity, out of it.
            jaxpr, outputs = jax.make_jaxpr(lambda *a: self._function(*a), return_shape=True)(*args)
            self._by_signature[signature] = (_shared_program(jaxpr), jax.tree.structure(outputs))
        program, output_structure = self._by_signature[signature]
        return jax.tree.unflatten(output_structure, program(*leaves))


def padded_size(rows: int, smallest: int) -> int:
    """The next power of two: arrays padded to it come in few shapes, so few are compiled."""
    return max(smallest, 1 << (rows - 1).bit_length())


def pad_rows(array: np.ndarray, size: int) -> np.ndarray:
    return np.pad(array, [(0, size - len(array))] + [(0, 0)] * (array.ndim - 1))


def _shared_program(jaxpr: Any) -> Callable[..., Any]:
    digest = hashlib.sha256(str(jaxpr).encode())
    for constant in _constants(jaxpr):
        digest.update(constant)
    return _remembered(_programs, digest.digest(), lambda: jax.jit(jaxpr_as_fun(jaxpr)))


def _remembered(cache: OrderedDict[Any, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    with _lock:
        cache[key] = cache.pop(key) if key in cache else make()
        if len(cache) > _MOST_PROGRAMS_KEPT:
            cache.popitem(last=False)
        return cache[key]


def _constants(node: Any) -> Iterator[bytes]:
    """The values inside a jaxpr, which its printed form rounds or leaves out."""
    if isinstance(node, tuple | list):
        for item in node:
            yield from _constants(item)
    elif isinstance(node, Literal):
        yield _as_bytes(node.val)
    elif hasattr(node, "eqns"):
        yield from map(_as_bytes, getattr(node, "consts", ()))
        yield from _constants(getattr(node, "jaxpr", node).outvars)
        for equation in node.eqns:
            yield from _constants([*equation.invars, *equation.params.values()])
            if "callback" in equation.params:
                yield str(id(equation.params["callback"])).encode()


def _as_bytes(value: Any) -> bytes:
    if jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    return np.asarray(value).tobytes()
