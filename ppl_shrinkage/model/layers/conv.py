"""The convolutional layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from ppl_shrinkage.model.layers.layer import Layer, check_layer
from ppl_shrinkage.model.priors.base import Prior
from ppl_shrinkage.runtime.devices import is_on_cpu
from ppl_shrinkage.support.checks import check_choice, check_count

_LAYOUTS = {1: ("NWC", "WIO", "NWC"), 2: ("NHWC", "HWIO", "NHWC")}


def conv(
    name: str,
    inputs: ArrayLike,
    channels: int,
    kernel_size: int | Sequence[int],
    *,
    prior: Prior,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = "same",
    bias: bool = True,
) -> Array:
    """A 1-D or 2-D convolution with a shrinkage prior. All weights that read a channel are a group.

        features = jax.nn.relu(conv("first", images, 16, kernel_size=3, prior=ARD()))

    `ARD` switches input channels off, and `Dropout` is spatial dropout. `{name}_weight` has
    shape (*kernel_size, input channels, channels).

    Args:
        name: The prefix of the layer's site names, unique in the model.
        inputs: Shape (rows, length, channels) or (rows, height, width, channels).
        channels: The number of output channels.
        kernel_size: One number, or one for each axis between the rows and the channels.
        stride: Likewise.
        prior: Such as `ARD()`.
        padding: "same", "valid", or the zeros to add at both ends, given as `stride` is.
        bias: Whether to add a bias to each channel.
    """
    check_layer(name, prior)
    check_count(f"The channels of layer {name!r}", channels)
    inputs = jnp.asarray(inputs)
    if (axes := inputs.ndim - 2) not in _LAYOUTS:
        raise ValueError(
            f"Layer {name!r} needs inputs of shape (rows, length, channels) or (rows, height, "
            f"width, channels), but got {inputs.shape}. For one channel, pass x[..., None]."
        )

    def by_axis(what: str, given: Any, minimum: int = 1) -> tuple[int, ...]:
        sizes = [given] * axes if np.ndim(given) == 0 else list(given)
        if len(sizes) != axes:
            raise ValueError(
                f"The {what} of layer {name!r} is {given!r}, but inputs of shape {inputs.shape} "
                f"need {axes} number(s). The channels come last."
            )
        for size in sizes:
            check_count(f"The {what} of layer {name!r}", size, minimum)
        return tuple(map(int, sizes))

    window, strides = by_axis("kernel_size", kernel_size), by_axis("stride", stride)
    if isinstance(padding, str):
        check_choice("padding, if it is no number,", padding.lower(), ("same", "valid"))
        ends = lax.padtype_to_pads(inputs.shape[1:-1], window, strides, padding.upper())
    else:
        ends = [(size, size) for size in by_axis("padding", padding, minimum=0)]
    if np.any(np.sum(ends, axis=1) + inputs.shape[1:-1] < window):
        raise ValueError(
            f"The kernel of layer {name!r}, {window}, is larger than its inputs, {inputs.shape}. "
            'Use a smaller one, or padding="same". The channels come last.'
        )
    shape = (*window, inputs.shape[-1], int(channels))
    linear_map = Convolution(strides, tuple(ends))
    layer = Layer(name, shape, axes, prior, linear_map, bool(bias))
    return layer(inputs.astype(jnp.result_type(inputs, float)))


@dataclass(frozen=True)
class Convolution:
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    def __call__(self, inputs: Array, weight: Array) -> Array:
        if is_on_cpu():
            # Inside a loop, XLA's own has a gradient that takes ten times as long on a CPU.
            return self._patches(inputs, weight.shape[:-2]) @ weight.reshape(-1, weight.shape[-1])
        layout, dtype = _LAYOUTS[len(self.strides)], jnp.result_type(inputs, weight)
        arrays = inputs.astype(dtype), weight.astype(dtype)
        return lax.conv_general_dilated(*arrays, self.strides, self.padding, None, None, layout)

    def _patches(self, inputs: Array, window: tuple[int, ...]) -> Array:
        """What each output reads, along the last axis."""
        patches = jnp.pad(inputs, [(0, 0), *self.padding, (0, 0)])
        for axis in range(len(window), 0, -1):
            size, stride = window[axis - 1], self.strides[axis - 1]
            span = patches.shape[axis] - size + 1
            shifted = [lax.slice_in_dim(patches, at, at + span, stride, axis) for at in range(size)]
            patches = jnp.concatenate(shifted, axis=-1)
        return patches
