"""Runs in a process of its own: our builder on TensorRT-RTX, a sibling of TensorRT that builds with no GPU."""

import sys

import numpy as np
from onnx import TensorProto, helper, shape_inference

from passerby.errors import BackendError
from passerby_export.tensorrt.graph import plugin_nodes

_spies = []


def tensorrt():
    import tensorrt_rtx_bindings as trt

    sys.modules["tensorrt"] = trt
    return trt


def build(model, buckets=(1, 4)):
    """The engine's size, or why there is none."""
    tensorrt()
    from passerby_export.tensorrt import builder

    try:
        return len(builder.build(model, buckets, b"not a timing cache")[0])
    except BackendError as error:
        return str(error)


def build_around_plugins(model, results):
    """RTX cannot run Python plugins, so their inputs become outputs of the graph and their `results` its inputs."""
    graph, plugins = model.graph, plugin_nodes(model)
    made = {name for node in plugins for name in node.output} | {"limits"}
    del graph.output[:]
    read = dict.fromkeys(name for node in plugins for name in node.input if name not in made)
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in read)
    graph.input.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in results.items())
    for node in plugins:
        graph.node.remove(node)
    return build(shape_inference.infer_shapes(model, check_type=True, strict_mode=True))


def fields_from_parser(node, names):
    """What the real parser hands to a creator that declares these fields. The spy makes no plugin."""
    trt, seen = tensorrt(), []

    class Spy(trt.IPluginCreatorV3One):
        def __init__(self):
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_namespace, self.plugin_version = node.op_type, "passerby", "1"
            fields = [trt.PluginField(name, np.array([]), trt.PluginFieldType.INT64) for name in names]
            self.field_names = trt.PluginFieldCollection(fields)

        def create_plugin(self, name, fields, phase):
            seen.extend((field.name, field.data.item()) for field in fields)

    _spies.append(spy := Spy())
    trt.get_plugin_registry().register_creator(spy, "passerby")
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3]) for name in dict.fromkeys(node.input)]
    outputs = [helper.make_empty_tensor_value_info(node.output[0])]
    failure = build(helper.make_model(helper.make_graph([node], "spied", inputs, outputs), ir_version=10))
    trt.get_plugin_registry().deregister_creator(spy)
    assert "cannot read the graph" in failure
    return seen
