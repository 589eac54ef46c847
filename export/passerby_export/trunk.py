"""PyTorch modules as ONNX graphs."""

import logging
import warnings
from typing import Any

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from passerby_export.graph import IR_VERSION, OPSET
from passerby_models.layers.network import Network

_FOLD_LIMIT = 10**8


def export_trunk(network: Network) -> onnx.ModelProto:
    """`pixels` to `maps_0`, `maps_1`, ..., with a dynamic batch, height and width."""
    pixels = torch.zeros(2, 96, 128, 3, dtype=torch.uint8)
    with torch.no_grad():
        outputs = [f"maps_{number}" for number in range(len(network(pixels)))]
    rows, columns = (32 * torch.export.Dim(name, min=2, max=256) for name in ("rows", "columns"))
    model = export_module(network, pixels, {0: torch.export.Dim("batch"), 1: rows, 2: columns}, "pixels", outputs)
    dims = model.graph.input[0].type.tensor_type.shape.dim
    dims[1].dim_param, dims[2].dim_param = "height", "width"
    return model


def export_module(
    module: nn.Module, example: Tensor, dynamic: dict[int, Any], name: str, outputs: list[str]
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program: Any = torch.onnx.export(
            module,
            (example,),
            input_names=[name],
            output_names=outputs,
            dynamic_shapes=(dynamic,),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    # The default limits would leave the stem's and the heads' weights to be worked out on every run.
    optimizer.optimize_ir(program.model, input_size_limit=_FOLD_LIMIT, output_size_limit=_FOLD_LIMIT)
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    # The exporter's notes hold stack traces, and so the paths of the machine that it ran on.
    graph = model.graph
    item: Any
    for item in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]
    del graph.value_info[:]
    return model
