"""A latent site whose prior is masked: it is flat there, as it is for a sampler."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_shrinkage.inference.observations import counted_entries, masks_of


def without_idle_entropy(
    prior: dist.Distribution, value: Array, log_q: Array
) -> tuple[Array, Array]:
    """Give a draw and its log density, which has the prior's batch shape.

    A mask by entry mostly marks padding, which nothing reads, and whose entropy would grow with
    nothing to check it. So such an entry's entropy pulls on its factor only if the model does too.
    """
    if not any(jnp.ndim(mask) for mask in masks_of(prior)):
        return value, log_q
    value, pull = _pull_where_read(value, log_q)
    return value, jnp.where(counted_entries(prior), log_q, pull)


@jax.custom_vjp
def _pull_where_read(value: Array, log_q: Array) -> tuple[Array, Array]:
    """The value, and zeros that have the gradient of `log_q` wherever the value has a gradient."""
    return value, jnp.zeros_like(log_q)


def _backward(_: None, cotangents: tuple[Array, Array]) -> tuple[Array, Array]:
    of_value, of_zeros = cotangents
    is_read = jnp.any(of_value != 0, axis=tuple(range(of_zeros.ndim, of_value.ndim)))
    return of_value, jnp.where(is_read, of_zeros, 0.0)


_pull_where_read.defvjp(lambda value, log_q: (_pull_where_read(value, log_q), None), _backward)
