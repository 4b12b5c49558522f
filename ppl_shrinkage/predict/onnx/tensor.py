"""A stand-in for a NumPy array, which adds a node to a graph for everything that is done to it.

It follows NumPy's protocols for other arrays, so `np.exp(tensor)` and `weights @ tensor` work.
Whatever is not listed here raises a `TypeError`, and so does any look at a tensor's values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from ppl_shrinkage.predict.onnx.graph import Graph


class _AnyLength(int):
    """It counts as 1, so that a constant made in a tensor's shape broadcasts over the rows."""


#: In a tensor's shape, the length of the axis of rows, which is known only when the graph runs.
ROWS = _AnyLength(1)
_END = np.iinfo(np.int64).max
# By the name of NumPy's or SciPy's function.
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "absolute": "Abs",
    "reciprocal": "Reciprocal",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "floor": "Floor",
    "ceil": "Ceil",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "tanh": "Tanh",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "bitwise_and": "And",
    "bitwise_or": "Or",
    "invert": "Not",
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def implements(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let tensors be passed to the function of NumPy's or SciPy's that has this one's name."""
    _FUNCTIONS[function.__name__.lstrip("_")] = function
    return function


class Tensor(NDArrayOperatorsMixin):
    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    @property
    def dtype(self) -> np.dtype:
        return helper.tensor_dtype_to_np_dtype(self.graph.types[self.name].tensor_type.elem_type)

    @property
    def shape(self) -> tuple[int, ...]:
        axes = self.graph.types[self.name].tensor_type.shape.dim
        return tuple(axis.dim_value if axis.HasField("dim_value") else ROWS for axis in axes)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose(*reversed(range(self.ndim)))

    def __len__(self) -> int:
        return self._refuse_values() if self.shape[0] is ROWS else self.shape[0]

    def _refuse_values(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A tensor's rows and values are unknown until its graph runs.")

    __bool__ = __array__ = __iter__ = _refuse_values

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None) -> Any:
        name = ufunc.__name__
        if method != "__call__" or not (name in _OPERATORS or name in _FUNCTIONS):
            return NotImplemented
        if name in _OPERATORS:
            return _into(out and out[0], apply(_OPERATORS[name], *_promoted(inputs)))
        return _into(out and out[0], _FUNCTIONS[name](*inputs))

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            return NotImplemented
        return _FUNCTIONS[function.__name__](*arguments, **keywords)

    def __getitem__(self, key: Any) -> Tensor:
        """Take numbers, slices, None, an ellipsis, and arrays that each index an axis alone."""
        keys = list(key) if isinstance(key, tuple) else [key]
        result, axis = self, 0
        for each in keys:
            if each is Ellipsis:
                axis += self.ndim - sum(k is not None and k is not Ellipsis for k in keys)
            elif each is None:
                result, axis = apply("Unsqueeze", result, [axis]), axis + 1
            elif isinstance(each, slice):
                result, axis = _sliced(result, each, axis), axis + 1
            else:
                positions = each if isinstance(each, Tensor) else np.asarray(each)
                if positions.dtype.kind != "i":
                    raise TypeError("A tensor is indexed by positions, and not by a mask.")
                result, axis = apply("Gather", result, positions, axis=axis), axis + positions.ndim
        return result

    def astype(self, dtype: Any) -> Tensor:
        if self.dtype == dtype:
            return self
        return apply("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> Tensor:
        """`ROWS` marks the axis that takes up the rows, and -1 one that takes up a row's rest."""
        rest = math.prod(self.shape) // math.prod(length for length in shape if length != -1)
        return apply("Reshape", self, [-1 if n is ROWS else rest if n == -1 else n for n in shape])

    def transpose(self, *axes: int) -> Tensor:
        return apply("Transpose", self, perm=axes)

    def swapaxes(self, first: int, second: int) -> Tensor:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def clip(self, min: Any = None, max: Any = None, out: Tensor | None = None) -> Any:
        result = self if min is None else np.maximum(self, min)
        return _into(out, result if max is None else np.minimum(result, max))

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceSum", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceMean", axis, keepdims)

    def var(self, axis: int) -> Tensor:
        return ((self - self.mean(axis, keepdims=True)) ** 2).mean(axis)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceMin", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._reduced("ReduceMax", axis, keepdims)

    def any(self, axis: int | None = None) -> Tensor:
        return self.astype(float).sum(axis) > 0

    def argmax(self, axis: int) -> Tensor:
        return apply("ArgMax", self, axis=axis, keepdims=False)

    def _reduced(self, operator: str, axis: int | None, keepdims: bool) -> Tensor:
        axes = [] if axis is None else [[axis % self.ndim]]
        return apply(operator, self, *axes, keepdims=keepdims)


def apply(operator: str, *inputs: Any, **fields: Any) -> Any:
    """Return the first output of an ONNX operator. Inputs that are not tensors become constants."""
    graph = next(each.graph for each in inputs if isinstance(each, Tensor))
    names = [as_tensor(graph, each).name for each in inputs]
    return Tensor(graph, graph.apply(operator, names, **fields)[0])


def as_tensor(graph: Graph, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    return Tensor(graph, graph.constant(np.asarray(values)))


def _sliced(values: Tensor, part: slice, axis: int) -> Tensor:
    if part == slice(None):
        return values
    if part.step is not None:
        raise TypeError("A tensor's slices have no step.")
    stop = _END if part.stop is None else part.stop
    return apply("Slice", values, [part.start or 0], [stop], [axis])


def _promoted(operands: Sequence[Any]) -> list[Any]:
    """ONNX wants operands of one type, which is the one that NumPy would give the result."""
    dtype = np.result_type(*(getattr(each, "dtype", each) for each in operands))
    return [
        each.astype(dtype) if isinstance(each, Tensor) else np.asarray(each, dtype)
        for each in operands
    ]


def _into(out: Any, result: Any) -> Any:
    """Arithmetic in place gives a tensor a new value. There are no views to follow it."""
    if out is None:
        return result
    if not isinstance(out, Tensor):
        raise TypeError("A NumPy array cannot hold a tensor's values.")
    out.name = result.astype(out.dtype).name
    return out


@implements
def _where(condition: Any, chosen: Any, otherwise: Any) -> Tensor:
    return apply("Where", condition, *_promoted([chosen, otherwise]))


@implements
def _clip(values: Tensor, low: Any, high: Any) -> Tensor:
    return values.clip(low, high)


@implements
def _concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
    return apply("Concat", *_promoted(parts), axis=axis)


@implements
def _stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return _concatenate([apply("Unsqueeze", part, [axis]) for part in parts], axis)


@implements
def _cumsum(values: Tensor, axis: int) -> Tensor:
    return apply("CumSum", values, axis)


@implements
def _einsum(equation: str, *operands: Any) -> Tensor:
    return apply("Einsum", *_promoted(operands), equation=equation)


@implements
def _broadcast_to(values: Tensor, shape: Sequence[int]) -> Tensor:
    return apply("Expand", values, shape)


@implements
def _full_like(like: Tensor, value: Any) -> Tensor:
    return apply("Expand", np.asarray(value, like.dtype), apply("Shape", like)).reshape(*like.shape)


@implements
def _zeros_like(like: Tensor) -> Tensor:
    return _full_like(like, 0)


@implements
def _flatnonzero(is_marked: Tensor) -> Tensor:
    return apply("NonZero", is_marked.reshape(ROWS))[0]


@implements
def _isin(values: Tensor, members: np.ndarray) -> Tensor:
    # NaN equals nothing, and spares the runtime an empty axis.
    return (values[..., None] == np.append(members, np.nan)).any(axis=-1)


@implements
def _square(x: Tensor) -> Tensor:
    return x * x


@implements
def _power(x: Any, exponent: Any) -> Tensor:
    return apply("Pow", *_promoted([x, exponent]))


@implements
def _hypot(x: Any, y: Any) -> Any:
    return np.sqrt(x * x + y * y)


@implements
def _cos(x: Any) -> Any:
    """Older releases of ONNX Runtime have a sine in double precision, but no cosine."""
    return np.sin(x + np.pi / 2)


@implements
def _log1p(x: Any) -> Any:
    """The second factor corrects for the rounding of 1 + x (Goldberg, 1991)."""
    total = 1 + x
    return np.where(total == 1, x, np.log(total) * (x / (total - 1)))


@implements
def _expm1(x: Any) -> Any:
    half = np.tanh(x / 2)
    return np.where(abs(x) < 1, 2 * half / (1 - half), np.exp(x) - 1)


@implements
def _arcsinh(x: Any) -> Any:
    """ONNX Runtime's own has single precision only, like its error function."""
    size = abs(x).clip(max=1e150)
    return apply("Sign", x) * np.log1p(size + size * size / (1 + np.hypot(size, 1)))


@implements
def _expit(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))
