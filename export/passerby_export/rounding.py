"""Rounding INT8 weights so that each convolution's output changes least.

Rounding to the nearest value causes two thirds of the INT8 graph's error. Here the weights are rounded one input at
a time, and each error is made up for by the inputs still to come and by the bias, as in GPTQ (Frantar et al., 2022).
"""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional as F

from passerby.vision.picture import Pixels

_LARGEST = 64
"""Weights have seven bits."""
_MOST_INPUTS = 2400
"""A wider kernel's covariance would take too long, and it keeps the nearest values."""
_SAMPLES = 2048
"""The output positions taken from each batch."""
_DAMPING = 0.01


class _Moments:
    """The mean and covariance of what a convolution's kernel sees, for each group."""

    def __init__(self, conv: onnx.NodeProto, weight: Tensor) -> None:
        self.conv, self.weight = conv, weight
        self._layout = {entry.name: helper.get_attribute_value(entry) for entry in conv.attribute}
        groups, inputs = self._layout.get("group", 1), weight[0].numel()
        self._count, self._sum, self._products = 0, torch.zeros(groups, inputs), torch.zeros(groups, inputs, inputs)

    def add(self, maps: Tensor, generator: torch.Generator) -> None:
        top, left, bottom, right = self._layout["pads"]
        windows = F.pad(maps, (left, right, top, bottom))
        for axis, size in enumerate(self.weight.shape[2:]):
            gap = self._layout["dilations"][axis]
            windows = windows.unfold(2 + axis, gap * (size - 1) + 1, self._layout["strides"][axis])[..., ::gap]
        picture, row, column = (torch.randint(windows.shape[i], [_SAMPLES], generator=generator) for i in (0, 2, 3))
        seen = windows[picture, :, row, column].reshape(_SAMPLES, *self._sum.shape).transpose(0, 1)
        self._count += _SAMPLES
        self._sum += seen.sum(1)
        self._products += seen.mT @ seen

    def result(self) -> tuple[Tensor, Tensor]:
        mean = self._sum.double() / self._count
        return mean, self._products.double() / self._count - mean[:, :, None] * mean[:, None]


def round_weights(trunk: onnx.ModelProto, quantised: onnx.GraphProto, batches: Sequence[Pixels]) -> None:
    """Replace the integer weights and biases in `quantised`, a QDQ copy of `trunk`."""
    makers = {name: node for node in quantised.node for name in node.output}
    stored = {tensor.name: tensor for tensor in quantised.initializer}
    convs = {node.name: node for node in quantised.node if node.op_type == "Conv" and node.input[1] in makers}
    floats = {tensor.name: tensor for tensor in trunk.graph.initializer}
    layers = [
        _Moments(node, _values(floats[node.input[1]]))
        for node in trunk.graph.node
        if node.name in convs and len(node.input) == 3 and np.prod(floats[node.input[1]].dims[1:]) <= _MOST_INPUTS
    ]
    _observe(trunk, layers, batches)
    for layer in layers:
        (weight, step), (bias, bias_step) = (
            [stored[name] for name in makers[tensor].input[:2]] for tensor in convs[layer.conv.name].input[1:]
        )
        mean, covariance = layer.result()
        steps = _values(step).double().view(len(mean), -1, 1)
        exact = layer.weight.double().view(len(mean), -1, mean.shape[1]) / steps
        rounded = _compensated(exact, covariance)
        shift = (((exact - rounded) * steps) @ mean[..., None]).flatten() / _values(bias_step)
        _store(weight, rounded.view(layer.weight.shape))
        _store(bias, (_values(bias) + shift).round().clamp(1 - 2**31, 2**31 - 1))


def _observe(trunk: onnx.ModelProto, layers: list[_Moments], batches: Sequence[Pixels]) -> None:
    probe, names = copy.deepcopy(trunk), list(dict.fromkeys(layer.conv.input[0] for layer in layers))
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Its spinning threads would slow PyTorch's.
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options, ["CPUExecutionProvider"])
    generator = torch.Generator().manual_seed(0)
    for batch in batches:
        maps = dict(zip(names, session.run(names, {"pixels": batch}), strict=True))
        for layer in layers:
            layer.add(torch.from_numpy(maps[layer.conv.input[0]]), generator)


def _compensated(exact: Tensor, covariance: Tensor) -> Tensor:
    """Whole numbers for (groups, outputs, inputs) weights."""
    damping = _DAMPING * covariance.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-4)
    inverse = torch.linalg.inv(covariance + damping[:, None, None] * torch.eye(exact.shape[2]))
    spread = torch.linalg.cholesky(inverse, upper=True)
    weights = exact.clone()
    for i in range(weights.shape[2]):
        error = weights[..., i] - weights[..., i].round().clamp(-_LARGEST, _LARGEST)
        weights[..., i:] -= (error / spread[:, i, i, None])[..., None] * spread[:, None, i, i:]
    return weights.round()


def _values(tensor: onnx.TensorProto) -> Tensor:
    return torch.tensor(numpy_helper.to_array(tensor))


def _store(tensor: onnx.TensorProto, values: Tensor) -> None:
    kind = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    tensor.CopyFrom(numpy_helper.from_array(values.numpy().astype(kind), tensor.name))
