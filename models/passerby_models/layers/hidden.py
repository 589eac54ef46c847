"""A backbone's hidden layers: those that only the next convolution reads, so that their width is free."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from timm.layers import BatchNormAct2d
from torch import Tensor, nn


class Hidden(NamedTuple):
    layers: list[nn.Module]
    """The convolution that makes the channels, then the norms and depthwise convolutions that carry them."""
    reader: nn.Conv2d
    reader_norm: nn.BatchNorm2d

    @property
    def width(self) -> int:
        return self.reader.in_channels

    def keep(self, channels: Tensor) -> None:
        """Drop all other channels, in place."""
        layer: Any
        for layer in self.layers:
            for tensor in (*layer.parameters(), *layer.buffers()):
                if tensor.ndim:
                    tensor.data = tensor.data[channels]
            if not isinstance(layer, nn.Conv2d):
                layer.num_features = len(channels)
            elif layer.groups > 1:
                layer.groups = layer.in_channels = layer.out_channels = len(channels)
            else:
                layer.out_channels = len(channels)
        self.reader.weight.data = self.reader.weight.data[:, channels]
        self.reader.in_channels = len(channels)


def hidden_layers(stages: Sequence[nn.Module], tapped: Collection[nn.Module]) -> list[Hidden]:
    """In running order, for MobileNet-like stages, where a layer without an activation feeds a residual sum."""
    groups: list[list[Any]] = []
    taps = set()
    for stage in stages:
        for layer in stage.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups == 1:
                groups.append([layer])
            elif isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                groups[-1].append(layer)
        if stage in tapped:
            taps.add(len(groups) - 1)
    if not all(len(group) > 1 and isinstance(group[1], BatchNormAct2d) for group in groups):
        return []
    return [
        Hidden(group, *groups[index + 1][:2])
        for index, group in enumerate(groups[:-1])
        if index not in taps and not isinstance(group[1].act, nn.Identity)
    ]
