"""The parameters of a Flax NNX module."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from ppl_shrinkage.model.modules.parameters import (
    Layout,
    ModuleLayer,
    Parameter,
    Parameters,
    dropout_error,
    running_statistics_error,
)


def parameters_of(module: nnx.Module) -> Parameters:
    """Key the parameters by identity, since tied weights are one variable in two places."""
    structure, state = nnx.split(module)
    copy = nnx.merge(structure, jax.tree.map(_unshared, state))
    nodes = [(".".join(map(str, keys)), node) for keys, node in nnx.iter_graph(copy)]
    for path, node in nodes:
        _check_is_pure(path, node)
    # An adapter's matrices may have a type of their own, by which an optimiser picks them.
    kinds = nnx.Param, *(node.lora_param_type for _, node in nodes if isinstance(node, nnx.LoRA))
    variables = [
        (path, node)
        for path, node in nodes
        if isinstance(node, kinds) and jnp.issubdtype(node[...].dtype, jnp.inexact)
    ]

    def rebuild(values: Mapping[Hashable, Array]) -> nnx.Module:
        for _, variable in variables:
            variable[...] = values[id(variable)]
        return copy

    return Parameters(
        {id(variable): Parameter(path, variable[...]) for path, variable in variables},
        [layer for path, node in nodes for layer in _layers(path, node)],
        rebuild,
    )


def _unshared(leaf: Any) -> Any:
    """Flax writes into NumPy arrays and JAX references in place, so a copy may share neither."""
    if isinstance(leaf, np.ndarray):
        return jnp.array(leaf) if jnp.issubdtype(leaf.dtype, jnp.inexact) else leaf.copy()
    return leaf[...] if hasattr(leaf, "dtype") else leaf


def _layers(path: str, node: Any) -> Iterator[ModuleLayer]:
    if isinstance(node, nnx.Embed):
        yield ModuleLayer(path, _matrix_layout(node.embedding), id(node.embedding), None)
    elif isinstance(node, nnx.LoRA):
        for name, matrix in (("lora_a", node.lora_a), ("lora_b", node.lora_b)):
            yield ModuleLayer(
                f"{path}.{name}".lstrip("."), _matrix_layout(matrix), id(matrix), None
            )
    elif layout := _kernel_layout(node):
        yield ModuleLayer(path, layout, id(node.kernel), id(node.bias))


def _matrix_layout(weight: Any, groups: int = 1) -> Layout:
    """Layers that were stacked for a scan have one more axis, which counts as the window's."""
    axes = len(weight.shape)
    return Layout(weight.shape, tuple(range(axes)), axes - 2, 1, groups)


def _kernel_layout(node: Any) -> Layout | None:
    if isinstance(node, nnx.Einsum):
        return _einsum_layout(node.einsum_str, node.kernel.shape)
    if isinstance(node, nnx.LinearGeneral):
        shape, inputs = node.kernel.shape, len(node.in_features)
        window = len(shape) - inputs - len(node.out_features)
        return Layout(shape, tuple(range(len(shape))), window, inputs)
    if isinstance(node, nnx.ConvTranspose) and node.transpose_kernel:
        window = len(node.kernel.shape) - 2
        return Layout(node.kernel.shape, (*range(window), window + 1, window), window)
    if isinstance(node, nnx.Conv):
        return _matrix_layout(node.kernel, node.feature_group_count)
    return _matrix_layout(node.kernel) if isinstance(node, nnx.Linear | nnx.ConvTranspose) else None


def _einsum_layout(equation: str, shape: tuple[int, ...]) -> Layout:
    """The axes that are summed over with the data are the inputs, and the new ones the outputs."""
    data, kernel, result = equation.replace("->", ",").split(",")
    before, _, after = kernel.rpartition("...")
    labels = before + "." * (len(shape) - len(before) - len(after)) + after
    window = [a for a, s in enumerate(labels) if s == "." or (s in data and s in result)]
    inputs = [a for a, s in enumerate(labels) if s in data and a not in window]
    outputs = [a for a in range(len(shape)) if a not in window + inputs]
    return Layout(shape, (*window, *inputs, *outputs), len(window), len(inputs))


def _check_is_pure(path: str, node: Any) -> None:
    if isinstance(node, nnx.BatchNorm) and not node.use_running_average:
        remedy = "Call module.eval() to hold them as they are, or use LayerNorm or GroupNorm."
        raise running_statistics_error(path, remedy)
    if isinstance(node, nnx.Dropout | nnx.MultiHeadAttention) and not node.deterministic:
        rate = node.rate if isinstance(node, nnx.Dropout) else node.dropout_rate
        if rate > 0:
            raise dropout_error(path, "Call module.eval() first.")
