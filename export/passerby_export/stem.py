"""A rewrite of an INT8 trunk's first convolution that changes no result.

Three input channels do not fit ONNX Runtime's fast INT8 kernels, so as it stands this layer takes a third of the time.
"""

import copy
import math

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from passerby_export.graph import Graph, drop_unused

_GROUP = 4


class _Stem:
    """The nodes round the first convolution, in a copy of the trunk."""

    def __init__(self, trunk: onnx.ModelProto) -> None:
        self.model = copy.deepcopy(trunk)
        self.graph = graph = self.model.graph
        makers = {name: node for node in graph.node for name in node.output}
        self.conv = next(node for node in graph.node if node.op_type == "Conv")
        self.pixels, self.weight, self.bias = (makers[name] for name in self.conv.input)
        self.attributes = {entry.name: helper.get_attribute_value(entry) for entry in self.conv.attribute}

    def get(self, node: onnx.NodeProto, index: int) -> NDArray:
        return numpy_helper.to_array(next(t for t in self.graph.initializer if t.name == node.input[index]))

    def put(self, node: onnx.NodeProto, index: int, value: NDArray) -> None:
        node.input[index] = f"stem_{node.output[0]}_{index}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), node.input[index]))

    def insert(self, before: onnx.NodeProto, g: Graph) -> None:
        index = list(self.graph.node).index(before)
        for node in reversed(g.nodes):
            self.graph.node.insert(index, node)


def pack_stem(trunk: onnx.ModelProto) -> onnx.ModelProto:
    """Read each four neighbouring pixels as twelve channels, which in memory they already are."""
    stem = _Stem(trunk)
    (rows, stride), pads = stem.attributes["strides"], stem.attributes["pads"]
    weight = stem.get(stem.weight, 0)
    channels, _, height, width = weight.shape
    exact = stem.get(stem.pixels, 1) == 1 and stem.get(stem.pixels, 2) == 0
    following = [node for node in stem.graph.node if stem.conv.output[0] in node.input]
    if not exact or _GROUP % stride or [node.op_type for node in following] != ["QuantizeLinear"]:
        return trunk

    # One step of the new kernel gives `outputs` neighbouring results, each with the old kernel in its place.
    outputs, before = _GROUP // stride, math.ceil(pads[1] / _GROUP)
    starts = [before * _GROUP - pads[1] + stride * output for output in range(outputs)]
    groups = math.ceil((starts[-1] + width) / _GROUP)
    spread = np.zeros((outputs, channels, 3, height, groups * _GROUP), weight.dtype)
    for target, start in zip(spread, starts, strict=True):
        target[..., start : start + width] = weight
    packed = spread.reshape(-1, 3, height, groups, _GROUP).transpose(0, 4, 1, 2, 3)
    stem.put(stem.weight, 0, packed.reshape(-1, 3 * _GROUP, height, groups))
    stem.put(stem.bias, 0, np.tile(stem.get(stem.bias, 0), outputs))
    for node in (stem.weight, stem.bias):
        for index in range(1, len(node.input)):
            stem.put(node, index, np.tile(stem.get(node, index), outputs))
    del stem.conv.attribute[:]
    layout = {"strides": [rows, 1], "pads": [pads[0], before, pads[2], groups - 1 - before]}
    stem.conv.attribute.extend(helper.make_attribute(name, value) for name, value in layout.items())

    g = Graph("stem_in")
    stem.pixels.input[0] = g.Transpose(g.Reshape("pixels", [0, 0, -1, 3 * _GROUP]), perm=[0, 3, 1, 2])
    stem.insert(stem.pixels, g)

    quantised, g = following[0].output[0], Graph("stem_out")
    reader = next(node for node in stem.graph.node if quantised in node.input)
    unpacked = g.Reshape(g.Transpose(quantised, perm=[0, 2, 3, 1]), [0, 0, -1, channels])
    reader.input[0] = g.Transpose(unpacked, perm=[0, 3, 1, 2])
    stem.insert(reader, g)
    drop_unused(stem.graph)
    return stem.model
