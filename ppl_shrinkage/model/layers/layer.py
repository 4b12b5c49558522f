"""The one forward pass: a tensor of weights under a prior, and the map that applies it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from ppl_shrinkage.model.layers.lookup import Lookup
from ppl_shrinkage.model.priors.base import BLOCK, ENTRY, UNIT, Prior, check_prior
from ppl_shrinkage.model.priors.parametrizations import Scale
from ppl_shrinkage.runtime.randomness import Shape
from ppl_shrinkage.support.arrays import (
    namespace,
)
from ppl_shrinkage.support.checks import check_instance
from ppl_shrinkage.support.lazy import Array, dist, jnp, numpyro

WEIGHT, BIAS = "weight", "bias"
#: The key, in a site's `infer` dictionary, of its `SiteTag`.
TAG = "ppl_shrinkage"
#: The type of the message through which a handler may supply a layer's output.
LAYER_OUTPUT = "ppl_shrinkage_layer_output"
#: That of the message through which it may replace the parts of a layer with no linear map.
TENSORS = "ppl_shrinkage_tensors"
#: The key, in any site's `infer` dictionary, of the value that a fit should start from.
START = "ppl_shrinkage_start"


@dataclass(frozen=True)
class Layer:
    """The static facts about one call of a layer. Calling it declares its sites and applies them.

    Attributes:
        weight_shape: Its last axis is the output's, and the bias's.
        group_axis: The axis that meets the inputs' last. Each place on it is one unit.
        linear_map: From the inputs and the weights to the output, linear in each. None where the
            user's own code applies them.
        start: By part, any values that a fit should start from.
    """

    name: str
    weight_shape: Shape
    group_axis: int
    prior: Prior
    linear_map: Callable[[Any, Array], Array] | None = None
    has_bias: bool = False
    start: Mapping[str, Array] = field(default_factory=dict, compare=False, repr=False)

    def __call__(self, inputs: Array | Lookup) -> Array:
        arguments = inputs, *self._sample_parts()
        message = {"type": LAYER_OUTPUT, "fn": self.affine, "args": arguments, "kwargs": {}}
        return numpyro.primitives.apply_stack({**message, "layer": self, "value": None})["value"]

    def tensors(self) -> list[Array]:
        """Declare the sites, and give the parts."""
        return numpyro.primitives.apply_stack(
            {"type": TENSORS, "layer": self, "value": self._sample_parts()}
        )["value"]

    def _sample_parts(self) -> list[Array]:
        scales = {
            group: _sample(self, group, scale_prior.site_distribution(self.shape(group)))
            for group, scale_prior in self.prior.scale_priors().items()
        }
        return [_sample_part(self, part, scales) for part in self.parts]

    def affine(
        self, inputs: Array | Lookup, weight: Array, bias: Scale = 0.0, *, bias_scale: Scale = 1.0
    ) -> Array:
        return cast(Any, self.linear_map)(inputs, weight) + bias_scale * bias

    @property
    def inputs(self) -> int:
        return self.weight_shape[self.group_axis]

    @property
    def width(self) -> int:
        return self.weight_shape[-1]

    @property
    def fan_in(self) -> int:
        return self.inputs if self.has_units_last else math.prod(self.weight_shape[:-1])

    @property
    def has_units_last(self) -> bool:
        return self.group_axis == len(self.weight_shape) - 1

    @property
    def axes_within_a_unit(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.weight_shape)) if axis != self.group_axis)

    @property
    def parts(self) -> tuple[str, ...]:
        return (WEIGHT, BIAS) if self.has_bias else (WEIGHT,)

    @property
    def grouped_parts(self) -> tuple[str, ...]:
        """A block's scale must reach the bias too, or switching the block off would leave it."""
        return self.parts if BLOCK in self.prior.scale_priors() else (WEIGHT,)

    def shape(self, role: str) -> tuple[int, ...]:
        """The shape of a part (`WEIGHT`, `BIAS`) or of a group's scales (`UNIT`, `BLOCK`)."""
        rows = self.inputs + (BIAS in self.grouped_parts)
        shapes = {WEIGHT: self.weight_shape, BIAS: (self.width,), UNIT: (rows,)}
        return shapes.get(WEIGHT if role == ENTRY else role, ())

    def site_suffix(self, role: str) -> str:
        scale_priors = self.prior.scale_priors()
        if role in scale_priors:
            return f"_{role}_{scale_priors[role].quantity}"
        is_scaled = scale_priors and role in self.grouped_parts
        return f"_{self.prior.parametrization.site_prefix if is_scaled else ''}{role}"

    def scoped_name(self, site_name: str, role: str) -> str:
        """The layer's name with any prefix that a scope handler has given its sites."""
        return site_name.removesuffix(self.site_suffix(role))

    def base_std(self, part: str) -> Scale:
        return self.prior.base_std_for(self.fan_in) if part in self.grouped_parts else 1.0

    def part_distribution(self, part: str, std: Scale) -> dist.Distribution:
        return self.prior.weight_distribution(std) if part == WEIGHT else dist.Normal(0.0, std)

    def scale(self, part: str, site_values: Mapping[str, Array]) -> Scale:
        """The factor on a part when the scale sites have these values."""
        priors = self.prior.scale_priors()
        product = self.product(part, {g: priors[g].to_scale(site_values[g]) for g in priors})
        return self.prior.regularised(product) if part in self.grouped_parts else product

    def product(self, part: str, by_group: Mapping[str, Array]) -> Scale:
        """The product over a part's groups, shaped to broadcast against the part."""
        product: Scale = 1.0
        for group, value in by_group.items() if part in self.grouped_parts else ():
            if group == UNIT:
                units = namespace(value).expand_dims(value[: self.inputs], self.axes_within_a_unit)
                value = units if part == WEIGHT else value[-1]
            product = product * value
        return product

    def pool(self, squares: Mapping[str, Array]) -> tuple[Array, Any]:
        """Turn each part's squares into `Prior.m_step`'s arguments. A scaled bias is a unit."""
        if ENTRY in self.prior.scale_priors():
            return squares[WEIGHT] / self.base_std(WEIGHT) ** 2, 1
        sums = squares[WEIGHT].sum(self.axes_within_a_unit)
        counts: Any = math.prod(self.weight_shape[axis] for axis in self.axes_within_a_unit)
        if BIAS in self.grouped_parts:
            sums = namespace(sums).append(sums, squares[BIAS].sum())
            counts = counts if counts == self.width else np.r_[[counts] * self.inputs, self.width]
        return sums / self.base_std(WEIGHT) ** 2, counts

    def with_noise(self, inputs: Any, scales: Mapping[str, Array]) -> tuple[Any, Scale]:
        """h ⊙ ξ and the factor on the bias, for scales that may differ by observation."""
        noise = math.prod(scales.values(), start=jnp.ones(1))
        bias_scale = noise[..., -1:] if BIAS in self.grouped_parts else 1.0
        return inputs * noise[..., : self.inputs], bias_scale


class SiteTag(NamedTuple):
    layer: Layer
    role: str


def check_layer(name: str, prior: Prior) -> None:
    check_instance("A layer's name", name, str, "a string")
    if not name or "/" in name:
        raise ValueError(f"A layer's name must be non-empty and free of '/', but it is {name!r}.")
    check_prior(f"The prior of layer {name!r}", prior)


def _sample_part(layer: Layer, part: str, scales: Mapping[str, Array]) -> Array:
    in_prior, afterwards = layer.prior.parametrization.split(layer.scale(part, scales))
    prior = layer.part_distribution(part, layer.base_std(part) * in_prior)
    value = afterwards * _sample(layer, part, prior.expand(layer.shape(part)).to_event())
    if layer.site_suffix(part) != f"_{part}":
        numpyro.deterministic(f"{layer.name}_{part}", value)
    return value


def _sample(layer: Layer, role: str, distribution: dist.Distribution) -> Array:
    name, shape = layer.name + layer.site_suffix(role), layer.shape(role)
    infer: dict[str, Any] = {TAG: SiteTag(layer, role)}
    value = numpyro.sample(name, distribution, infer=infer)
    if jnp.shape(value) != shape:
        raise shape_error(layer, name, jnp.shape(value), shape)
    return value


def shape_error(
    layer: Layer, site: str, found: tuple[int, ...], wanted: tuple[int, ...]
) -> Exception:
    return ValueError(
        f"Site {site!r} has shape {found}, but layer {layer.name!r} needs {wanted}. Call it "
        "outside any plate, and give it inputs with as many features as it was fitted on."
    )
