"""A trunk's upsampling, rewritten to move whole pixels. No result changes.

ONNX Runtime holds INT8 maps channels-last, but shuffles and resizes them one value at a time on one core.
Written as channels-last reshapes they become block copies, and the transposes round them cancel.
"""

import copy

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from passerby_export.graph import Graph, drop_unused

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
        if attributes["mode"] == b"CRD":
            side = attributes["blocksize"]
            channels //= side**2
            weight, bias = (_by_pixel(values[name], side) for name in conv.input[1:])
            if conv is source:  # An output layer: 1x1, and in float32.
                blocks = g.Add(g.MatMul(g.Transpose(conv.input[0], perm=_TO_LAST), weight[..., 0, 0].T), bias)
            else:
                conv.input[1:] = f"{node.name}_weight", f"{node.name}_bias"
                graph.initializer.extend(map(numpy_helper.from_array, (weight, bias), conv.input[1:]))
                blocks = g.Transpose(node.input[0], perm=_TO_LAST)
            spread = g.Transpose(g.Reshape(blocks, [0, 0, 0, side, -1]), perm=[0, 1, 3, 2, 4])
        elif attributes["mode"] == b"nearest" and np.array_equal(values.get(node.input[2], ()), [1, 1, 2, 2]):
            doubled = g.Expand(g.Unsqueeze(g.Transpose(node.input[0], perm=_TO_LAST), [2, 4]), [1, 1, 2, 1, 2, 1])
            spread = g.Reshape(doubled, [0, 0, 0, 0, -1])
        else:
            continue
        # (B, h, side, w, side x C) to (B, H, W, C). A Shape node would make the runtime dequantise its input.
        merged = g.Squeeze(g.Reshape(g.Reshape(spread, [0, 1, -1, 0, 0]), [0, 0, 0, -1, channels]), [1])
        g.rename({g.Transpose(merged, perm=_TO_FIRST): node.output[0]})
        nodes[-1:] = g.nodes
    nodes = copy.deepcopy(nodes)
    del graph.node[:]
    graph.node.extend(nodes)
    drop_unused(graph)
    return model


def _by_pixel(values: NDArray, side: int) -> NDArray:
    """Reorder output channels so that each new pixel's lie side by side."""
    return values.reshape(-1, side * side, *values.shape[1:]).swapaxes(0, 1).reshape(values.shape)
