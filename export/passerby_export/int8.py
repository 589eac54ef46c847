"""Static INT8 quantisation of a trunk, as QDQ nodes."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from passerby.vision.picture import Pixels
from passerby_export.channels_last import upsample_by_blocks
from passerby_export.graph import drop_unused
from passerby_export.rounding import round_weights
from passerby_export.stem import pack_stem

_MOVERS = {"Transpose", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Resize", "DepthToSpace"}
_FOLLOWERS = {"Relu", "Add", "Concat", "MaxPool", "AveragePool", *_MOVERS}
"""Operators that stay in INT8 when all of their maps are."""


class _Batches(CalibrationDataReader):
    def __init__(self, batches: Iterable[Pixels]) -> None:
        self._feeds: Iterator[dict[str, Pixels]] = ({"pixels": batch} for batch in batches)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def quantise(trunk: onnx.ModelProto, batches: Iterable[Pixels]) -> onnx.ModelProto:
    """The output maps and all normalisation that takes statistics from its input stay in float32."""
    batches = list(batches)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(trunk := upsample_by_blocks(trunk), source)
        logging.disable(logging.WARNING)  # Its advice to pre-process does not apply to a folded graph.
        try:
            quantize_static(
                source,
                target,
                _Batches(batches),
                per_channel=True,
                reduce_range=True,  # Full-range weights overflow on processors without VNNI.
                activation_type=QuantType.QUInt8,
                op_types_to_quantize=["Conv", "Gemm", *_FOLLOWERS],
                nodes_to_quantize=_quantisable(trunk.graph),
                extra_options={
                    "CalibMovingAverage": True,
                    "CalibMovingAverageConstant": 0.1,
                    "OpTypesToExcludeOutputQuantization": ["Gemm"],
                },
            )
        finally:
            logging.disable(logging.NOTSET)
        model = onnx.load(target)
    del model.graph.value_info[:]
    round_weights(trunk, model.graph, batches)
    _share_concat_ranges(model.graph)
    drop_unused(model.graph)
    return pack_stem(model)


def _quantisable(graph: onnx.GraphProto) -> list[str]:
    makers = {name: node for node in graph.node for name in node.output}
    output_layer = makers["maps_0"]
    while output_layer.op_type not in ("Conv", "Gemm"):
        output_layer = makers[output_layer.input[0]]
    chosen, tensors = list[str](), set[str]()
    for node in graph.node:
        inputs = node.input[:1] if node.op_type in _MOVERS else node.input
        if (node.op_type == "Conv" and node is not output_layer) or (
            node.op_type in _FOLLOWERS and tensors.issuperset(inputs)
        ):
            chosen.append(node.name)
            tensors.update(node.output)
        elif node is output_layer and node.op_type == "Gemm" and node.input[0] in tensors:
            chosen.append(node.name)
    return chosen


def _share_concat_ranges(graph: onnx.GraphProto) -> None:
    """Give a concatenation's inputs the range of its output. It is then a copy, and rounds nothing twice."""
    makers = {name: node for node in graph.node for name in node.output}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    for concat in (node for node in graph.node if node.op_type == "Concat"):
        after = readers[concat.output[0]][0]
        for before in (makers[name] for name in concat.input):
            # Any other reader's own ranges or bias may have been worked out from this range.
            free = all(reader.op_type in ("Concat", "Add") for reader in readers[before.output[0]])
            if free and (before.op_type, after.op_type) == ("DequantizeLinear", "QuantizeLinear"):
                before.input[1:] = makers[before.input[0]].input[1:] = after.input[1:]
