"""A float32 graph that reads its large weights from the bundle's safetensors file, so that they are stored once.

The file holds each convolution's weights in float16. The graph's are those times a factor for each output channel,
from the BatchNorm that was folded into them. Runtimes work that product out once, when they load the graph.
"""

import copy
import json
import math

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from passerby.runtime.bundle import WEIGHTS
from passerby_export.graph import Graph, drop_unused

_LEAST_VALUES = 4096
"""Smaller tensors stay in the graph."""
_STORED = "_stored"
"""Ends the name of a tensor that has yet to be multiplied by its factors."""


def share_weights(graph: bytes, packed: bytes) -> bytes:
    """`packed` is the content of the bundle's weights file."""
    from safetensors.numpy import load  # Serving needs only `inline_weights`.

    model, stored = onnx.load_from_string(graph), load(packed)
    start = 8 + int.from_bytes(packed[:8], "little")
    header = json.loads(packed[8:start])
    g = Graph("shared")
    for tensor in model.graph.initializer:
        folded = numpy_helper.to_array(tensor)
        for name, source in stored.items():
            if source.size < _LEAST_VALUES or source.shape != folded.shape or source.dtype != np.float16:
                continue
            if (factors := _factors(source, folded)) is not None:
                original, (first, end) = tensor.name, header[name]["data_offsets"]
                tensor.CopyFrom(_external(original + _STORED, source.shape, start + first, end - first))
                g.rename({g.Mul(g.Cast(tensor.name, to=onnx.TensorProto.FLOAT), factors): original})
                break
    nodes = g.nodes + copy.deepcopy(list(model.graph.node))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model.SerializeToString()


def inline_weights(graph: bytes, packed: bytes) -> bytes:
    """The reverse of `share_weights`. ONNX's own loader refuses linked files, which is how uv installs them."""
    model = onnx.load_from_string(graph)
    makers = {name: node for node in model.graph.node for name in node.output}
    readers = {name: node for node in model.graph.node for name in node.input}
    for tensor in model.graph.initializer:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        place = {entry.key: entry.value for entry in tensor.external_data}
        kind, offset = helper.tensor_dtype_to_np_dtype(tensor.data_type), int(place.get("offset", 0))
        values = np.frombuffer(packed, kind, math.prod(tensor.dims), offset).reshape(tensor.dims)
        name = tensor.name
        if name.endswith(_STORED):  # Multiplied out here, so that TensorRT gets plain convolution weights.
            product = readers[readers[name].output[0]]
            values = values * numpy_helper.to_array(makers[product.input[1]].attribute[0].t)
            name = product.output.pop()
        tensor.CopyFrom(numpy_helper.from_array(values, name))
    drop_unused(model.graph)
    return model.SerializeToString()


def _factors(source: NDArray[np.float16], folded: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """What each output channel of `source` was multiplied by to give `folded`, if it is their origin."""
    exact, axes = source.astype(np.float64), tuple(range(1, source.ndim))
    factors = (exact * folded).sum(axes, keepdims=True) / np.square(exact).sum(axes, keepdims=True).clip(1e-30)
    return factors.astype(np.float32) if np.allclose(exact * factors, folded, rtol=1e-5, atol=1e-12) else None


def _external(name: str, shape: tuple[int, ...], offset: int, length: int) -> onnx.TensorProto:
    place = {"location": WEIGHTS, "offset": offset, "length": length}
    return onnx.TensorProto(
        name=name,
        dims=shape,
        data_type=onnx.TensorProto.FLOAT16,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in place.items()],
    )
