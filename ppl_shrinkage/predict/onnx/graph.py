"""The nodes and constants of a graph that is being written, and the type of each value."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

ML = "ai.onnx.ml"
_VERSIONS = {"": 20, ML: 4}
_OPSETS = [helper.make_opsetid(domain, version) for domain, version in _VERSIONS.items()]


class Graph:
    """Values are known by their names, none of which is among the `reserved` ones."""

    def __init__(self, reserved: Collection[str]) -> None:
        self.types: dict[str, onnx.TypeProto] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._names_by_content: dict[Any, str] = {}
        self._names = (name for number in count() if (name := f"_{number}") not in reserved)

    def declare(
        self, dtype: Any, shape: Sequence[int | str | None], name: str | None = None
    ) -> str:
        """Add a value that no node computes. An axis of any length is a name, or None."""
        name, element = name or next(self._names), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.types[name] = helper.make_tensor_type_proto(element, shape)
        return name

    def constant(self, values: np.ndarray) -> str:
        """Equal constants are stored once."""
        tensor = numpy_helper.from_array(values)
        content = hashlib.sha256(tensor.SerializeToString()).digest()
        if content not in self._names_by_content:
            tensor.name = self._names_by_content[content] = self.declare(values.dtype, values.shape)
            self._constants[tensor.name] = tensor
        return self._names_by_content[content]

    def apply(
        self, operator: str, inputs: list[str], outputs: int = 1, domain: str = "", **fields: Any
    ) -> list[str]:
        """Add a node, and infer the types of its outputs."""
        names = [next(self._names) for _ in range(outputs)]
        self.add(node := helper.make_node(operator, inputs, names, domain=domain, **fields))
        schema = onnx.defs.get_schema(operator, _VERSIONS[domain], domain)
        types = {name: self.types[name] for name in inputs}
        constants = {name: self._constants[name] for name in inputs if name in self._constants}
        self.types |= shape_inference.infer_node_outputs(
            schema, node, types, constants, opset_imports=_OPSETS
        )
        return names

    def add(self, node: onnx.NodeProto) -> None:
        self._nodes.append(node)

    @contextmanager
    def nested(self) -> Iterator[list[onnx.NodeProto]]:
        """Collect the nodes of a loop's body, which may read any earlier value."""
        outer, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer

    def described(self, names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_value_info(name, self.types[name]) for name in names]

    def model(
        self, inputs: Sequence[str], outputs: Sequence[str], **fields: Any
    ) -> onnx.ModelProto:
        ends = self.described(inputs), self.described(outputs)
        graph = helper.make_graph(self._nodes, "predict", *ends, list(self._constants.values()))
        # The oldest format that has these operators, which the most runtimes can open.
        return helper.make_model_gen_version(graph, opset_imports=_OPSETS, **fields)
