"""A module's parameters, described apart from the library that holds them."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


@dataclass(frozen=True)
class Layout:
    """How a library stores a layer's weights, whose order here is (*window, inputs, outputs).

    Args:
        stored: Their shape in the library.
        order: The stored axes, with the window's first, then the inputs', then the outputs'.
        window, inputs: The number of axes of each.
        groups: A grouped convolution stores only the inputs that each output reads.
    """

    stored: tuple[int, ...]
    order: tuple[int, ...]
    window: int = 0
    inputs: int = 1
    groups: int = 1

    def to_ours(self, weight: Array) -> Array:
        split = jnp.transpose(weight, self.order).reshape(*self._outer, self.groups, -1)
        return split.swapaxes(-3, -2).reshape(*split.shape[:-3], -1, split.shape[-1])

    def to_stored(self, weight: Array) -> Array:
        *window, inputs = self._outer
        joined = weight.reshape(*window, self.groups, inputs, -1).swapaxes(-3, -2)
        return jnp.transpose(
            joined.reshape(self._ordered), [*map(self.order.index, range(len(self.order)))]
        )

    @property
    def _ordered(self) -> tuple[int, ...]:
        return tuple(self.stored[axis] for axis in self.order)

    @property
    def _outer(self) -> tuple[int, ...]:
        inputs = self._ordered[self.window : self.window + self.inputs]
        return *self._ordered[: self.window], math.prod(inputs)


class Parameter(NamedTuple):
    #: Its attributes from the module down, joined by dots.
    path: str
    value: Array


class ModuleLayer(NamedTuple):
    path: str
    layout: Layout
    #: Keys of `Parameters.arrays`.
    weight: Hashable
    bias: Hashable | None


class Parameters(NamedTuple):
    #: Every floating-point or complex parameter, once, as a JAX array.
    arrays: dict[Hashable, Parameter]
    layers: list[ModuleLayer]
    #: Given new values of the arrays, it makes a copy of the module that holds them.
    rebuild: Callable[[Mapping[Hashable, Array]], Any]


def running_statistics_error(path: str, remedy: str) -> ValueError:
    return ValueError(
        f"The module's {path or 'top layer'} keeps running statistics, which no fit would update "
        f"and no draw of the weights could match. {remedy}"
    )


def dropout_error(path: str, remedy: str) -> ValueError:
    return ValueError(
        f"The dropout of the module's {path or 'top layer'} is on, and with a key of its own it "
        f"would draw the same mask at every step. {remedy} For dropout, use the prior Dropout."
    )
