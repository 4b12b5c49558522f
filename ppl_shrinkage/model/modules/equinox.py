"""The parameters of an Equinox module."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ppl_shrinkage.model.modules.parameters import (
    Layout,
    ModuleLayer,
    Parameter,
    Parameters,
    dropout_error,
    running_statistics_error,
)

_CELLS = (eqx.nn.GRUCell, eqx.nn.LSTMCell)
_CONVOLUTIONS = (eqx.nn.Conv, eqx.nn.ConvTranspose)


def parameters_of(module: eqx.Module) -> Parameters:
    """Key the parameters by their paths."""
    leaves, structure = jax.tree.flatten_with_path(module)
    named = [(_path(keys), leaf) for keys, leaf in leaves]
    arrays: dict[Hashable, Parameter] = {
        path: Parameter(path, jnp.asarray(leaf))
        for path, leaf in named
        if eqx.is_inexact_array(leaf)
    }

    def rebuild(values: Mapping[Hashable, Array]) -> eqx.Module:
        return jax.tree.unflatten(structure, [values.get(path, leaf) for path, leaf in named])

    layers = [layer for keys, node in _modules(module) for layer in _layers(_path(keys), node)]
    return Parameters(arrays, layers, rebuild)


def _modules(module: eqx.Module, keys: tuple[Any, ...] = ()) -> Iterator[tuple[Any, eqx.Module]]:
    """Yield it and every module within it, as a subclass of a layer may hold further layers."""

    def is_within(node: Any) -> bool:
        return isinstance(node, eqx.Module) and node is not module

    yield keys, module
    for further_keys, node in jax.tree.leaves_with_path(module, is_leaf=is_within):
        if is_within(node):
            yield from _modules(node, keys + further_keys)


def _layers(path: str, node: Any) -> Iterator[ModuleLayer]:
    def within(name: str) -> str:
        return f"{path}.{name}".lstrip(".")

    def matrix(path: str, name: str, weight: Any, bias: str | None) -> Iterator[ModuleLayer]:
        if eqx.is_inexact_array(weight):  # A tied one is held elsewhere.
            *stacked, outputs, inputs = range(weight.ndim)
            last = (outputs, inputs) if isinstance(node, eqx.nn.Embedding) else (inputs, outputs)
            layout = Layout(weight.shape, (*stacked, *last), len(stacked))
            yield ModuleLayer(path, layout, within(name), bias and within(bias))

    if isinstance(node, eqx.nn.StateIndex):
        raise running_statistics_error(path, "Use LayerNorm or GroupNorm.")
    if isinstance(node, eqx.nn.Dropout) and not node.inference and node.p > 0:
        raise dropout_error(path, "Pass equinox.nn.inference_mode(module).")
    if isinstance(node, eqx.nn.Linear | eqx.nn.Embedding):
        yield from matrix(path, "weight", node.weight, "bias")
    elif isinstance(node, _CELLS):
        yield from matrix(within("input"), "weight_ih", node.weight_ih, "bias")
        yield from matrix(within("hidden"), "weight_hh", node.weight_hh, "bias_n")
    elif isinstance(node, _CONVOLUTIONS):
        axes, outputs = range(node.weight.ndim), node.weight.ndim - node.num_spatial_dims - 2
        order = (*axes[:outputs], *axes[outputs + 2 :], outputs + 1, outputs)
        layout = Layout(node.weight.shape, order, len(order) - 2, 1, node.groups)
        yield ModuleLayer(path, layout, within("weight"), within("bias"))


def _path(keys: Any) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".")
