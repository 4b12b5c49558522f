"""A prior's hyperparameters: plain numbers, or arrays that may follow the model's sample sites.

An array does not show where it came from, so every one is taken to be sampled.
"""

import math
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from ppl_shrinkage.support.checks import check_positive
from ppl_shrinkage.support.lazy import Array, jax

Hyperparameter = Array | float


def is_sampled(value: Any) -> bool:
    """Whether it is an array of JAX's, or the scalar array of NumPy's that a file makes of one."""
    return value.ndim == 0 if isinstance(value, np.ndarray) else hasattr(value, "aval")


def holds_a_sampled_value(value: Any) -> bool:
    """Look through containers, dataclasses and NumPyro's distributions."""
    if is_dataclass(value) or hasattr(value, "log_prob"):
        value = {} if isinstance(value, type) else vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(holds_a_sampled_value, value))
    return is_sampled(value)


def as_float(value: Hyperparameter) -> Hyperparameter:
    return value if is_sampled(value) else float(value)


def check_hyperparameter(name: str, value: Any, below: float = math.inf) -> None:
    """Refuse all but a positive number, or a scalar array that may hold one when the model runs."""
    if is_sampled(value):
        if value.ndim:
            raise ValueError(f"{name} must be one number, but it has shape {value.shape}.")
        if not isinstance(value, np.ndarray) and isinstance(value, jax.core.Tracer):
            return
        value = value.item()
    check_positive(name, value)
    if value >= below:
        raise ValueError(f"{name} must be below {below:g}, but it is {value!r}.")
