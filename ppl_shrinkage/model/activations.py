"""The named activations, on NumPy or JAX arrays.

Each maps 0 to 0, so that a block whose scale is 0 passes its input through unchanged.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_shrinkage.support.arrays import is_numpy, namespace, sigmoid
from ppl_shrinkage.support.lazy import jax, jnp

_GELU_SLOPE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
# A sigmoid is taken no further, since tiny numbers multiply slowly.
_SATURATED = 30.0


def relu(x: Any) -> Any:
    return np.maximum(x, 0) if is_numpy(x) else jax.nn.relu(x)


def gelu(x: Any) -> Any:
    """The tanh approximation, which is JAX's default."""
    if not is_numpy(x):
        return jax.nn.gelu(x)
    # In place, as this takes much of a prediction's time. A scalar must become an array for that.
    result = x * x if getattr(x, "ndim", 0) else np.asarray(x * x)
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


def with_derivative(name: str, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a named activation and its derivative, on a NumPy array."""
    if name == "gelu":  # The two share most of their work, which is much of the default fit's.
        squares = x * x
        gate = squares * (-2 * _GELU_SLOPE * _GELU_CUBIC)
        gate -= 2 * _GELU_SLOPE
        gate *= x
        np.exp(gate.clip(-_SATURATED, _SATURATED, out=gate), out=gate)
        gate += 1
        np.reciprocal(gate, out=gate)
        units = x * gate
        squares *= 6 * _GELU_SLOPE * _GELU_CUBIC
        squares += 2 * _GELU_SLOPE
        squares *= units
        squares *= 1 - gate
        return units, np.add(gate, squares, out=squares)
    units = ACTIVATIONS[name](x)
    return units, _DERIVATIVES[name](x, units)


def on_either_array(activation: Callable[[Any], Any], x: Any) -> Any:
    """Apply a user's activation, which may rely on getting a JAX array of shape (rows, units)."""
    if not is_numpy(x):
        return activation(x)
    return np.asarray(activation(jnp.asarray(x.reshape(-1, x.shape[-1])))).reshape(x.shape)


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    function.__name__: function for function in (relu, gelu, silu, elu, tanh)
}
# Each takes the activation's input and its value.
_DERIVATIVES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "relu": lambda x, _: (x > 0).astype(x.dtype),
    "silu": lambda x, units: units + sigmoid(x) * (1 - units),
    "elu": lambda _, units: np.minimum(units, 0) + 1,
    "tanh": lambda _, units: 1 - units**2,
}
