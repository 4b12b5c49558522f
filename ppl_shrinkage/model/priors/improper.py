"""Improper densities, as NumPyro distributions that can be evaluated but not sampled."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

# The entropy of N(0, 1) less E log |z|, which makes the KL tend to 0 as α grows.
_LOG_UNIFORM_CONSTANT = 0.5 * (math.log(4 * math.pi) + 1 + np.euler_gamma)


class ImproperPower(dist.Distribution):
    """The unnormalised density v ** power on the positive numbers."""

    support = constraints.positive
    is_improper = True
    pytree_aux_fields = ("power",)

    def __init__(self, power: float) -> None:
        self.power = power
        super().__init__()

    def log_prob(self, value: Array) -> Array:
        return self.power * jnp.log(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError(
            "LogUniform and Flat are improper, so there is no prior to draw from. "
            "Use HalfCauchy or InverseGamma for prior predictive draws."
        )


class LogUniformWeight(dist.Distribution):
    """The unnormalised density 1 / |w|."""

    support = constraints.real
    is_improper = True

    def log_prob(self, value: Array) -> Array:
        return -jnp.log(jnp.abs(value)) - _LOG_UNIFORM_CONSTANT

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        raise NotImplementedError(
            "SparseVD is improper, so there is no prior to draw from. "
            "Use ARD(HalfCauchy()) for prior predictive draws."
        )
