"""Priors on a module that the user already has."""

from collections.abc import Hashable, Mapping
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any, TypeVar

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import apply_stack

from ppl_shrinkage.model.layers.layer import BIAS, START, WEIGHT, Layer, check_layer
from ppl_shrinkage.model.modules.parameters import ModuleLayer, Parameters
from ppl_shrinkage.model.priors.base import Prior

#: The type of the message that shows a handler the module with its drawn parameters.
MODULE = "ppl_shrinkage_module"
_READERS = {"flax.nnx": "nnx", "equinox": "equinox"}
Module = TypeVar("Module")


def shrink(name: str, module: Module, *, prior: Prior | Mapping[str, Prior]) -> Module:
    """A copy of a Flax NNX or Equinox module, with its parameters drawn from priors.

        logits = shrink("net", module, prior=ARD())(x)

    Linear, convolution, attention, recurrent and embedding weights get `prior`, with a group for
    each input. Their biases get N(0, 1), and any other floating-point parameter N(its given value,
    1). A fit starts from the given values, and `Posterior.module` gives the fitted module back.

    The layer at the path `encoder.linear` has the sites of a `dense` layer called
    `{name}.encoder.linear`, in this package's order of axes.

    Args:
        name: The prefix of the site names, unique in the model.
        module: It is not changed.
        prior: One for every layer, or a dictionary by path, in which the first match counts:
            `{"encoder": ARD(), "*": FixedScale()}`. A path covers all that is below it, and may
            hold shell wildcards.
    """
    parameters, values = _parameters_of(module), dict[Hashable, Array]()
    for layer, layer_prior in zip(
        parameters.layers, _priors(parameters.layers, prior), strict=True
    ):
        if layer.weight not in values:
            values |= _draw_layer(
                f"{name}.{layer.path}".rstrip("."), layer, layer_prior, parameters, values
            )
    for key, (path, given) in parameters.arrays.items():
        if key not in values:
            values[key] = _draw(f"{name}.{path}", given, given)
    typed = {key: value.astype(parameters.arrays[key].value.dtype) for key, value in values.items()}
    message = {"type": MODULE, "module_name": name, "value": parameters.rebuild(typed)}
    return apply_stack(message)["value"]


def _parameters_of(module: Any) -> Parameters:
    """Only the library that the module comes from is imported."""
    for base in type(module).__mro__:
        for library, reader in _READERS.items() if base.__name__ == "Module" else ():
            if base.__module__.startswith(library):
                return import_module(f"{__package__}.{reader}").parameters_of(module)
    raise TypeError(
        f"shrink takes a flax.nnx.Module or an equinox.Module, but got {module!r:.60}. "
        "For arrays of your own, use weights."
    )


def _priors(layers: list[ModuleLayer], prior: Prior | Mapping[str, Prior]) -> list[Prior]:
    if not (paths := [layer.path for layer in layers]):
        raise ValueError("The module has no linear, convolution or embedding layer to shrink.")
    by_pattern = prior if isinstance(prior, Mapping) else {"*": prior}
    matches = [
        [key for key in by_pattern if fnmatchcase(path, key) or fnmatchcase(path, f"{key}.*")]
        for path in paths
    ]
    if idle := by_pattern.keys() - {key for keys in matches for key in keys}:
        raise ValueError(f"No layer's path matches {min(idle)!r}. The paths are {paths}.")
    if not all(matches):
        raise ValueError(f'No prior is given for {paths[matches.index([])]!r}. Add it, or "*".')
    return [by_pattern[first] for first, *_ in matches]


def _draw_layer(
    name: str,
    layer: ModuleLayer,
    prior: Prior,
    parameters: Parameters,
    drawn: Mapping[Hashable, Array],
) -> dict[Hashable, Array]:
    check_layer(name, prior)
    weight = layer.layout.to_ours(parameters.arrays[layer.weight].value)
    bias = (
        parameters.arrays[layer.bias].value
        if layer.bias in parameters.arrays.keys() - drawn.keys()
        else None
    )
    # That of a grouped convolution or of stacked layers is no row of the weights.
    is_a_row = bias is not None and bias.size == weight.shape[-1]
    start = {WEIGHT: weight} | ({BIAS: jnp.ravel(bias)} if bias is not None and is_a_row else {})
    parts = Layer(name, weight.shape, weight.ndim - 2, prior, None, is_a_row, start).tensors()
    values = {layer.weight: layer.layout.to_stored(parts[0])}
    if bias is not None:
        value = parts[1] if is_a_row else _draw(f"{name}_{BIAS}", jnp.zeros_like(bias), bias)
        values[layer.bias] = value.reshape(bias.shape)
    return values


def _draw(name: str, centre: Array, start: Array) -> Array:
    prior = dist.Normal(jnp.asarray(centre, float), 1.0).to_event()
    return numpyro.sample(name, prior, infer={START: start})
