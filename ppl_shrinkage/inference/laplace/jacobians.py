"""The derivatives of the likelihood's parameters by the weights, row by row where that is right."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl_shrinkage.inference.inputs import Inputs
from ppl_shrinkage.inference.laplace.point_run import Named, PointRun
from ppl_shrinkage.model.layers.lookup import Lookup

_ROWS_AT_A_TIME, _PASSES_AT_A_TIME = 2048, 16
#: From the unfactored weights, nudges to the layers' outputs and rows, to the parameters of shape
#: (rows, parameters), and the run that made them.
Evaluate = Callable[[Array, Named, Inputs], tuple[Array, PointRun]]


class Factors(NamedTuple):
    """The Jacobian, before it is weighted by the information."""

    #: By layer, of shape (rows, the layer's inputs).
    inputs: dict[str, Array]
    #: By layer, the derivatives by its outputs, of shape (rows, parameters, width).
    slopes: dict[str, Array]
    #: The derivatives by all the other weights, of shape (rows, parameters, weights).
    columns: Array


def factors_by_row(
    evaluate: Evaluate, unfactored: Array, widths: dict[str, int], inputs: Inputs
) -> Factors:
    """For a model that treats its rows apart: one backward pass for each parameter of a row."""

    def of_row(row: Inputs) -> Factors:
        def parameters(nudges: Named, unfactored: Array) -> tuple[Array, dict[str, Array]]:
            values, run = evaluate(unfactored, nudges, row)
            return values[0], {name: matrix_of_inputs(run, name)[0] for name in widths}

        nudges = {name: jnp.zeros(width) for name, width in widths.items()}
        (slopes, columns), read = jax.jacrev(parameters, (0, 1), has_aux=True)(nudges, unfactored)
        return Factors(read, slopes, columns)

    return map_rows(of_row, inputs)


def factors_of_all_rows(evaluate: Evaluate, weights: Array, inputs: Inputs) -> Factors:
    """For any model: a pass over all the rows for each weight, or each parameter if fewer."""
    values, forward = jax.linearize(lambda weights: evaluate(weights, {}, inputs)[0], weights)

    def along(linear: Callable[[Array], Array], like: Array) -> Array:
        def one(index: Array) -> Array:
            return linear(jax.nn.one_hot(index, like.size, dtype=like.dtype).reshape(like.shape))

        return lax.map(one, jnp.arange(like.size), batch_size=_PASSES_AT_A_TIME)

    if weights.size <= values.size:
        return Factors({}, {}, jnp.moveaxis(along(forward, weights), 0, -1))
    backward = jax.linear_transpose(forward, weights)
    columns = along(lambda slopes: backward(slopes)[0], values)
    return Factors({}, {}, columns.reshape(*values.shape, -1))


def map_rows(function: Callable[[Inputs], Any], inputs: Inputs) -> Any:
    """Call a function on each row as a table of its own, and stack the results."""

    def on_row(rows: tuple[Any, ...]) -> Any:
        return function(replace(inputs, rows=rows).map_rows(lambda array: array[None]))

    if inputs.row_count <= _ROWS_AT_A_TIME:
        return jax.vmap(on_row)(inputs.rows)
    return lax.map(on_row, inputs.rows, batch_size=_ROWS_AT_A_TIME)


def matrix_of_inputs(run: PointRun, layer: str) -> Array:
    """Give what a layer read, with an embedding's codes as one-hot rows."""
    read = run.layer_inputs[layer]
    if isinstance(read, Lookup):
        return read.values * jax.nn.one_hot(read.codes, run.layers[layer].inputs)
    return read
