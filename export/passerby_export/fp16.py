"""A served graph with its convolutions in float16. TensorRT takes a graph's precision from the graph alone."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_FOLLOWERS = {"Relu", "Add", "Concat", "Resize", "DepthToSpace", "MaxPool", "AveragePool"}
"""Operators that stay in float16 when all of their data is."""
_GREATEST = float(np.finfo(np.float16).max)


def halve(graph: bytes) -> bytes:
    """The output layer, normalisation that takes statistics from its input, and all after the trunk stay float32."""
    model = onnx.load_from_string(graph)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    exempt = _output_layer(model.graph)
    nodes: list[onnx.NodeProto] = []
    halved: set[str] = set()
    """What was computed in float16."""
    known: set[str] = set()

    def operand(name: str, half: bool) -> str:
        """The name of a value in the wanted precision. Its float32 form keeps the name that it had."""
        wanted, other = (_half(name), name) if half else (name, _half(name))
        if name and half != (name in halved) and wanted not in known:
            known.add(wanted)
            if name in weights:
                model.graph.initializer.append(numpy_helper.from_array(weights[name].astype(np.float16), wanted))
            else:
                kind = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(helper.make_node("Cast", [other], [wanted], f"{wanted}_cast", to=kind))
        return wanted if name else name

    for node in model.graph.node:
        data = node.input[:1] if node.op_type == "Resize" else node.input[:]
        if node.op_type in _CONVOLUTIONS:
            fits = all(np.abs(weights[name]).max() <= _GREATEST for name in data if name in weights)
            half = fits and exempt not in node.output
        else:
            half = node.op_type in _FOLLOWERS and halved.issuperset(data)
        node.input[: len(data)] = [operand(name, half) for name in data]
        if half:
            halved.update(node.output)
            node.output[:] = map(_half, node.output[:])
        nodes.append(node)

    read = {name for node in nodes for name in node.input}
    used = [tensor for tensor in model.graph.initializer if tensor.name in read]
    model.graph.CopyFrom(helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, used))
    return model.SerializeToString()


def _half(name: str) -> str:
    return f"{name}_float16"


def _output_layer(graph: onnx.GraphProto) -> str:
    """The output of the convolution that gives the centre maps."""
    makers = {name: node for node in graph.node for name in node.output}
    node = makers["maps_0"]
    while node.op_type != "Conv":
        node = makers[node.input[0]]
    return node.output[0]
