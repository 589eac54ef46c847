"""A small builder for ONNX nodes."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20
IR_VERSION = 10
DOMAIN = "passerby"


class Graph:
    """`g.Add(a, 1.0)` appends a node and returns its output's name. Anything but a name becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.functions: list[onnx.FunctionProto] = []
        self._names = (f"{prefix}_{number}" for number in count())

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
            results = [next(self._names) for _ in range(outputs)]
            self.nodes.append(helper.make_node(op_type, names, results, next(self._names), **attributes))
            return results if outputs > 1 else results[0]

        return add

    def plugin(
        self, op_type: str, body: Callable[..., Sequence[str]], inputs: Sequence[str], **attributes: Any
    ) -> list[str]:
        """One node that ONNX Runtime runs through `body(graph, *inputs)` and TensorRT through a plugin."""
        inner = Graph(op_type)
        parameters = [f"input_{number}" for number in range(len(inputs))]
        results = body(inner, *parameters)
        attributes = {**attributes, "plugin_namespace": DOMAIN, "aot": 1}
        opsets = [helper.make_opsetid("", OPSET)]
        self.functions.append(
            helper.make_function(DOMAIN, op_type, parameters, results, inner.nodes, opsets, list(attributes))
        )
        outputs = [next(self._names) for _ in results]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, op_type, domain=DOMAIN, **attributes))
        return outputs

    def rename(self, names: dict[str, str]) -> None:
        for node in self.nodes:
            for values in (node.input, node.output):
                values[:] = [names.get(name, name) for name in values]

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        return str(self.Constant(value=numpy_helper.from_array(array)))


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the nodes and weights that no output depends on."""
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
