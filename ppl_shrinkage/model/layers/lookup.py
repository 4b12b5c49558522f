"""An embedding's inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ppl_shrinkage.runtime.randomness import Shape
from ppl_shrinkage.support.lazy import Array, jnp


@dataclass(frozen=True)
class Lookup:
    """One-hot rows, each held as the place of its one entry and that entry's value."""

    codes: Array
    #: They have the codes' shape, and a last axis of 1.
    values: Array

    def __mul__(self, factors: Array) -> Lookup:
        return replace(self, values=self.values * factors)

    def __pow__(self, power: int) -> Lookup:
        return replace(self, values=self.values**power)

    def __matmul__(self, weight: Array) -> Array:
        """A code outside the table gives NaN, where JAX would quietly take another row."""
        rows = jnp.asarray(weight).at[self.codes].get(mode="fill", fill_value=jnp.nan)
        return self.values * jnp.where(self.codes[..., None] < 0, jnp.nan, rows)


def per_observation(inputs: Array | Lookup, size: int, draw: Callable[[Shape], Array]) -> Array:
    """`size` random numbers for each observation, which broadcast against `inputs`.

    Of a `Lookup`'s units only those in use get one, and a code that repeats gets the same.
    """
    shape = (inputs.values if isinstance(inputs, Lookup) else inputs).shape
    if not isinstance(inputs, Lookup) or size == 1:
        return draw((*shape[:-1][:1], *[1] * (len(shape) - 2), size))
    codes = inputs.codes.reshape(*shape[:-1][:1], -1)
    first_use = jnp.argmax(codes[..., None] == codes[..., None, :], axis=-1)
    return jnp.take_along_axis(draw(codes.shape), first_use, axis=-1).reshape(shape)
