"""Loops and errors within a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from ppl_shrinkage.predict.onnx.graph import Graph
from ppl_shrinkage.predict.onnx.tensor import ROWS, Tensor, apply, as_tensor


def bisect(is_enough: Callable[[Any], Any], low: Any, high: Any, steps: Any) -> Any:
    """Halve each bracket so many times, and return its upper end. The two have one shape."""

    def halve(_: Tensor, low: Any, high: Any) -> list[Any]:
        is_lower = is_enough(middle := (low + high) / 2)
        return [np.where(is_lower, low, middle), np.where(is_lower, middle, high)]

    return _loop(low.graph, steps, halve, [low, high])[1]


def in_blocks(compute: Callable[[Any], Any], positions: Any, most: int) -> Any:
    """Join `compute` of some positions at a time, so that memory does not grow with their number.

    It returns shape (positions, values), and is not run at all if there is no position.
    """
    count = apply("Shape", positions)[0]
    blocks = np.ceil(count.astype(float) / most)
    size = np.ceil(count / blocks.clip(min=1)).astype(np.int64)
    steps = apply("Range", np.int64(0), size, np.int64(1))

    def of_block(number: Tensor) -> list[Any]:
        # Blocks must be equally long, so the last one repeats its last position.
        return [compute(positions[(number * size + steps).clip(max=count - 1)])]

    (results,) = _loop(positions.graph, blocks.astype(np.int64), of_block, [])
    return results.reshape(ROWS, results.shape[-1])[apply("Range", np.int64(0), count, np.int64(1))]


def refusing(values: Any, is_bad: Any, message: str) -> Any:
    """Return `values`, but stop the run if anything is bad.

    ONNX cannot raise an error. But an index out of range causes one, which shows its node's name.
    """
    return apply("Gather", values[None], is_bad.any().astype(np.int64), name=message)


def _loop(
    graph: Graph, count: Any, step: Callable[..., list[Any]], state: Sequence[Tensor]
) -> list[Tensor]:
    """`step` takes its number and the state. It returns the next state, and any values to stack."""

    def declared(dtype: Any, shape: Sequence[int]) -> Tensor:
        return Tensor(graph, graph.declare(dtype, [None if n is ROWS else n for n in shape]))

    number, goes_on = declared(np.int64, ()), declared(bool, ())
    before = [declared(each.dtype, each.shape) for each in state]
    arguments = graph.described([each.name for each in (number, goes_on, *before)])
    with graph.nested() as nodes:
        after = [apply("Identity", each) for each in (goes_on, *step(number, *before))]
    body = helper.make_graph(nodes, "step", arguments, graph.described([a.name for a in after]))
    results = [declared(each.dtype, each.shape) for each in state]
    results += [declared(each.dtype, (ROWS, *each.shape)) for each in after[1 + len(state) :]]
    inputs = [as_tensor(graph, each).name for each in (count, True, *state)]
    graph.add(helper.make_node("Loop", inputs, [each.name for each in results], body=body))
    return results
