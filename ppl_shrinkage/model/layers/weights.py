"""A bare tensor of weights."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from ppl_shrinkage.model.layers.layer import Layer, check_layer
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.support.checks import check_count


def weights(name: str, shape: int | Sequence[int], *, prior: Prior, group_axis: int = 0) -> Array:
    """A tensor under a shrinkage prior, for any computation in a NumPyro model.

        queries = tokens @ weights("query", (width, width), prior=ARD())

    Call it once, outside any plate and any scan, and use the result as often as you like. It is the
    site `{name}_weight`. All the rows of a batch share its draw, and that of any noise.

    Args:
        name: The prefix of its site names, unique in the model.
        shape: Such as (inputs, outputs).
        prior: Such as `ARD()`.
        group_axis: The entries at one place on this axis share a scale.
    """
    check_layer(name, prior)
    sizes = np.atleast_1d(np.array(shape, object)).tolist()
    for size in sizes or [shape]:
        check_count(f"Each size in the shape of {name!r}", size)
    if group_axis not in range(-len(sizes), len(sizes)):
        raise ValueError(
            f"{name!r} has {len(sizes)} axes, so its group_axis cannot be {group_axis!r}."
        )
    (weight,) = Layer(name, tuple(map(int, sizes)), group_axis % len(sizes), prior).tensors()
    return weight
