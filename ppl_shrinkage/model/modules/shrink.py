"""Priors on a module that the user already has."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any, TypeVar

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.primitives import apply_stack

from ppl_shrinkage.model.layers.layer import BIAS, START, WEIGHT, Layer, check_layer
from ppl_shrinkage.model.modules.parameters import ModuleLayer, Parameter, Parameters
from ppl_shrinkage.model.priors.base import Prior

#: The type of the message that builds the module. Its one argument maps each drawn parameter's
#: name, `{name}.{path}`, to its value.
MODULE = "ppl_shrinkage_module"
_READERS = {"flax.nnx": "nnx", "equinox": "equinox"}
# It is no handler, since an autoguide runs its model under `handlers.block`.
_constants: ContextVar[Collection[str]] = ContextVar("constants", default=())
Module = TypeVar("Module")


def shrink(
    name: str,
    module: Module,
    *,
    prior: Prior | Mapping[str, Prior],
    fixed: str | Iterable[str] = (),
) -> Module:
    """A copy of a Flax NNX or Equinox module, with its parameters drawn from priors.

        logits = shrink("net", module, prior=ARD())(x)

    Linear, convolution, attention, recurrent, embedding, `Einsum` and LoRA weights get `prior`,
    with a group for each input. Their biases get N(0, 1), and any other floating-point parameter
    N(its given value, 1). A fit starts from the given values, and `Posterior.module` gives the
    fitted module back.

    The layer at the path `encoder.linear` has the sites of a `dense` layer called
    `{name}.encoder.linear`, in this package's order of axes.

    Batch normalisation and dropout layers are refused while they would update or draw. Call
    `module.eval()` or `equinox.nn.inference_mode` first. All the rows of a batch share one draw of
    the weights and of any noise, whatever the objective's `estimator`.

    Args:
        name: The prefix of the site names, unique in the model.
        module: It is not changed.
        prior: One for every layer, or a dictionary by path, in which the first match counts:
            `{"encoder": ARD(), "*": FixedScale()}`. A path covers all that is below it, and may
            hold shell wildcards.
        fixed: Such paths of parameters that keep their given values, and have no site:
            `["encoder", "*.bias"]`. This package's fits add those that the model uses where no
            gradient reaches them, as under `stop_gradient`. NumPyro's own inference does not.
    """
    parameters = _parameters_of(module)
    if not parameters.layers:
        raise ValueError("The module has no linear, convolution or embedding layer to shrink.")
    free, values = _free_parameters(name, parameters, fixed), dict[Hashable, Array]()
    for layer, layer_prior in _priors(parameters.layers, prior, free):
        if layer.weight not in values:
            undrawn = {key: free[key].value for key in free.keys() - values.keys()}
            values |= _draw_layer(f"{name}.{layer.path}".rstrip("."), layer, layer_prior, undrawn)
    for key, (path, given) in free.items():
        if key not in values:
            values[key] = _draw(f"{name}.{path}", given, given)

    def build(drawn: Mapping[str, Array]) -> Module:
        return parameters.rebuild(
            {
                key: drawn.get(f"{name}.{path}", given).astype(given.dtype)
                for key, (path, given) in parameters.arrays.items()
            }
        )

    drawn = {f"{name}.{path}": values[key] for key, (path, _) in free.items()}
    message = {"type": MODULE, "module_name": name, "fn": build, "args": (drawn,), "kwargs": {}}
    return apply_stack({**message, "value": None})["value"]


@contextmanager
def holding_fixed(constants: Collection[str]) -> Iterator[None]:
    """Within it, `shrink` treats the parameters of these names as if `fixed` had named them."""
    token = _constants.set(constants)
    try:
        yield
    finally:
        _constants.reset(token)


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


def _covers(pattern: str, path: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")


def _check_patterns(patterns: Iterable[str], paths: list[str], kind: str) -> None:
    for pattern in patterns:
        if not (isinstance(pattern, str) and any(_covers(pattern, path) for path in paths)):
            raise ValueError(f"No {kind}'s path matches {pattern!r}. The paths are {paths}.")


def _free_parameters(
    name: str, parameters: Parameters, fixed: str | Iterable[str]
) -> dict[Hashable, Parameter]:
    patterns = [fixed] if isinstance(fixed, str) else list(fixed)
    _check_patterns(patterns, [path for path, _ in parameters.arrays.values()], "parameter")
    free = {
        key: parameter
        for key, parameter in parameters.arrays.items()
        if f"{name}.{parameter.path}" not in _constants.get()
        and not any(_covers(pattern, parameter.path) for pattern in patterns)
    }
    for path, value in free.values():
        if jnp.iscomplexobj(value):
            raise ValueError(
                f"The parameter {path!r} is complex, and every prior is real. Hold its two parts "
                "in real arrays, or name it in fixed."
            )
    return free


def _priors(
    layers: list[ModuleLayer], prior: Prior | Mapping[str, Prior], free: Collection[Hashable]
) -> list[tuple[ModuleLayer, Prior]]:
    """Give each layer whose weights are free, with its prior."""
    by_pattern = prior if isinstance(prior, Mapping) else {"*": prior}
    _check_patterns(by_pattern, [layer.path for layer in layers], "layer")
    pairs = []
    for layer in (layer for layer in layers if layer.weight in free):
        matches = [pattern for pattern in by_pattern if _covers(pattern, layer.path)]
        if not matches:
            raise ValueError(f'No prior is given for {layer.path!r}. Add it, or "*".')
        pairs.append((layer, by_pattern[matches[0]]))
    return pairs


def _draw_layer(
    name: str, layer: ModuleLayer, prior: Prior, undrawn: Mapping[Hashable, Array]
) -> dict[Hashable, Array]:
    check_layer(name, prior)
    weight, bias = layer.layout.to_ours(undrawn[layer.weight]), undrawn.get(layer.bias)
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
