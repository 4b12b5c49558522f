"""Linearising a deterministic site without leaving its range."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

REAL = "real"


class Link(NamedTuple):
    #: Whether values could have come through this link. A NaN counts for nothing.
    holds: Callable[[Array], Array]
    #: From a value and its first-order change, to the value after the same change in the link.
    moved: Callable[[Array, Array], Array]


def _is_positive(values: Array) -> Array:
    return ~jnp.any(values < 0)


def _is_probability(values: Array) -> Array:
    return _is_positive(values) & ~jnp.any(values > 1)


def _is_simplex(values: Array) -> Array:
    if values.ndim == 0:
        return jnp.array(False)
    return _is_probability(values) & ~jnp.any(jnp.abs(values.sum(axis=-1) - 1) > 1e-4)


def _ratio(change: Array, slope: Array) -> Array:
    """A value that has been rounded to the end of its range stays there."""
    return jnp.where(slope > 0, change / jnp.where(slope > 0, slope, 1), 0)


#: From the narrowest range to the widest.
LINKS = {
    "simplex": Link(_is_simplex, lambda p, dp: jax.nn.softmax(jnp.log(p) + _ratio(dp, p))),
    "probability": Link(
        _is_probability, lambda p, dp: jax.nn.sigmoid(logit(p) + _ratio(dp, p * (1 - p)))
    ),
    "positive": Link(_is_positive, lambda x, dx: x * jnp.exp(_ratio(dx, x))),
    REAL: Link(lambda values: jnp.array(True), jnp.add),
}
