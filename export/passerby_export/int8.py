"""Static INT8 quantisation of a trunk, as QDQ nodes."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from passerby.vision.picture import Pixels

_FOLLOWERS = {"Relu", "Add", "Concat", "Resize", "DepthToSpace", "MaxPool", "AveragePool"}
"""Operators that stay in INT8 when all of their inputs are."""


class _Batches(CalibrationDataReader):
    def __init__(self, batches: Iterable[Pixels]) -> None:
        self._feeds: Iterator[dict[str, Pixels]] = ({"pixels": batch} for batch in batches)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def quantise(trunk: onnx.ModelProto, batches: Iterable[Pixels]) -> onnx.ModelProto:
    """The output layer and all normalisation that takes statistics from its input stay in float32."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(trunk, source)
        logging.disable(logging.WARNING)  # Its advice to pre-process does not apply to a folded graph.
        try:
            quantize_static(
                source,
                target,
                _Batches(batches),
                per_channel=True,
                reduce_range=True,  # Full-range weights overflow on processors without VNNI.
                activation_type=QuantType.QUInt8,
                op_types_to_quantize=["Conv", *_FOLLOWERS],
                nodes_to_quantize=_quantisable(trunk.graph),
                extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1},
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(target)
    del model.graph.value_info[:]
    return model


def _quantisable(graph: onnx.GraphProto) -> list[str]:
    makers = {name: node for node in graph.node for name in node.output}
    output_layer = makers["maps_0"]
    while output_layer.op_type != "Conv":
        output_layer = makers[output_layer.input[0]]
    chosen, tensors = list[str](), set[str]()
    for node in graph.node:
        inputs = node.input[:1] if node.op_type == "Resize" else node.input
        if (node.op_type == "Conv" and node is not output_layer) or (
            node.op_type in _FOLLOWERS and tensors.issuperset(inputs)
        ):
            chosen.append(node.name)
            tensors.update(node.output)
    return chosen
