"""Variational EM for one layer: Gaussian weights, their best scales, and the KL between them."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ppl_shrinkage.model.layers import Layer
from ppl_shrinkage.model.parametrizations import Scale

#: Under an improper hyperprior the bound grows without limit as a variance goes to 0.
VARIANCE_FLOOR = 1e-12


class Gaussian(NamedTuple):
    """A mean-field factor. For a layer it is on the weights applied, in either parametrization."""

    mean: Array
    log_std: Array

    @property
    def std(self) -> Array:
        return jnp.exp(self.log_std)

    @property
    def variance(self) -> Array:
        return self.std**2

    @property
    def second_moment(self) -> Array:
        return self.mean**2 + self.variance

    def kl(self, prior_std: Scale) -> Array:
        """KL[self ‖ N(0, prior_std²)], summed over the weights."""
        ratio = self.second_moment * (1 / prior_std**2)
        return jnp.sum(jnp.log(prior_std) - self.log_std + 0.5 * (ratio - 1))


def best_variances(layer: Layer, factors: Mapping[str, Gaussian]) -> dict[str, Array]:
    """The M-step: the variance of each of the layer's groups, as a constant for the gradient."""
    row_moments = jnp.concatenate(
        [
            jnp.atleast_1d(factors[part].second_moment.sum(-1)) / layer.base_std(part) ** 2
            for part in layer.grouped_parts
        ]
    )
    variances = layer.prior.m_step(lax.stop_gradient(row_moments), layer.width)
    return {group: jnp.maximum(value, VARIANCE_FLOOR) for group, value in variances.items()}
