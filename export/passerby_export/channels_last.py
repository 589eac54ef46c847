"""A trunk's upsampling, rewritten to move whole blocks of memory. No result changes.

ONNX Runtime holds INT8 maps channels-last, but shuffles and resizes them one value at a time on one core.
Written as channels-last reshapes they become block copies, and the transposes round them cancel.
"""

import copy

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from passerby_export.graph import Graph, drop_unused
from passerby_models.layers.centre_decode import STRIDE

_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def upsample_by_blocks(trunk: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(trunk)
    graph, nodes = model.graph, list[onnx.NodeProto]()
    makers = {name: node for node in graph.node for name in node.output}
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        nodes.append(node)
        if node.op_type not in ("DepthToSpace", "Resize"):
            continue
        source = makers[node.input[0]]
        conv = makers[source.input[0]] if source.op_type == "Relu" else source
        if conv.op_type != "Conv":
            continue
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        g, channels = Graph(f"{node.name}_blocks"), len(values[conv.input[1]])
        if attributes["mode"] == b"CRD" and node.output[0] == "maps_0":
            weight, bias = (values[name] for name in conv.input[1:])
            conv.input[1] = f"{node.name}_weight"
            graph.initializer.append(numpy_helper.from_array(weight[..., 0, 0].T, conv.input[1]))
            result = _output_layer(g, conv, weight.shape[:2], attributes["blocksize"])
        elif attributes["mode"] == b"CRD":
            side = attributes["blocksize"]
            weight, bias = (_by_pixel(values[name], side) for name in conv.input[1:])
            conv.input[1:] = f"{node.name}_weight", f"{node.name}_bias"
            graph.initializer.extend(map(numpy_helper.from_array, (weight, bias), conv.input[1:]))
            blocks = g.Reshape(g.Transpose(node.input[0], perm=_TO_LAST), [0, 0, 0, side, -1])
            result = _merged(g, g.Transpose(blocks, perm=[0, 1, 3, 2, 4]), channels // side**2)
        elif attributes["mode"] == b"nearest" and np.array_equal(values.get(node.input[2], ()), [1, 1, 2, 2]):
            doubled = g.Expand(g.Unsqueeze(g.Transpose(node.input[0], perm=_TO_LAST), [2, 4]), [1, 1, 2, 1, 2, 1])
            result = _merged(g, g.Reshape(doubled, [0, 0, 0, 0, -1]), channels)
        else:
            continue
        g.rename({result: node.output[0]})
        nodes[-1:] = g.nodes
    nodes = copy.deepcopy(nodes)
    del graph.node[:]
    graph.node.extend(nodes)
    drop_unused(graph)
    return model


def _merged(g: Graph, spread: str, channels: int) -> str:
    """(B, h, side, w, side x C) to (B, C, H, W). A Shape node would make the runtime dequantise its input."""
    merged = g.Squeeze(g.Reshape(g.Reshape(spread, [0, 1, -1, 0, 0]), [0, 0, 0, -1, channels]), [1])
    return g.Transpose(merged, perm=_TO_FIRST)


def _output_layer(g: Graph, conv: onnx.NodeProto, shape: tuple[int, ...], side: int) -> str:
    """The 1x1 convolution as a Gemm, which can give float32 from INT8, then its shuffle one axis at a time."""
    outputs, inputs = shape
    rows = g.Gemm(g.Reshape(g.Transpose(conv.input[0], perm=_TO_LAST), [-1, inputs]), *conv.input[1:])
    cells = g.Div(g.Shape("pixels", end=3), [1, STRIDE * side, STRIDE * side])
    lines = g.Transpose(g.Reshape(rows, g.Concat(cells, [outputs // side, side], axis=0)), perm=[0, 1, 3, 2, 4])
    planes = g.Transpose(g.Reshape(lines, [0, 0, outputs // side**2, side, -1]), perm=[0, 2, 1, 3, 4])
    return g.Squeeze(g.Reshape(planes, [0, 0, 1, -1, 0]), [2])


def _by_pixel(values: NDArray, side: int) -> NDArray:
    """Reorder output channels so that each new pixel's lie side by side."""
    return values.reshape(-1, side * side, *values.shape[1:]).swapaxes(0, 1).reshape(values.shape)
