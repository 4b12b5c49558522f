"""The named activations, on NumPy or JAX arrays.

Each maps 0 to 0, so that a block whose scale is 0 passes its input through unchanged.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_shrinkage.support.arrays import is_numpy, namespace
from ppl_shrinkage.support.lazy import jax, jnp

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def relu(x: Any) -> Any:
    return np.maximum(x, 0) if is_numpy(x) else jax.nn.relu(x)


def gelu(x: Any) -> Any:
    """The tanh approximation, which is JAX's default."""
    if not is_numpy(x):
        return jax.nn.gelu(x)
    # In place, as this takes much of a prediction's time.
    result = np.asarray(x * x)
    result *= _GELU_SLOPE * _GELU_CUBIC
    result += _GELU_SLOPE
    result *= x
    np.tanh(result, out=result)
    result += 1
    result *= x
    result *= 0.5
    return result


def silu(x: Any) -> Any:
    return x * (1 + np.tanh(x / 2)) / 2 if is_numpy(x) else jax.nn.silu(x)


def elu(x: Any) -> Any:
    return np.maximum(x, 0) + np.expm1(np.minimum(x, 0)) if is_numpy(x) else jax.nn.elu(x)


def tanh(x: Any) -> Any:
    return namespace(x).tanh(x)


def on_either_array(activation: Callable[[Any], Any], x: Any) -> Any:
    """Apply a user's activation, which may rely on getting a JAX array of shape (rows, units)."""
    if not is_numpy(x):
        return activation(x)
    return np.asarray(activation(jnp.asarray(x.reshape(-1, x.shape[-1])))).reshape(x.shape)


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    function.__name__: function for function in (relu, gelu, silu, elu, tanh)
}
