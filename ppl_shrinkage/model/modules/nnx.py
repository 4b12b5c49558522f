"""The parameters of a Flax NNX module."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array

from ppl_shrinkage.model.modules.parameters import (
    Layout,
    ModuleLayer,
    Parameter,
    Parameters,
    running_statistics_error,
)


def parameters_of(module: nnx.Module) -> Parameters:
    """Key the parameters by identity, since tied weights are one variable in two places."""
    copy = nnx.clone(module)
    variables, arrays, layers = dict[Hashable, Any](), dict[Hashable, Parameter](), []
    for keys, node in nnx.iter_graph(copy):
        _check_is_pure(path := ".".join(map(str, keys)), node)
        if isinstance(node, nnx.Param) and jnp.issubdtype(node[...].dtype, jnp.floating):
            variables[id(node)], arrays[id(node)] = node, Parameter(path, node[...])
        elif isinstance(node, nnx.Embed):
            layout = Layout(node.embedding.shape, (0, 1))
            layers.append(ModuleLayer(path, layout, id(node.embedding), None))
        elif layout := _layout(node):
            layers.append(ModuleLayer(path, layout, id(node.kernel), id(node.bias)))

    def rebuild(values: Mapping[Hashable, Array]) -> nnx.Module:
        for key, variable in variables.items():
            variable[...] = values[key]
        return copy

    return Parameters(arrays, layers, rebuild)


def _layout(node: Any) -> Any:
    if not isinstance(node, nnx.Linear | nnx.LinearGeneral | nnx.Conv | nnx.ConvTranspose):
        return None
    shape = node.kernel.shape
    order, window = tuple(range(len(shape))), len(shape) - 2
    if isinstance(node, nnx.LinearGeneral):
        return Layout(shape, order, len(node.batch_axis), len(node.in_features))
    if isinstance(node, nnx.ConvTranspose) and node.transpose_kernel:
        return Layout(shape, (*order[:-2], window + 1, window), window)
    # Layers that were stacked for a scan have one more axis, which counts as the window's.
    return Layout(
        shape, order, window, 1, node.feature_group_count if isinstance(node, nnx.Conv) else 1
    )


def _check_is_pure(path: str, node: Any) -> None:
    if isinstance(node, nnx.BatchNorm) and not node.use_running_average:
        remedy = "Call module.eval() to hold them as they are, or use LayerNorm or GroupNorm."
        raise running_statistics_error(path, remedy)
    is_dropout = isinstance(node, nnx.Dropout) and node.rate > 0 and node.rngs is not None
    if isinstance(node, nnx.MultiHeadAttention):
        is_dropout = node.dropout_rate > 0 and node.rngs is not None
    if is_dropout and not node.deterministic:
        raise ValueError(
            f"The dropout of the module's {path or 'top layer'} would draw the same mask at every "
            "step. Call module.eval() first. For dropout, use the prior Dropout."
        )
