"""A bundle's graph as TensorRT's parser is given it."""

import onnx
from onnx import helper

from passerby_export.fp16 import halve
from passerby_export.graph import DOMAIN
from passerby_export.kernels.pool_regions import MOST_LEVELS


def for_tensorrt(graph: bytes, shape_wh: tuple[int, int], precision: str) -> onnx.ModelProto:
    """Fix the height and width, and fit each plugin node to its kernel's signature."""
    model = onnx.load_from_string(halve(graph) if precision == "float16" else graph)
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[2].dim_value, dims[1].dim_value = shape_wh
    del model.functions[:]  # With no body to fall back on, a plugin that is not found is an error.
    for node in plugin_nodes(model):
        if node.op_type == "PoolRegions":
            node.input.extend(node.input[-1:] * (1 + MOST_LEVELS - len(node.input)))
        else:
            node.output.append(f"{node.name}_scratch")  # An ahead-of-time plugin has no other workspace.
        if node.op_type == "FuseBranches":
            slots = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
            node.attribute.append(helper.make_attribute("slots", slots))
    return model


def plugin_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in model.graph.node if node.domain == DOMAIN]
