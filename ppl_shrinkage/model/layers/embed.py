"""The embedding layer."""

import operator

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ppl_shrinkage.model.layers.layer import Layer, check_layer
from ppl_shrinkage.model.layers.lookup import Lookup
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.support.checks import check_count


def embed(name: str, codes: ArrayLike, count: int, width: int, *, prior: Prior) -> Array:
    """A vector for each category: `dense` with no bias on one-hot rows, which are never made.

    Under `ARD` each category has a scale, so one that says nothing shrinks to 0.

    Args:
        name: The prefix of the layer's site names. `{name}_weight` has shape (count, width).
        codes: Integers from 0 to `count` - 1, of shape (rows, ...). Any other gives NaN, which
            every fit and prediction refuses.
        count: The number of categories.
        width: The length of each vector.
        prior: Such as `ARD()`.

    Returns:
        Shape (rows, ..., width).
    """
    check_layer(name, prior)
    check_count(f"The count of layer {name!r}", count)
    check_count(f"The width of layer {name!r}", width)
    codes = jnp.asarray(codes)
    if codes.dtype.kind not in "iu":
        raise TypeError(f"Layer {name!r} needs integer codes, not {codes.dtype}. Use astype(int).")
    layer = Layer(name, (int(count), int(width)), 0, prior, operator.matmul)
    # JAX indexes in the codes' own type, which may be too narrow to hold the count.
    return layer(Lookup(codes.astype(int), jnp.ones((*codes.shape, 1))))
