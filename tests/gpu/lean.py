"""Runs in a process of its own: the real `tensorrt.plugin` of TensorRT's lean runtime, which has no builder."""

import sys
from enum import IntEnum
from functools import cache

import numpy as np
import onnx


class Dim:
    """Stands in for the builder's symbolic sizes."""

    def __init__(self, value):
        self.value = value


class Arithmetic:
    constant = Dim

    def operation(self, operator, a, b):
        a, b = a.value, b.value
        return Dim({"SUM": a + b, "PROD": a * b, "FLOOR_DIV": a // max(b, 1)}[operator.name])


@cache
def tensorrt():
    import tensorrt_lean_bindings as trt

    trt.TensorFormat = IntEnum("TensorFormat", "LINEAR", start=0)
    trt.ITensor = type("ITensor", (), {})
    trt.IDimensionExpr = Dim
    sys.modules["tensorrt"] = trt
    import tensorrt_lean_bindings.plugin as trtp

    sys.modules["tensorrt.plugin"] = trtp
    from passerby_export.tensorrt import plugins

    plugins.register(90)
    return trt


def field_names(op_type):
    return [field.name for field in _creator(op_type).field_names]


def ask_plugin(node, shapes):
    """Create a node's plugin from fields typed as the parser types them, and ask it what the builder would."""
    trt = tensorrt()
    trtp = trt.plugin
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    kinds = {int: (np.int32, trt.PluginFieldType.INT32), float: (np.float32, trt.PluginFieldType.FLOAT32)}
    arrays = {name: np.array([given[name]], kinds[type(given[name])][0]) for name in field_names(node.op_type)}
    fields = [trt.PluginField(name, array, kinds[type(given[name])][1]) for name, array in arrays.items()]
    plugin = _creator(node.op_type).create_plugin(
        node.op_type,
        given["plugin_namespace"].decode(),
        trt.PluginFieldCollection(fields),
        trt.TensorRTPhase.BUILD,
        trt.QuickPluginCreationRequest.STRICT_AOT,
    )
    trtp._tensor.SymIntExpr._exprBuilder = None
    types = plugin.get_output_data_types([trt.float32] * len(shapes), [len(shape) for shape in shapes])
    trtp._tensor.SymIntExpr._exprBuilder = Arithmetic()
    inputs = [trtp.from_shape_expr(tuple(shape), trt.float32) for shape in shapes]
    outputs = plugin.register_function(*inputs, **plugin.attrs)
    name, ptx, launch, scalars = plugin.aot_impl_function(*inputs, *plugin.attrs.values(), outputs, 0)
    assert all(isinstance(scalar, trtp.SymInt32) for scalar in scalars)
    assert f".entry {name}(" in ptx and f".reqntid {launch.block_x._expr.value}" in ptx
    return {
        "types": [kind.name for kind in types],
        "shapes": [[size._expr.value for size in output.shape_expr] for output in outputs],
        "grid": [size._expr.value for size in (launch.grid_x, launch.grid_y, launch.grid_z)],
        "scalars": [scalar._expr.value for scalar in scalars],
        "parameters": ptx.count(".param ."),
    }


def _creator(op_type):
    return tensorrt().get_plugin_registry().get_creator(op_type, "1", "passerby")
