"""Checks of users' arguments. Each error names the argument, its value and what is wanted."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_positive(name: str, value: Any) -> None:
    if not (is_number(value) and value > 0):
        raise ValueError(f"{name} must be a positive, finite number, but it is {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more, but it is {value!r}.")


def check_coverage(coverage: Any) -> None:
    if not (is_number(coverage) and 0 < coverage < 1):
        raise ValueError(
            f"coverage must lie strictly between 0 and 1, such as 0.9, but it is {coverage!r}."
        )


def checked_weights(name: str, weights: Any, rows: int) -> np.ndarray:
    array = np.asarray(weights, float)
    if array.shape != (rows,):
        raise ValueError(f"{name} must have shape ({rows},), but has {array.shape}.")
    if not (np.isfinite(array).all() and (array >= 0).all() and array.any()):
        raise ValueError(f"{name} must be finite, with no weight negative, and not all zero.")
    return array


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but it is {value!r}.")


def check_instance(name: str, value: Any, kind: type, examples: str) -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise TypeError(f"{name} must be an object, not a class: write {value.__name__}(...).")
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {examples}, but it is {value!r}.")
