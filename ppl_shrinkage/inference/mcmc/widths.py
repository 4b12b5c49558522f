"""How far a trajectory must run: across the widest of the numbers that it moves.

A trajectory's first turn back would miss a few slow numbers among many quick ones, such as the real
slopes of a sparse regression.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.inference.mcmc.masses import MassRule


class Width(NamedTuple):
    """Running moments of one site. Weights count as applied, since the scales' moves keep those."""

    mean: Array
    variance: Array
    #: The mean square of the velocity that its momentum gives it.
    squared_speed: Array

    @classmethod
    def unknown(cls, value: Array) -> Self:
        """Start from an endless crossing time."""
        return cls(jnp.zeros_like(value), jnp.ones_like(value), jnp.zeros_like(value))

    def updated(self, value: Array, mass: Array, rule: MassRule, memory: Array) -> "Width":
        change = rule.to_applied * value - self.mean
        return Width(
            self.mean + (1 - memory) * change,
            memory * (self.variance + (1 - memory) * change**2),
            memory * self.squared_speed + (1 - memory) * rule.to_applied**2 / mass,
        )

    @property
    def crossing_time(self) -> Array:
        """Half the period of its slowest number, were that Gaussian."""
        return jnp.pi * jnp.sqrt(jnp.max(self.variance / self.squared_speed, initial=0))
