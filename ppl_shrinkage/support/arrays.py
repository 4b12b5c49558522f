"""Arithmetic that takes NumPy's arrays or JAX's, and answers with the same kind."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from ppl_shrinkage.support.lazy import jax, jnp

_NUMPY_TYPES = (np.ndarray, np.generic, float, int, NDArrayOperatorsMixin)


def is_numpy(*arrays: Any) -> bool:
    """Whether NumPy's functions take them all. They take the tensors of an ONNX export too."""
    return all(isinstance(array, _NUMPY_TYPES) for array in arrays)


def namespace(*arrays: Any) -> Any:
    """`numpy`, or `jax.numpy` if any of the arrays is JAX's."""
    return np if is_numpy(*arrays) else jnp


def softplus(x: Any) -> Any:
    if is_numpy(x):
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return jax.nn.softplus(x)


def sigmoid(x: Any) -> Any:
    return special.expit(x) if is_numpy(x) else jax.nn.sigmoid(x)


def softmax(x: Any) -> Any:
    return np.exp(log_softmax(x)) if is_numpy(x) else jax.nn.softmax(x)


def log_softmax(x: Any) -> Any:
    if not is_numpy(x):
        return jax.nn.log_softmax(x)
    # SciPy's looks JAX up among the loaded modules, and fails where its import is blocked.
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def normal_cdf(x: Any) -> Any:
    return special.ndtr(x) if is_numpy(x) else jax.scipy.special.ndtr(x)
