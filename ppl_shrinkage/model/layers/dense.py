"""The dense layer."""

from __future__ import annotations

import operator

from ppl_shrinkage.model.layers.layer import Layer, check_layer
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.support.checks import check_count
from ppl_shrinkage.support.lazy import (
    Array,
    ArrayLike,
    jnp,
)


def dense(name: str, inputs: ArrayLike, width: int, *, prior: Prior, bias: bool = True) -> Array:
    """A linear layer with a shrinkage prior, for use inside a NumPyro model.

        hidden = jax.nn.relu(dense("hidden", x, 50, prior=ARD()))

    It declares ordinary sample sites, so any NumPyro inference works on it. `{name}_weight`, of
    shape (features, width), and `{name}_bias` hold the weights that the layer applies. Call it
    outside the plate over observations.

    Args:
        name: The prefix of the layer's site names, unique in the model.
        inputs: Shape (..., features); usually (rows, features).
        width: The number of output units.
        prior: Such as `ARD(HalfCauchy(1.0))`.
        bias: Whether to add a bias.

    Returns:
        `inputs @ weight + bias`, of shape (..., width), with no activation.
    """
    check_layer(name, prior)
    check_count(f"The width of layer {name!r}", width)
    inputs = jnp.asarray(inputs)
    if inputs.ndim == 0:
        raise ValueError(
            f"Layer {name!r} needs inputs of shape (rows, features), but got {inputs.shape}."
        )
    inputs = inputs.astype(jnp.result_type(inputs, float))

    shape = (inputs.shape[-1], int(width))
    return Layer(name, shape, 0, prior, operator.matmul, bool(bias))(inputs)
