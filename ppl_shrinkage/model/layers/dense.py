"""The one forward pass: a dense layer whose weights and scales are NumPyro sample sites."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.primitives import apply_stack

from ppl_shrinkage.model.priors.parametrizations import Scale
from ppl_shrinkage.model.priors.structures import BLOCK, ENTRY, UNIT, Prior, check_prior
from ppl_shrinkage.support.checks import check_count, check_instance

WEIGHT, BIAS = "weight", "bias"
#: The key, in a site's `infer` dictionary, of its `SiteTag`.
TAG = "ppl_shrinkage"
#: The type of the message through which a handler may supply a layer's output.
LAYER_OUTPUT = "ppl_shrinkage_layer_output"


@dataclass(frozen=True)
class Layer:
    """The static facts about one call of `dense`."""

    name: str
    inputs: int
    width: int
    prior: Prior
    has_bias: bool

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
        shapes = {WEIGHT: (self.inputs, self.width), BIAS: (self.width,), UNIT: (rows,), BLOCK: ()}
        return shapes[WEIGHT if role == ENTRY else role]

    def site_suffix(self, role: str) -> str:
        scale_priors = self.prior.scale_priors()
        if role in scale_priors:
            return f"_{role}_{scale_priors[role].quantity}"
        is_scaled = scale_priors and role in self.grouped_parts
        return f"_{self.prior.parametrization.site_prefix if is_scaled else ''}{role}"

    def scoped_name(self, site_name: str, role: str) -> str:
        """The layer's name with any prefix that a scope handler has given its sites."""
        return site_name.removesuffix(self.site_suffix(role))

    def base_std(self, part: str) -> float:
        return self.prior.base_std_for(self.inputs) if part in self.grouped_parts else 1.0

    def scale(self, part: str, site_values: Mapping[str, Array]) -> Scale:
        """The factor on a part when the scale sites have these values."""
        priors = self.prior.scale_priors()
        return self.product(part, {g: priors[g].to_scale(site_values[g]) for g in priors})

    def product(self, part: str, by_group: Mapping[str, Array]) -> Scale:
        """The product over a part's groups, shaped to broadcast against the part."""
        product: Scale = 1.0
        for group, value in by_group.items() if part in self.grouped_parts else ():
            if group == UNIT:
                value = value[: self.inputs, None] if part == WEIGHT else value[-1]
            product = product * value
        return product

    def noisy_inputs(self, inputs: Array, scales: Mapping[str, Array]) -> Array:
        """h ⊙ ξ, for scales that may differ by observation. A scaled bias adds a column of ones."""
        if BIAS in self.grouped_parts:
            inputs = jnp.concatenate([inputs, jnp.ones_like(inputs[..., :1])], axis=-1)
        return math.prod(scales.values(), start=inputs)


class SiteTag(NamedTuple):
    layer: Layer
    role: str


def dense(name: str, inputs: ArrayLike, width: int, *, prior: Prior, bias: bool = True) -> Array:
    """A linear layer with a shrinkage prior, for use inside a NumPyro model.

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
    check_instance("A layer's name", name, str, "a string")
    if not name or "/" in name:
        raise ValueError(f"A layer's name must be non-empty and free of '/', but it is {name!r}.")
    check_count(f"The width of layer {name!r}", width)
    check_prior(f"The prior of layer {name!r}", prior)
    inputs = jnp.asarray(inputs)
    if inputs.ndim == 0:
        raise ValueError(
            f"Layer {name!r} needs inputs of shape (rows, features), but got {inputs.shape}."
        )
    inputs = inputs.astype(jnp.result_type(inputs, float))

    layer = Layer(name, inputs.shape[-1], int(width), prior, bool(bias))
    scales = {
        group: _sample(layer, group, scale_prior.distribution())
        for group, scale_prior in prior.scale_priors().items()
    }
    parts = [_sample_part(layer, part, scales) for part in layer.parts]
    message = {"type": LAYER_OUTPUT, "fn": affine, "args": (inputs, *parts), "kwargs": {}}
    return apply_stack({**message, "layer": layer, "value": None})["value"]


def affine(inputs: Array, weight: Array, bias: Scale = 0.0) -> Array:
    return inputs @ weight + bias


def _sample_part(layer: Layer, part: str, scales: Mapping[str, Array]) -> Array:
    in_prior, afterwards = layer.prior.parametrization.split(layer.scale(part, scales))
    std = layer.base_std(part) * in_prior
    prior = layer.prior.weight_distribution(std) if part == WEIGHT else dist.Normal(0.0, std)
    value = afterwards * _sample(layer, part, prior)
    if layer.site_suffix(part) != f"_{part}":
        numpyro.deterministic(f"{layer.name}_{part}", value)
    return value


def _sample(layer: Layer, role: str, distribution: dist.Distribution) -> Array:
    name, shape = layer.name + layer.site_suffix(role), layer.shape(role)
    infer: dict[str, Any] = {TAG: SiteTag(layer, role)}
    value = numpyro.sample(name, distribution.expand(shape).to_event(), infer=infer)
    if jnp.shape(value) != shape:
        raise shape_error(layer, name, jnp.shape(value), shape)
    return value


def shape_error(
    layer: Layer, site: str, found: tuple[int, ...], wanted: tuple[int, ...]
) -> Exception:
    return ValueError(
        f"Site {site!r} has shape {found}, but layer {layer.name!r} needs {wanted}. Call dense "
        "outside any plate, and give it inputs with as many features as it was fitted on."
    )
