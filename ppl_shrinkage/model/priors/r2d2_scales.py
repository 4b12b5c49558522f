"""The joint distribution of a layer's scales under `R2D2`, as a NumPyro distribution."""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import constraints


class R2D2Scales(dist.Distribution):
    """The scales s_i = √(φ_i ω) of one layer, where

        φ ~ Dirichlet(concentration),  ω / (1 + ω) ~ Beta(explained, unexplained)

    One site of positive numbers holds both φ and ω, so the engine needs no simplex.
    """

    support = constraints.independent(constraints.positive, 1)
    pytree_data_fields = ("explained", "unexplained", "concentration")

    def __init__(
        self, explained: ArrayLike, unexplained: ArrayLike, concentration: ArrayLike, units: int
    ) -> None:
        self.explained, self.unexplained, self.concentration = explained, unexplained, concentration
        super().__init__(event_shape=(units,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        # In logarithms, since a gamma of small concentration underflows.
        (units,) = self.event_shape
        shapes = jnp.hstack([self.explained, self.unexplained, jnp.full(units, self.concentration)])
        logs = jax.random.loggamma(key, shapes, (*sample_shape, units + 2))
        log_total, log_shares = logs[..., :1] - logs[..., 1:2], logs[..., 2:]
        log_shares -= jax.nn.logsumexp(log_shares, axis=-1, keepdims=True)
        return _above_zero(jnp.exp((log_total + log_shares) / 2))

    def log_prob(self, value: Array) -> Array:
        (units,), concentration = self.event_shape, self.concentration
        if units == 0:  # Pruning can leave a layer with no inputs.
            return jnp.zeros(value.shape[:-1])
        explained, precision = self.explained, self.explained + self.unexplained
        log_scales = jnp.log(_above_zero(value))
        log_total = jax.nn.logsumexp(2 * log_scales, axis=-1)
        constant = (
            gammaln(units * concentration)
            - units * gammaln(concentration)
            + gammaln(precision)
            - gammaln(explained)
            - gammaln(self.unexplained)
        )
        # The Jacobian from (φ, ω) to the scales is ω^(1 - units) Π 2 s_i.
        return (
            constant
            + units * math.log(2)
            + (2 * concentration - 1) * log_scales.sum(axis=-1)
            + (explained - units * concentration) * log_total
            - precision * jax.nn.softplus(log_total)
        )


def _above_zero(scales: Array) -> Array:
    """The density can have a pole at 0, where a chain would stay."""
    return jnp.maximum(scales, jnp.finfo(jnp.result_type(float)).tiny)
